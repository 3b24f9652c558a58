"""Merges a task's live events with those that a planner has stored, so that there is no gap or repeat."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import msgspec

from taskyard.client.feed import Feed
from taskyard.contract.events import Event
from taskyard.contract.result import UNFINISHED, ProgressNote, StepNote

CHECK_SECONDS = 5.0
"""How long to go without an event before asking, in case a reply or an event was lost."""
_TICK_SECONDS = 15.0

Update = Event | str | StepNote | None
"""An event, a piece of a model's answer, a note of progress, or None as a sign of life while nothing happens."""


class StoredEvents(msgspec.Struct):
    status: str = "running"
    events: list[Any] = []  # Decoded as `Event`s, they would lose the fields that the types do not list.
    progress: dict[str, ProgressNote] = {}


async def merge_with_stored(
    feed: Feed,
    fetch: Callable[[int], Awaitable[StoredEvents | None]],
    seen: int,
    max_pause: float,
    *,
    notes: bool = False,
) -> AsyncGenerator[Update]:
    """Give the events above `seen` in order, from the feed where it has them, and otherwise from `fetch`.

    `fetch` gives the stored events above a `seq`, or None if no planner knows the task yet. While a task is quiet,
    the pause between fetches doubles, up to `max_pause`. With `notes`, it also gives each step's note of progress
    when that changes, apart from those that are in its events.
    """
    pause, due = 0.0, 0.0
    said: dict[str, StepNote] = {}

    def is_news(item: Update) -> bool:
        if not isinstance(item, StepNote):
            return True
        before, said[item.step] = said.get(item.step), item
        return item != before

    while True:
        over, fetched = False, dict[str, ProgressNote]()
        if time.monotonic() >= due or (feed.missed and not feed.held):
            feed.missed = False
            if (stored := await fetch(seen)) is None:
                yield None
                due = 0
                await asyncio.sleep(0.2)
                continue
            batch, over = stored.events, stored.status not in UNFINISHED
            fetched = stored.progress if notes else {}
            pause = min(max(pause * 2, CHECK_SECONDS), max_pause)
            due = time.monotonic() + pause * random.uniform(0.75, 1)  # Streams that began together drift apart.
        else:
            taken = await feed.take(min(due - time.monotonic(), _TICK_SECONDS))
            if not isinstance(taken, list):
                if is_news(taken):
                    yield taken
                continue
            if taken and taken[0]["seq"] > seen + 1:
                due = 0
                continue
            batch, pause = taken, min(CHECK_SECONDS, max_pause)
            due = time.monotonic() + pause
        for event in batch:
            if last := event["type"] == "taskyard.finish":
                for piece in [item for item in feed.held if not isinstance(item, bytes) and is_news(item)]:
                    yield piece
            if event["seq"] > seen:
                seen = event["seq"]
                if notes:
                    if event["type"] == "taskyard.revise" and event["data"]["action"] != "replay":
                        said.pop(event["data"]["step"], None)  # Its next attempt may say the same.
                    said |= {note.step: note for note in notes_in(event)}
                yield event
            over |= last
        if over:
            return
        # A secure mesh publishes nothing of another caller's task, so an operator has only these.
        for step, note in fetched.items():
            if step not in feed.heard and is_news(latest := StepNote(step, note.text, note.fraction)):
                yield latest
        if not batch:
            yield None


def notes_in(event: Event) -> list[StepNote]:
    """The notes of progress that a workflow recorded in this event, oldest first."""
    if event["type"] != "taskyard.plan":
        return []
    values = (call["value"] for call in event["data"].get("calls") or () if call["kind"] == "progress")
    return [StepNote(event["data"]["workflow"], value["text"], value.get("fraction")) for value in values]
