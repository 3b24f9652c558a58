"""Following a task: what is held for a slow reader, and how often the planner is asked."""

import types

import pytest

from taskyard.client import following
from taskyard.client.connection import Connection
from taskyard.client.feed import Feed
from taskyard.client.following import StoredEvents, merge_with_stored
from taskyard.contract import subjects


def piece(text, offset):
    return types.SimpleNamespace(data=text.encode(), headers={subjects.OFFSET: str(offset)})


@pytest.mark.parametrize("offset", [0, 9])
async def test_pieces_stop_at_a_restart_or_a_gap(offset):
    feed = Feed()
    for message in (piece("né", 0), piece("b", 2), piece("c", offset), piece("d", 3), piece("e", offset + 1)):
        await feed._on_piece(message)

    assert list(feed.held) == ["né", "b"]


async def test_a_reader_who_never_reads_costs_little():
    feed = Feed()
    for number in range(10_000):
        await feed._on_events(types.SimpleNamespace(data=b"x" * 1000))
        await feed._on_piece(piece("x", number))

    assert feed.missed
    assert sum(map(len, feed.held)) <= 256 * 1024


async def test_an_idle_stream_ticks_often_and_asks_rarely(monkeypatch):
    now, asked, waits = 0, [], []
    monkeypatch.setattr(following, "time", types.SimpleNamespace(monotonic=lambda: now))

    async def ask(_):
        asked.append(now)
        return StoredEvents("running" if now < 3600 else "completed")

    async def take(seconds):
        nonlocal now
        now += seconds + 1e-6
        waits.append(seconds)

    feed = Feed()
    feed.take = take

    assert {item async for item in merge_with_stored(feed, ask, 0, 60)} == {None}
    assert 60 < len(asked) < 85
    assert max(waits) == 15


def test_a_task_that_is_sent_again_and_again_keeps_no_later_id_in_memory(monkeypatch):
    second = 0
    with monkeypatch.context() as clock:
        clock.setattr("time.monotonic", lambda: second)
        connection = Connection(caller="me")

    for second in range(1000):
        connection.note_submitted("again")
        connection.note_submitted(str(second))

    assert len(connection._submitted) < 200
