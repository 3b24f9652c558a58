"""The one way in which a step waits. A task's status, its alarms and its parking follow from its waits."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from taskyard.contract.result import Approval


class Reason(enum.StrEnum):
    APPROVAL = "approval"
    SUBTASK = "subtask"
    """A sub-task is waiting for a person."""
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
