"""What the console needs of an event and cannot work out, or read, for itself."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from taskyard import Event
from taskyard.journal.progress import Progress

_DRAWN = ("steps", "not_taken", "pauses", "question", "reused", "calls")
"""The fields that the page draws a plan from. A long loop, or its undos, makes them too large for an event."""


class EventReader:
    """Give it a task's events from `start` on, and `read` to fetch the fields that were too large for them."""

    def __init__(self, read: Callable[[Mapping[str, Any]], Awaitable[bytes]]) -> None:
        self._read = read
        self._progress = Progress(read)

    async def additions(self, event: Event) -> dict[str, Any]:
        """The `statuses` of the steps that the event is about, and as `large`, the fields that it left out."""
        found: dict[str, Any] = {"statuses": {step.shown.id: step.status for step in await self._progress.add(event)}}
        refs = event["data"].get("refs", {})
        if large := {name: msgspec.json.decode(await self._read(refs[name])) for name in _DRAWN if name in refs}:
            for reused in large.get("reused", {}).values():
                reused.update(output=None, large=True)
            found["large"] = large
        return found
