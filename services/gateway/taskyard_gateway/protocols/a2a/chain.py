"""An A2A task as the journal holds it.

A question ends a Taskyard task, but an A2A client answers on the same id. So an A2A task is a chain of turns: Taskyard
tasks on one thread, whose ids follow from the first. Only one task can have an id, so only one reply gets each turn.
"""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Approval, Result

CANCEL = "a2a1-cancel"
"""The correlation id of a turn that withdraws the question before it."""
_MESSAGE = "a2a1:"


@dataclass
class ChainedTask:
    result: Result
    events: list[Event]

    @property
    def start(self) -> dict[str, Any]:
        """Empty for a task that is still queued, or was rejected."""
        return dict(self.events[0]["data"]) if self.events else {}

    @property
    def correlation_id(self) -> str:
        return str(self.start.get("correlation_id", ""))

    @property
    def message_id(self) -> str | None:
        return unquote(self.correlation_id.rpartition(":")[2]) if self.correlation_id.startswith(_MESSAGE) else None


def correlation_id(message_id: str) -> str:
    """How a turn remembers the message that began it, and which sending of that message."""
    return f"{_MESSAGE}{secrets.token_hex(4)}:{quote(message_id, safe='')}"


def digest(*words: object) -> str:
    return hashlib.sha256(msgspec.json.encode(words)).hexdigest()[:32]


class TaskChain:
    def __init__(self, client: AdminClient, task_id: str, *, owner: str | None = None, context_id: str = "") -> None:
        self.client = client
        self.id = task_id
        self.owner = owner
        self.all: list[ChainedTask] = []
        self._context_id = context_id

    @property
    def last(self) -> ChainedTask:
        return self.all[-1]

    @property
    def next_id(self) -> str:
        return f"{digest(self.id)}-{len(self.all)}" if self.all else self.id

    @property
    def thread_id(self) -> str | None:
        return self.all[0].start.get("thread_id")

    @property
    def context_id(self) -> str:
        return self.thread_id or self._context_id or self.id

    @property
    def withdrawn(self) -> bool:
        return self.last.correlation_id == CANCEL

    @property
    def asks(self) -> bool:
        return self.last.result.status == "needs_input" and not self.withdrawn

    @property
    def ended(self) -> bool:
        return self.withdrawn or (self.last.result.finished and not self.asks)

    @property
    def times_asked(self) -> int:
        """How often it has asked for an approval."""
        return sum(event["type"] == "taskyard.approval_required" for turn in self.all for event in turn.events)

    @property
    def approvals(self) -> dict[str, Approval]:
        """Those that wait, by names that no other approval of this task ever has. A late reply cannot hit another."""
        return {
            each.step
            if (each.task_id, each.id) == (self.id, "1")
            else f"{each.step}.{digest(each.task_id, each.id)[:8]}": each
            for each in self.last.result.approvals
        }

    def has_decided(self, name: str | None, approved: bool) -> bool:
        """Whether a decision only repeats one that the journal has."""
        if name in self.approvals or (name is None and self.times_asked > 1):
            return False
        decided = (event["data"] for event in self.last.events if event["type"] == "taskyard.approval_decided")
        return any(each["approved"] is approved and name in (None, each["step"]) for each in decided)

    async def read_next(self) -> ChainedTask:
        self.all.append(await self._read(self.next_id))
        return self.last

    async def read_all(self) -> None:
        if not self.all:
            await self.read_next()
        while self.asks:  # The planner takes about a second to say that there is no next turn.
            try:
                turn = await self._read(self.next_id)
            except TaskyardError as error:
                if error.code != "not_found":
                    raise
                return
            if turn.result.status == "rejected":
                return
            self.all.append(turn)

    async def refresh(self) -> None:
        self.all[-1] = await self._read(self.last.result.task_id)

    async def _read(self, task_id: str) -> ChainedTask:
        history = await self.client.history(task_id, owner=self.owner)
        return ChainedTask(msgspec.convert(history, Result), history["events"])
