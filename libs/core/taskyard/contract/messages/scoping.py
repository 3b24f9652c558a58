"""What a planner asks the scoper: a token for each attempt, a caller's role, and what the policy would do."""

from typing import Any, Literal

from msgspec import Struct, field

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Risk, ToolRef
from taskyard.contract.messages import Message, Payload
from taskyard.contract.task import Budget


class UndoToScope(Message, kw_only=True):
    """A step's undo, as far as it is known before the step has run."""

    tools: list[ToolRef]
    input: Payload
    """Less the fields in `unknown`."""
    unknown: list[str] = field(default_factory=list)
    """The input's fields that refer to the step's own output."""


class StepToScope(Message, kw_only=True):
    step: str
    attempt: int
    capability: str = ""
    tools: list[ToolRef] = field(default_factory=list)
    """In the order in which to try them."""
    input: Payload
    approved: bool = False
    """Whether an operator has allowed the first of `tools` to run with this input."""
    undo: UndoToScope | None = None


class ScopeRequest(Message, kw_only=True):
    caller: str
    task_id: str
    run: str
    deadline: float
    seconds: float = 0.0
    """The budget that gave the deadline. If the caller's ceiling is lower, tokens expire that much sooner."""
    scopes: list[list[str]] = field(default_factory=list)
    """What the task and each of its ancestors asked for. A scope must be in every list."""
    steps: list[StepToScope]


class PolicyDecision(Message):
    """`denials` are for the first tools, one each. The tool after them has a token, or needs an approval."""

    denials: list[Error] = field(default_factory=list)
    token: str | None = None
    needs_approval: Risk | None = None
    policy: str = ""
    """The digest of the policy that was applied."""
    ceiling: Budget | None = None
    """The most that the policy lets one of this caller's tasks spend."""
    undo_denial: Error | None = None
    """Why the policy would deny the step's undo. The step then gets no token and no approval."""


class ScopeReply(Message):
    verdicts: list[PolicyDecision] = field(default_factory=list)
    error: Error | None = None


class ScopeRequests(Message):
    """The waves of several tasks, in one request."""

    requests: list[ScopeRequest]


class ScopeReplies(Message):
    replies: list[ScopeReply] = field(default_factory=list)
    """One for each request, or none if there is an error."""
    error: Error | None = None


class RoleRequest(Message):
    caller: str
    logged_in: bool = False
    scope: str | None = None


class Role(Message):
    operator: bool = False
    has_scope: bool = False
    """Whether the policy gives the caller the request's `scope`."""
    error: Error | None = None


class ExplainRequest(Message):
    caller: str
    tools: list[ToolRef]
    input: dict[str, Any] | None = None
    scopes: list[list[str]] = field(default_factory=list)
    task_id: str = ""


class Explanation(Struct):
    """What the policy would do if a caller used a tool, and why."""

    tool: str
    agent: str
    outcome: Literal["runs", "waits", "denied", "blocked"]
    reasons: list[str]
    ceiling: Budget | None
    policy: str
    depends_on_input: bool = False
    """With `waits`: no input was given, and some inputs may run unasked."""
    risk: Risk | None = None
    """The tool's own, or the higher one that the policy gives it."""


class ExplainReply(Message):
    tools: list[Explanation] = field(default_factory=list)
    error: Error | None = None
