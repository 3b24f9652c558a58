"""Finds the tasks that must be erased with one: its sub-tasks and its retries, which hold copies of its content."""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import Failure, Message, encode
from taskyard.contract.messages.erasure import (
    FindReply,
    FindRequest,
    Holders,
    NamedTask,
    Run,
    Survey,
    SurveyRequest,
    Why,
)
from taskyard.journal import facts, tombstone
from taskyard.journal.store import Journal

T = TypeVar("T")

_AUDITOR_SECONDS = 10


class UnfinishedError(TaskyardError):
    def __init__(self, task: NamedTask) -> None:
        which = {"asked": "Task", "retry": "Its retry", "subtask": "Its sub-task", "parent": "Its parent"}
        problem = f"{which.get(task.why, 'The related task')} {task.task_id!r} has not ended."
        super().__init__("conflict", f"{problem} Only finished tasks are erased: wait for it, or cancel it.")
        self.task = task


@dataclass
class Member:
    run: Run
    why: Why
    survey: Survey
    is_erased: bool

    @property
    def named(self) -> NamedTask:
        return NamedTask(self.run.caller, self.run.task_id, self.why)


@dataclass
class Family:
    members: list[Member] = field(default_factory=list)
    """Each comes after the one that led to it. Erased in reverse, what a crash leaves can be found again."""
    left: list[tuple[Why, Run]] = field(default_factory=list)


async def ask_auditor(bus: Bus, subject: str, request: Message, kind: type[T]) -> T:
    try:
        reply = (await bus.request(subject, encode(request), timeout=_AUDITOR_SECONDS)).data
    except UnavailableError as error:
        raise UnavailableError(f"No auditor answered. {error}") from None
    try:
        error_in_reply = msgspec.json.decode(reply, type=Failure).error
    except msgspec.ValidationError:
        return msgspec.json.decode(reply, type=kind)
    if error_in_reply.code == "unavailable":
        raise UnavailableError(error_in_reply.message)
    raise TaskyardError(error_in_reply.code, error_in_reply.message)


async def find_runs(bus: Bus, request: FindRequest) -> AsyncIterator[tuple[Run, bool]]:
    """Each run that may match, and whether it is sure to."""
    while True:
        page = await ask_auditor(bus, subjects.AUDIT_FIND, request, FindReply)
        for run in page.runs:
            yield run, True
        for run in page.unsure:
            yield run, False
        if page.cursor is None:
            return
        request = msgspec.structs.replace(request, cursor=page.cursor)


async def family_of(bus: Bus, first: Run, holders: Holders | None, known: set[Run]) -> Family:
    """The tasks to erase with `first`, but for those that are `known`. Raises `UnfinishedError`."""
    family, seen = Family(), {first}
    waiting: deque[tuple[Why, Run]] = deque([("asked", first)])
    while waiting:
        why, run = waiting.popleft()
        family.members.append(member := await _member(bus, run, why, holders))
        related: list[tuple[Why, Run]] = [("subtask", child) for child in member.survey.children]
        for how, other in related + member.survey.related:
            if other in seen or other in known:
                continue
            if how in ("subtask", "retry") or other in member.survey.copies or (holders and how != "thread"):
                seen.add(other)
                waiting.append((how, other))
                continue
            if how == "parent":
                await _events_in_journal(bus, other, how)  # It may yet read its sub-task's Result.
            family.left.append((how, other))
    return family


async def _member(bus: Bus, run: Run, why: Why, holders: Holders | None) -> Member:
    events = await _events_in_journal(bus, run, why)
    request = SurveyRequest(run=run, events=events, holders=holders)
    page = whole = await ask_auditor(bus, subjects.AUDIT_SURVEY, request, Survey)
    while (cursor := page.cursor) is not None:
        page = await ask_auditor(bus, subjects.AUDIT_SURVEY, msgspec.structs.replace(request, cursor=cursor), Survey)
        whole.is_erased &= page.is_erased
        whole.message = max(whole.message, page.message)
        whole.subtasks += page.subtasks
        whole.children += page.children
        whole.claims += page.claims
    # An audit that was restored by itself may be behind the journal or ahead of it.
    return Member(run, why, whole, is_erased=whole.is_erased and not events)


async def _events_in_journal(bus: Bus, run: Run, why: Why) -> int:
    """It is 0 for a run that has expired or is erased there."""
    last = await Journal(bus, run.caller, run.task_id).last_event()
    if last is None or last.run != run.run or tombstone.is_erased(last):
        return 0
    if last.type != facts.EVENT_TYPES[facts.Finish]:
        raise UnfinishedError(NamedTask(run.caller, run.task_id, why))
    return last.seq
