"""A task's steps as MCP's progress notifications."""

import time

from mcp.server.session import ServerSession

from taskyard_gateway.protocols.steps import StepEvent

_LOOP_SECONDS = 1.0
"""The least time between notes of a loop's items."""
_ENDINGS = {"completed": "is done", "reused": "is done", "not_taken": "is not taken", "skipped": "is skipped"}


class Notes:
    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._count = 0
        self._seen = 0
        self._next_item_at = 0.0

    async def say(self, message: str) -> None:
        self._count += 1
        await self._session.report_progress(self._count, message=message)

    async def step(self, change: StepEvent) -> None:
        """Tell of a change, unless it was told before the call stopped to ask a question."""
        if change.event["seq"] > self._seen:
            self._seen = change.event["seq"]
            if message := self._of_item(change) if change.loop else _of_step(change):
                await self.say(message)

    def _of_item(self, change: StepEvent) -> str | None:
        if not (change.loop and change.loop.items and change.step.just_ended) or time.monotonic() < self._next_item_at:
            return None
        self._next_item_at = time.monotonic() + _LOOP_SECONDS
        ended, count = change.loop.items
        return f"{change.loop.shown.id}: {ended:,} of {count:,} items have ended."


def _of_step(change: StepEvent) -> str | None:
    step, event = change.step, change.event
    name = f"The undo of {step.undoes}" if step.undoes else change.name
    if step.just_ended:
        return f"{name} {_ENDINGS.get(step.status, 'has failed')}."
    if event["type"] == "taskyard.wait":
        if "signal" not in event["data"]:
            return f"{name} sleeps."
        return f"{name} waits for {'an answer' if 'question' in event['data'] else 'a signal'}."
    return f"{name} is running." if event["type"] in ("taskyard.dispatch", "taskyard.loop") else None
