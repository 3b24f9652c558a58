"""Divides a task's calls of the client's functions among its responses. It follows from the events alone."""

from typing import Any, NamedTuple

import msgspec

from taskyard import Event, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Result
from taskyard.journal.progress import Progress
from taskyard_gateway.protocols.caller_tools import is_call, whole_field
from taskyard_gateway.protocols.foundry.ids import ResponseId


class FunctionCall(NamedTuple):
    seq: int
    step: str
    name: str
    arguments: dict[str, Any]


class FunctionCalls:
    """The calls that one response ends with. Give it the task's events from `start` on, until it has `listed` some.

    A response ends once the calls of the one before it are over, new ones are open, and no step is at work.
    """

    def __init__(self, client: AdminClient, response_id: ResponseId) -> None:
        self.tools: list[dict[str, Any]] = []
        """Those that the task offers."""
        self.listed: list[FunctionCall] = []
        self._client = client
        self._id = response_id
        self._progress = Progress(client.read) if response_id.has_tools else None
        self._round = 0
        self._unlisted: dict[str, Event] = {}
        self._awaited: set[str] = set()

    async def add(self, event: Event) -> None:
        if self._progress is None or self.listed:
            return
        if event["type"] == "taskyard.start":
            self.tools = await whole_field(self._client, event, "tools") or []
        for step in await self._progress.add(event):
            if is_call(event) and step.wait:
                self._unlisted[step.shown.id] = event
            elif step.wait is None:
                self._unlisted.pop(step.shown.id, None)
                self._awaited.discard(step.shown.id)
        if self._unlisted and not self._awaited and self._progress.is_idle:
            steps = list(self._unlisted)[: None if self._id.has_parallel_calls else 1]
            events = {step: self._unlisted.pop(step) for step in steps}
            if self._round == self._id.round:
                self.listed = [await self._call(step, each) for step, each in events.items()]
            self._round, self._awaited = self._round + 1, set(steps)

    async def read(self) -> Result:
        """Catch up with the task, and give its Result so far."""
        if self._progress is None:
            return await self._client.get(self._id.task_id)
        history = await self._client.connection.request("get", task_id=self._id.task_id, events=True)
        for event in history["events"]:
            await self.add(event)
        if self._round < self._id.round:
            raise TaskyardError("not_found", f"There is no response {str(self._id)!r}.")
        return msgspec.convert(history, Result)

    async def _call(self, step: str, event: Event) -> FunctionCall:
        name, arguments = [await whole_field(self._client, event, field) for field in ("tool", "input")]
        return FunctionCall(event["seq"], step, name, arguments)
