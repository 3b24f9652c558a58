import asyncio
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import ToolError
from taskyard.providers import ConcurrencyLimit, Provider
from taskyard.providers.limits import Bookings, parse_limits


def schedule(limits, arrivals):
    bookings, times = Bookings(), []
    for now in arrivals:
        times.append(bookings.next_free(limits, now))
        bookings = bookings.with_one(limits, times[-1], now)
    return times, bookings


@given(st.lists(st.floats(0, 200), max_size=40), st.integers(1, 3), st.integers(1, 10))
def test_no_window_ever_holds_more_than_its_limit(arrivals, a_second, a_minute):
    limits = {1: a_second, 60: a_minute}
    times = sorted(schedule(limits, sorted(arrivals))[0])
    for window, most in limits.items():
        assert all(late - early > window for early, late in zip(times, times[most:], strict=False))


def test_a_minutes_limit_allows_a_burst():
    times, _ = schedule({60: 10}, [1000] * 11)
    assert times[:10] == [1000] * 10
    assert 1060 < times[10] < 1061


def test_a_days_bookings_stay_small():
    _, bookings = schedule({86_400: 10_000}, range(0, 200_000, 100))
    assert len(msgspec.json.encode(bookings)) < 2000


@pytest.mark.parametrize("text", ["fast", "0/s", "5", "5/week", "1/s,"])
def test_a_limit_that_cannot_be_read_is_refused(text):
    with pytest.raises(ToolError, match="TASKYARD_ACME_RATE_LIMIT"):
        parse_limits(text, "TASKYARD_ACME_RATE_LIMIT")


async def test_without_a_mesh_one_process_paces_itself(replay):
    started = time.time()
    with Provider("Acme", "ACME", replay.url, limit="1/s") as acme:
        await asyncio.gather(acme.get("/a"), acme.get("/b"))
    assert replay.requests[1].arrived - started >= 1


async def test_a_long_wait_is_rate_limited_and_a_setting_lifts_the_limit(replay, monkeypatch):
    with Provider("Acme", "ACME", replay.url, limit="1/h") as acme:
        await acme.get("/a")
        with pytest.raises(ToolError, match="TASKYARD_ACME_RATE_LIMIT") as raised:
            await acme.get("/a")
    assert (raised.value.code, 3400 < raised.value.retry_after < 3640) == ("rate_limited", True)
    monkeypatch.setenv("TASKYARD_ACME_RATE_LIMIT", "off")
    with Provider("Acme", "ACME", replay.url, limit="1/h") as acme:
        await acme.get("/a")
        await acme.get("/a")
    assert len(replay.requests) == 3


async def test_a_place_in_flight_comes_back_after_a_cancel_and_a_long_queue_is_refused(monkeypatch):
    limit, entered = ConcurrencyLimit("Acme", 1), asyncio.Event()

    async def hold():
        async with limit.slot():
            entered.set()
            await asyncio.Event().wait()

    holder = asyncio.create_task(hold())
    await entered.wait()
    with monkeypatch.context() as patched:
        patched.setattr("taskyard.providers.concurrency._LONGEST_WAIT", 0.01)
        with pytest.raises(ToolError, match="1 requests at once"):
            await hold()
    holder.cancel()
    async with limit.slot():
        assert holder.cancelled()
