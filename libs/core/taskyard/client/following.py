"""Merges a task's live events with those that a planner has stored, so that there is no gap or repeat."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import msgspec

from taskyard.client.feed import Feed
from taskyard.contract.events import Event
from taskyard.contract.result import UNFINISHED

CHECK_SECONDS = 5.0
"""How long to go without an event before asking, in case a reply or an event was lost."""
_TICK_SECONDS = 15.0

Update = Event | str | None
"""An event, a piece of a model's answer, or None as a sign of life while nothing happens."""


class StoredEvents(msgspec.Struct):
    status: str = "running"
    events: list[Any] = []  # Decoded as `Event`s, they would lose the fields that the types do not list.


async def merge_with_stored(
    feed: Feed, fetch: Callable[[int], Awaitable[StoredEvents | None]], seen: int, max_pause: float
) -> AsyncGenerator[Update]:
    """Give the events above `seen` in order, from the feed where it has them, and otherwise from `fetch`.

    `fetch` gives the stored events above a `seq`, or None if no planner knows the task yet. While a task is quiet,
    the pause between fetches doubles, up to `max_pause`.
    """
    pause, due = 0.0, 0.0
    while True:
        over = False
        if time.monotonic() >= due or (feed.missed and not feed.held):
            feed.missed = False
            if (stored := await fetch(seen)) is None:
                yield None
                due = 0
                await asyncio.sleep(0.2)
                continue
            batch, over = stored.events, stored.status not in UNFINISHED
            pause = min(max(pause * 2, CHECK_SECONDS), max_pause)
            due = time.monotonic() + pause * random.uniform(0.75, 1)  # Streams that began together drift apart.
        else:
            taken = await feed.take(min(due - time.monotonic(), _TICK_SECONDS))
            if not isinstance(taken, list):
                yield taken
                continue
            if taken and taken[0]["seq"] > seen + 1:
                due = 0
                continue
            batch, pause = taken, min(CHECK_SECONDS, max_pause)
            due = time.monotonic() + pause
        for event in batch:
            if last := event["type"] == "taskyard.finish":
                for piece in [item for item in feed.held if isinstance(item, str)]:
                    yield piece
            if event["seq"] > seen:
                seen = event["seq"]
                yield event
            over |= last
        if over:
            return
        if not batch:
            yield None
