"""An A2A task, as a chain of Taskyard tasks.

A request for what a text left out ends a Taskyard task, but an A2A client answers on the same id. So each such answer
starts another task on the same thread, whose id is derived from the first. Only one task can have an id, so only one
answer counts. A step's question does not end its task, and so adds none.

A thread holds one such question, so a client answers it before it starts another task in that context.
"""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Approval, Question, Result
from taskyard_gateway.protocols.questions import open_questions

CANCEL = "a2a1-cancel"
"""The correlation id of a task that withdraws the question before it."""
_MESSAGE = "a2a1:"


@dataclass
class ChainedTask:
    result: Result
    events: list[Event]

    @property
    def start(self) -> dict[str, Any]:
        """The data of its `start` event. It is empty for a task that is still queued, or was rejected."""
        return dict(self.events[0]["data"]) if self.events else {}

    @property
    def correlation_id(self) -> str:
        return str(self.start.get("correlation_id", ""))

    @property
    def message_id(self) -> str | None:
        return unquote(self.correlation_id.rpartition(":")[2]) if self.correlation_id.startswith(_MESSAGE) else None


def correlation_id(message_id: str) -> str:
    """A correlation id that records the message that began a task, and tells two sendings of it apart."""
    return f"{_MESSAGE}{secrets.token_hex(4)}:{quote(message_id, safe='')}"


def digest(*words: object) -> str:
    return hashlib.sha256(msgspec.json.encode(words)).hexdigest()[:32]


def later_id(first_id: str, place: int) -> str:
    """The id of a chain's task, from place 1 on."""
    return f"{digest(first_id)}-{place}"


class TaskChain:
    def __init__(self, client: AdminClient, task_id: str, *, owner: str | None = None, context_id: str = "") -> None:
        self.client = client
        self.id = task_id
        self.owner = owner
        self.tasks: list[ChainedTask] = []
        self.refusal: str | None = None
        """Why this request's answer to a question was not taken."""
        self._context_id = context_id

    @property
    def last(self) -> ChainedTask:
        return self.tasks[-1]

    @property
    def next_id(self) -> str:
        return later_id(self.id, len(self.tasks)) if self.tasks else self.id

    @property
    def thread_id(self) -> str | None:
        return self.tasks[0].start.get("thread_id")

    @property
    def context_id(self) -> str:
        return self.thread_id or self._context_id or self.id

    @property
    def withdrawn(self) -> bool:
        return self.last.correlation_id == CANCEL

    @property
    def needs_input(self) -> bool:
        return self.last.result.status == "needs_input" and not self.withdrawn

    @property
    def ended(self) -> bool:
        return self.withdrawn or (self.last.result.finished and not self.needs_input)

    @property
    def approvals_asked(self) -> int:
        """How often it has asked for an approval."""
        return sum(event["type"] == "taskyard.approval_required" for task in self.tasks for event in task.events)

    @property
    def approvals(self) -> dict[str, Approval]:
        """The open approvals by name. No name is used twice in a chain, so a late reply cannot decide another one."""
        return {
            each.step
            if (each.task_id, each.id) == (self.id, "1")
            else f"{each.step}.{digest(each.task_id, each.id)[:8]}": each
            for each in self.last.result.approvals
        }

    @property
    def questions(self) -> dict[str, Question]:
        """The open questions of steps, by name. No name is used twice in a chain."""
        return open_questions(self.last.result, self.id)

    @property
    def is_stopping(self) -> bool:
        """Whether it was cancelled or has failed, and is being undone."""
        return not self.last.result.finished and any(event["type"] == "taskyard.stop" for event in self.last.events)

    def has_decided(self, name: str | None, approved: bool) -> bool:
        """Whether a decision only repeats one that the journal has."""
        if name in self.approvals or (name is None and self.approvals_asked > 1):
            return False
        decided = (event["data"] for event in self.last.events if event["type"] == "taskyard.approval_decided")
        return any(each["approved"] is approved and name in (None, each["step"]) for each in decided)

    async def read_next(self) -> ChainedTask:
        self.tasks.append(await self._read(self.next_id))
        return self.last

    async def read_all(self) -> None:
        if not self.tasks:
            await self.read_next()
        while self.needs_input:  # The planner takes about a second to say that there is no next task.
            try:
                task = await self._read(self.next_id)
            except TaskyardError as error:
                if error.code != "not_found":
                    raise
                return
            if task.result.status == "rejected":
                return
            self.tasks.append(task)

    async def refresh(self) -> None:
        known = self.last.events
        later = await self._read(self.last.result.task_id, after=len(known))
        self.tasks[-1] = ChainedTask(later.result, known + later.events)

    async def refresh_until(self, condition: Callable[[], bool]) -> None:
        """Refresh, and again at each event until the condition holds. A parent hears of its sub-task a moment late."""
        await self.refresh()
        if condition():
            return
        task_id, seen = self.last.result.task_id, len(self.last.events)
        async with self.client.connection.follow(task_id, after=seen, owner=self.owner) as events:
            async for event in events:
                if isinstance(event, dict) and event["seq"] > len(self.last.events):
                    await self.refresh()
                if condition():
                    return

    async def _read(self, task_id: str, after: int = 0) -> ChainedTask:
        about = {"task_id": task_id, "owner": self.owner, "after": after}
        history = await self.client.connection.request("get", events=True, **about)
        return ChainedTask(msgspec.convert(history, Result), history["events"])
