"""A task's steps as MCP's progress notifications.

The first gives the task's id. They are counted, and have no total.
"""

import time

from mcp.server.session import ServerSession

from taskyard_gateway.protocols.steps import StepEvent

_LOOP_SECONDS = 1.0
"""The least time between notes of a loop's items, or of a workflow's calls after the first few."""
_CALLS_IN_FULL = 20
_ENDINGS = {"completed": "is done", "reused": "is done", "not_taken": "is not taken", "skipped": "is skipped"}


class Notes:
    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._count = 0
        self.seen = 0
        """The `seq` of the last event that it was given."""
        self._calls = 0
        self._next_item_at = 0.0

    async def say(self, message: str) -> None:
        self._count += 1
        await self._session.report_progress(self._count, message=message)

    async def step(self, change: StepEvent) -> None:
        """Tell of a change, unless it was told before the call stopped to ask a question."""
        if change.event["seq"] > self.seen:
            self.seen = change.event["seq"]
            describe = self._of_item if change.loop else self._of_call if change.step.shown.workflow else _of_step
            if message := describe(change):
                await self.say(message)

    def _of_call(self, change: StepEvent) -> str | None:
        """A call is named as it begins. How it ends is for its workflow to judge."""
        if change.step.just_ended or (message := _of_step(change)) is None:
            return None
        self._calls += 1
        if self._calls > _CALLS_IN_FULL and time.monotonic() < self._next_item_at:
            return None
        self._next_item_at = time.monotonic() + _LOOP_SECONDS
        return message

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
    if event["type"] == "taskyard.suspend":
        return f"{name} waits for other code. {event['data'].get('differs', '')}"
    if event["type"] == "taskyard.wait":
        if "signal" not in event["data"]:
            return f"{name} sleeps."
        return f"{name} waits for {'an answer' if 'question' in event['data'] else 'a signal'}."
    return f"{name} is running." if event["type"] in ("taskyard.dispatch", "taskyard.loop") else None
