"""What a planner asks the auditor: the tasks that pass some filters, and those that have expired."""

from typing import Annotated, Literal

from msgspec import Meta, field

from taskyard.contract.errors import Error
from taskyard.contract.messages import Message
from taskyard.contract.task import Id, Labels


class ListRequest(Message, forbid_unknown_fields=True):
    """A task must pass every filter. An unknown field is refused, since to ignore a filter gives a wrong answer."""

    owner: str | None = None
    """Everyone's tasks, if absent."""
    status: str | None = None
    since: str | None = None
    """Started at or after this time."""
    until: str | None = None
    """Started before this time."""
    active_since: str | None = None
    """Leaves out the tasks that finished before this time."""
    labels: Labels = field(default_factory=dict)
    text: Annotated[str, Meta(max_length=256)] | None = None
    """Words, or an id."""
    capability: Id | None = None
    """Keeps the tasks that have a step with this capability, also in a sub-task that their plan lists, or that sent a
    step to this tool.
    """
    parent: Id | None = None
    """Keeps the sub-tasks of this task."""
    retries: bool = False
    """Keeps only the tasks that retry another."""
    thread: Id | None = None
    """Keeps the turns of this thread."""
    threaded: bool = False
    """Keeps only the tasks that are turns of a thread."""
    order: Literal["newest", "oldest"] = "newest"
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    count: bool = False
    """Asks for the page's `total`."""


class ExpiredTask(Message):
    caller: str
    task_id: str
    run: str


class ExpiredRequest(Message):
    before: float
    """Name tasks that finished before this time."""
    deleted: list[ExpiredTask] = field(default_factory=list)
    """Those named last time, which are gone from the journal now."""
    lost: list[ExpiredTask] = field(default_factory=list)
    """Those of the last reply's `unfinished` that the journal does not have."""
    cursor: tuple[int, str] | None = None


class ExpiredReply(Message):
    tasks: list[ExpiredTask] = field(default_factory=list)
    unfinished: list[ExpiredTask] = field(default_factory=list)
    """A page of the tasks that began before that time, and of which the audit lacks the end or another event."""
    cursor: tuple[int, str] | None = None
    """Where the next page of those begins. None after the last."""
    error: Error | None = None
