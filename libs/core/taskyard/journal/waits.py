"""The one way in which a step waits. A task's status, its alarms and its parking follow from its waits."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from taskyard.contract.result import Approval, Pause


class Reason(enum.StrEnum):
    APPROVAL = "approval"
    TIMER = "timer"
    SIGNAL = "signal"
    SUBTASK = "subtask"
    """A sub-task is waiting for a person, a timer or a signal."""
    CODE = "code"
    """No replica has been found whose code matches a workflow's history."""
    QUEUE = "queue"
    """Its tool has a rate or an exclusive input, or is paused."""
    RETRY = "retry"
    """The pause before another attempt."""


class Wait(NamedTuple):
    reason: Reason
    until: float | None
    """When the wait ends by itself. None if only news from outside ends it."""
    stops_clock: bool
    """Whether this time is left out of the task's budget, once no step is ready or running."""
    approvals: Sequence[Approval] = ()
    """What an operator is asked meanwhile, here or in a sub-task."""
    pauses: Sequence[Pause] = ()
    """The sleeps and the waits for signals that it stands for, here or in a sub-task."""

    @property
    def needs_person(self) -> bool:
        """Whether someone is being asked: an operator to decide, a person to answer, or the caller to run a tool."""
        return bool(self.approvals) or any(pause.question or pause.tool for pause in self.pauses)


def with_subtask(approvals: Sequence[Approval], pauses: Sequence[Pause]) -> Wait | None:
    """The wait of a step whose sub-task waits for these, or None if it waits for nothing."""
    return Wait(Reason.SUBTASK, None, True, approvals, pauses) if approvals or pauses else None
