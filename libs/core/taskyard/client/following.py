"""Joins what is published about a task with what the planner has stored, so that there is no gap or repeat."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import msgspec

from taskyard.client.feed import Batch, Feed
from taskyard.contract.result import UNFINISHED

CHECK_SECONDS = 5.0
"""How long to go without news before asking, in case a reply or an event was lost."""
_TICK_SECONDS = 15.0

Update = dict[str, Any] | str | None
"""An event, a piece of a model's answer, or a tick."""


class StoredEvents(msgspec.Struct):
    status: str = "running"
    events: Batch = []


async def merge_with_stored(
    feed: Feed, ask: Callable[[int], Awaitable[StoredEvents | None]], seen: int, patience: float
) -> AsyncGenerator[Update]:
    """`ask` gives the events after a `seq`, or None if no planner knows yet. Silence makes it rarer, to `patience`."""
    pause, due = 0.0, 0.0
    while True:
        over = False
        if time.monotonic() >= due or (feed.missed and not feed.held):
            feed.missed = False
            if (stored := await ask(seen)) is None:
                yield None
                due = 0
                await asyncio.sleep(0.2)
                continue
            batch, over = stored.events, stored.status not in UNFINISHED
            pause = min(max(pause * 2, CHECK_SECONDS), patience)
            due = time.monotonic() + pause * random.uniform(0.75, 1)  # Streams that began together drift apart.
        else:
            taken = await feed.take(min(due - time.monotonic(), _TICK_SECONDS))
            if not isinstance(taken, list):
                yield taken
                continue
            if taken and taken[0]["seq"] > seen + 1:
                due = 0
                continue
            batch, pause = taken, min(CHECK_SECONDS, patience)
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
