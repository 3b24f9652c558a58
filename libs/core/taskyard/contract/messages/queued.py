"""The verb `queued`, which finds the tasks that `list` cannot: those that are stored, and that no planner has begun."""

from msgspec import Struct, field

from taskyard.contract.messages import Message
from taskyard.contract.result import TaskSummary
from taskyard.contract.task import Id, Labels


class QueuedRequest(Message, kw_only=True):
    """It has the filters of `list`. A queued task counts as `running`, and as started when it was queued."""

    owner: str | None = None
    """For operators: the tasks' caller, or `*` for all."""
    labels: Labels = field(default_factory=dict)
    text: str | None = None
    capability: Id | None = None
    since: str | None = None
    until: str | None = None
    cursor: str | None = None


class QueuedPage(Struct):
    """Pages are in no order, and one may be empty though more follow. A task that was sent twice may come twice."""

    tasks: list[TaskSummary]
    cursor: str | None
    undecided: int = 0
    """How many more pass the other filters, and must begin before `text` or `capability` can be tried on them."""
