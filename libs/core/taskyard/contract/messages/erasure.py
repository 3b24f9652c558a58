"""The verb `erase`: its request and its reply, and what a planner asks of the auditor and is asked by a tool."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from taskyard.contract.errors import Error
from taskyard.contract.messages import Message
from taskyard.contract.task import Id, Labels

SCOPE = "erase:own"
"""Lets a caller who is no operator erase its own tasks."""

Why = Literal[
    "asked", "subtask", "retry", "parent", "retried", "thread", "unfinished", "late", "unsure", "other_caller"
]


class EraseRequest(Message, kw_only=True):
    """It has `task_id` or `labels`.

    An id is a `conflict` while its task, a retry of it or its parent has not ended. If it was used several times, all
    of those tasks are erased. Labels also find rejected tasks, whose errors may quote them. A task that is still
    queued has not ended, and a queued copy of one that has is deleted.
    """

    task_id: Id | None = None
    labels: Labels = field(default_factory=dict)
    owner: str | None = None
    """For operators: the tasks' caller, or with `labels`, `*` for all. Others' tasks that match are named in `left`."""
    dry_run: bool = False
    """Only say what would be erased. It looks for 10 s at most."""
    before: Annotated[float, Meta(ge=0, le=1e11)] | None = None
    """A dry run's `before`, so that no task which was sent since is erased unseen."""


class NamedTask(Struct, frozen=True):
    caller: str
    task_id: str
    why: Why


class Erasure(Struct, kw_only=True):
    """What was erased, or in a dry run, would be.

    `status` is `erased` once all is done, even if `count` is 0, and `planned` for a dry run. It is `partial` if tasks
    were left that are `unfinished`, or `late` for having been rejected after `before`. It is `pending` while the mesh
    waits for what `reason` says. Ask again to see if that is over. `tasks` names up to 500 tasks that were erased.
    `left` names up to 500 that stay and may hold the same content, with up to 200 earlier and 200 later ones of a
    thread. Pass a dry run's `before` to the real request, and it erases no task that was sent since.
    """

    status: Literal["erased", "partial", "pending", "planned"] = "pending"
    """With `pending` the request is stored, and the mesh sees it through."""
    count: int = 0
    tasks: list[NamedTask] = field(default_factory=list)
    """The first 500 of them."""
    left: list[NamedTask] = field(default_factory=list)
    """Up to 500 tasks that stay as they are, and may hold some of the same content."""
    reason: str | None = None
    """What a `pending` erasure waits for, or that a dry run has not seen every task."""
    before: float = 0.0
    """It covers the tasks that were sent before this time, in seconds since 1970."""


# planner and agents

Marker = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{8,128}\Z")]


class ToolErasure(Message, kw_only=True, tag="erase"):
    """A running tool asks to erase its caller's tasks that ran or planned these tools of its agent."""

    tools: Annotated[list[Id], Meta(min_length=1, max_length=32)]
    holding: Marker | None = None


class ToolErasureReply(Message):
    erasure: Erasure | None = None
    """Absent while the planner is at it."""
    error: Error | None = None


# planner and auditor


class Holders(Message, kw_only=True):
    """The tasks that ran or planned one of an agent's tools, and have a text in any of their events."""

    agent: str
    tools: list[str]
    holding: str | None = None


class Run(Struct, kw_only=True, frozen=True):
    caller: str
    task_id: str
    run: str


class FindRequest(Message, kw_only=True):
    owner: str | None = None
    """Absent only with `labels`, for everyone's."""
    task_id: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    holders: Holders | None = None
    before: float
    cursor: int = 0


class FindReply(Message):
    runs: list[Run] = field(default_factory=list)
    unsure: list[Run] = field(default_factory=list)
    """With `holding`: those that lack it and did not complete, so they may have content that was never given an id."""
    cursor: int | None = None
    error: Error | None = None


class SurveyRequest(Message, kw_only=True):
    run: Run
    events: int = 0
    """How many the journal has. The auditor refuses until it has them all."""
    holders: Holders | None = None
    cursor: str = ""


class Survey(Message):
    """Where else a run's content may be. The pages after the first add to `claims`, `subtasks` and `message`."""

    is_erased: bool = True
    thread_id: str | None = None
    related: list[tuple[Why, Run]] = field(default_factory=list)
    """Its parent, the task that it retries, its retries, and the other tasks of its thread."""
    copies: list[Run] = field(default_factory=list)
    """With `holders`: those of its thread that came later, and have the text too."""
    subtasks: list[str] = field(default_factory=list)
    """The ids that it gave to sub-tasks, whether or not they started."""
    children: list[Run] = field(default_factory=list)
    """Those that started, of this page's `subtasks`."""
    claims: list[str] = field(default_factory=list)
    message: tuple[int, str] = (0, "")
    """The queued message that last held it, after the `seq` of the event that says so."""
    first_message: str = ""
    """The one that started it, which has its body."""
    cursor: str | None = None
    error: Error | None = None


class AuditErasure(Message, kw_only=True):
    runs: list[Run] = field(default_factory=list)
    rejected: list[Run] = field(default_factory=list)
    """Tasks that have no events. Each gets a record all the same."""
    by: str
    through: str | None = None
    """The agent whose tool asked for it."""
    compact: bool = False
    """Then clear what the database has freed, or refuse if that must wait."""


class AuditErased(Message):
    count: int = 0
    """How many had not been erased before."""
    error: Error | None = None
