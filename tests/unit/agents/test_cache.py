import asyncio

import pytest

from taskyard import ToolError
from taskyard.providers import Provider
from taskyard.providers.cache import Cache, Flights

QUOTE = "/v7/finance/quote"
SEARCH = "/search"
FOUND = {"results": [{"url": "https://example.com/"}]}


@pytest.mark.usefixtures("fresh_yfinance")
async def test_a_name_and_its_ticker_share_one_request_and_the_copy_keeps_its_time(tools, replay, replies):
    replay.on(QUOTE, replies["yahoo/quote-AAPL.json"])
    async with tools.open("stock-quote") as call:
        first, second = await asyncio.gather(*(call("stock-quote", {"symbol": name}) for name in ("AAPL", "apple")))
        later = await call("stock-quote", {"symbol": "AAPL"})
    assert "cached_seconds" not in first
    assert later.pop("cached_seconds") >= 1
    assert (second, later, len(replay.asked(QUOTE))) == (first, first, 1)


async def test_a_cached_rate_serves_any_amount(tools, replay, replies):
    replay.on("/v1/latest", replies["frankfurter/latest-USD.json"])
    async with tools.open("exchange-rate") as call:
        outputs = [await call("exchange-rate", {"base": "USD", "quote": "EUR", "amount": n}) for n in (1, 100)]
    assert [output["converted"] for output in outputs] == replies.pick([0.78125, 78.125], [0.8531, 85.31])
    assert ["cached_seconds" in output for output in outputs] == [False, True]
    assert len(replay.requests) == 1


async def test_a_failure_under_http_200_is_not_kept_and_news_is_not_the_web(tools, replay):
    replay.on(SEARCH, {"results": [], "unresponsive_engines": [["brave", "Suspended"]]})
    async with tools.open("web-search") as call:
        with pytest.raises(ToolError, match="could not search"):
            await call("web-search", {"query": "python"})
        replay.on(SEARCH, FOUND)
        outputs = [await call(name, {"query": "python"}) for name in ("web-search", "news-search", "web-search")]
    assert ["cached_seconds" in output for output in outputs] == [False, False, True]


async def test_with_the_cache_off_only_requests_in_flight_are_shared(tools, replay, monkeypatch):
    monkeypatch.setenv("TASKYARD_PROVIDER_CACHE_SECONDS", "0")
    replay.on(SEARCH, FOUND)
    async with tools.open("web-search") as call:
        await asyncio.gather(*(call("web-search", {"query": "python"}) for _ in range(5)))
        assert "cached_seconds" not in await call("web-search", {"query": "python"})
    assert len(replay.requests) == 2


async def test_identical_requests_in_flight_are_sent_once(replay):
    with Provider("Acme", "ACME", replay.url) as acme:
        await asyncio.gather(acme.get("/a"), acme.get("/a"), *(acme.post("/a", {"n": n}) for n in (1, 1, 2)))
    assert sorted(request.fields.get("n", 0) for request in replay.requests) == [0, 1, 2]


async def test_an_output_says_its_age_until_it_is_too_old():
    clock = [0]

    async def make():
        return {"made": clock[0]}

    cache, seen = Cache(clock=lambda: clock[0]), []
    for now in (0, 42, 60):
        clock[0] = now
        seen.append(await cache.recall("key", make, 60))
    assert seen == [{"made": 0}, {"made": 0, "cached_seconds": 42}, {"made": 60}]


async def test_a_full_cache_drops_its_oldest():
    async def make():
        return {"text": "x" * 4000}

    cache = Cache(max_bytes=10_000, clock=lambda: 0)
    kept = ["cached_seconds" in await cache.recall(key, make, 60) for key in "abccba"]
    assert kept == [False, False, False, True, True, False]


async def test_shared_work_is_cancelled_only_with_its_last_caller():
    flights, work = Flights(), asyncio.get_running_loop().create_future()
    callers = [asyncio.create_task(flights.join("key", lambda: work)) for _ in range(2)]
    await asyncio.sleep(0)
    for caller in callers:
        assert not work.cancelled()
        caller.cancel()
        await asyncio.wait([caller])
    assert work.cancelled()
