"""What a task asks of people: approvals, questions, and tools that its caller runs. Events come in any order."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from taskyard.journal import facts
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, Record

_ENDS_STEP = (facts.Observe, facts.Fail, facts.WaitEnded)
_ASKS = (facts.ApprovalRequired, facts.WaitBegan, facts.SubTaskPaused, facts.Dispatch)
_KINDS = {facts.EVENT_TYPES[kind]: kind for kind in (*_ENDS_STEP, *_ASKS, facts.ApprovalDecided, facts.Stop)}


class Request(Struct, array_like=True, order=True):
    """The latest event about one approval or question."""

    seq: int
    is_open: bool
    is_own: bool = False
    """False if the step only passes on its sub-task's."""


class StepRequests(Struct, omit_defaults=True):
    """Each is by the id of a sub-task that the event names, or else by the empty string."""

    approvals: dict[str, Request] = {}
    questions: dict[str, Request] = {}
    """The call of a tool that the caller runs counts as one."""
    ended: int = 0
    """The `seq` of the event that ended the step, and with it every request."""


class _Approval(Struct):
    task_id: str = ""


class _Data(Struct):
    step: str = ""
    subtask: str | None = None
    success: bool = True
    approvals: list[_Approval] | None = None
    schema: Any = None
    question: str | None = None
    has_question: bool = False
    expires_at: float | None = None
    refs: dict[str, msgspec.Raw] = {}


class Asking(Struct, omit_defaults=True):
    steps: dict[str, StepRequests] = {}
    stop: int = 0
    """The `seq` of the task's `stop`. That ends its own requests, and its sub-tasks report the end of theirs."""

    def add(self, record: Record, task_id: str, *, is_in_order: bool) -> None:
        """`is_in_order` says that no earlier event is still to come."""
        kind = _KINDS.get(record.type)
        if kind is facts.Stop:
            self.stop = record.seq
        elif kind in _ENDS_STEP and is_in_order and not self.steps:
            pass  # Most events end here, unread.
        elif kind is not None and (data := _read(record)) and (kind is not facts.Dispatch or data.expires_at):
            step, name = self.steps.setdefault(data.step, StepRequests()), data.subtask or ""
            if kind in _ENDS_STEP:
                step.ended = max(step.ended, record.seq if data.success else 0)
                _keep(step.questions, "", Request(record.seq, False))  # A failed attempt ends this one too.
            elif kind is facts.Dispatch:
                _keep(step.questions, "", Request(record.seq, True, True))
            elif kind is facts.WaitBegan:
                _keep(step.questions, name, Request(record.seq, bool(data.question) or "question" in data.refs, True))
            elif kind is facts.SubTaskPaused:
                _keep(step.questions, name, Request(record.seq, data.has_question))
            else:
                # Large approvals are in a blob, which the auditor cannot read. Only a step's own come with a schema.
                is_own = data.approvals[0].task_id == task_id if data.approvals else bool(data.schema)
                _keep(step.approvals, name, Request(record.seq, kind is facts.ApprovalRequired, is_own))

    def forget(self, through: int) -> None:
        """Drop what is over, if no event that it overrules can still come: all up to `through` have."""
        for name, step in list(self.steps.items()):
            for requests in (step.approvals, step.questions):
                for key, request in list(requests.items()):
                    if request.seq <= through and not self._holds(step, request):
                        del requests[key]
            if not (step.approvals or step.questions) and step.ended <= through:
                del self.steps[name]

    @property
    def is_waiting(self) -> bool:
        return any(
            self._holds(step, request)
            for step in self.steps.values()
            for request in (*step.approvals.values(), *step.questions.values())
        )

    def open_approvals(self) -> Iterator[Request]:
        return (each for step in self.steps.values() for each in step.approvals.values() if self._holds(step, each))

    def _holds(self, step: StepRequests, request: Request) -> bool:
        return request.is_open and request.seq > max(step.ended, self.stop if request.is_own else 0)


def _keep(requests: dict[str, Request], name: str, request: Request) -> None:
    requests[name] = max(request, requests.get(name, request))


def _read(record: Record) -> _Data | None:
    try:
        return msgspec.json.decode(record.data, type=_Data)
    except UNREADABLE_ERRORS:
        return None
