"""Where one step of a task stands. Only the fold in `state` changes it."""

import enum
from dataclasses import dataclass, field
from typing import Any

from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import Route
from taskyard.contract.prompt import Role
from taskyard.contract.result import Approval, PlanStep
from taskyard.journal import facts


class Phase(enum.IntEnum):
    BLOCKED = enum.auto()
    READY = enum.auto()
    ASKING = enum.auto()
    """It waits for an operator, or its sub-task does."""
    SENT = enum.auto()
    FAILING = enum.auto()
    """An attempt has failed, and what comes next is not yet decided."""
    DONE = enum.auto()


@dataclass(slots=True, kw_only=True)
class Spawned:
    """A sub-task that a step's tool started with `ctx.run`."""

    key: str
    executions: set[str] = field(default_factory=set)
    """The calls of the tool's function that have asked for it."""
    ended: bool = False
    read_only: bool = False
    unsure: bool = False
    retry_of: str | None = None
    inherited: bool = False
    """It was started in the task that this one retries."""
    needs_retry: bool = False
    """It did not complete there, so asking for it starts a retry of it."""


@dataclass(slots=True)
class StepState:
    index: int
    shown: PlanStep
    template: Any
    """The input, or the sub-task, with its references and its secrets."""
    route: Route
    role: Role | None = None
    own_criteria: bool = False
    phase: Phase = Phase.BLOCKED
    blockers: int = 0
    followers: list[str] = field(default_factory=list)
    readers: int = 0
    """How many steps need its output."""
    large_input: int = 0
    """The bytes that references copy into its input, if they are many."""
    routed: bool = False
    turn: int = 0
    """Counts the facts about this step, so that the answer to an outdated question is known as one."""
    tool_at: int = 0
    tries: int = 0
    waited: float = 0.0
    not_before: float = 0.0
    attempts: list[tuple[float, ToolRef | None]] = field(default_factory=list)
    approvals: list[Approval] = field(default_factory=list)
    decision: facts.ApprovalDecided | None = None
    """For the tool whose turn it is."""
    decisions: list[facts.ApprovalDecided] = field(default_factory=list)
    approved_schema: str = ""
    """The digest of the schema for which an approval was last asked."""
    exact_input: dict[str, Any] | None = None
    """For the operator, where the approval's own input masks more than the tool's secret fields."""
    subtask: str | None = None
    spawned: dict[str, Spawned] = field(default_factory=dict)
    """The sub-tasks that its tool started, by id."""
    spawned_by_key: dict[str, str] = field(default_factory=dict)
    observed: facts.Observe | None = None
    setbacks: list[tuple[str, Error]] = field(default_factory=list)
    """Each tool that was given up, and why."""
    amendments: list[facts.Revise] = field(default_factory=list)
    success: bool = False
    error: Error | None = None
    ran_on: str | None = None
    abandoned: bool = False
    """The task finished while this step was out."""
    id: str = field(init=False)
    tool: ToolRef | None = field(init=False)
    """The one at `tool_at`, unless all have been given up."""

    def __post_init__(self) -> None:
        self.id = self.shown.id
        self.tool = next(iter(self.route.tools), None)

    @property
    def attempt(self) -> int:
        return len(self.attempts)

    @property
    def changes(self) -> dict[str, Any]:
        """The input's fields that revisions have replaced."""
        return {name: value for amendment in self.amendments for name, value in amendment.changes.items()}

    @property
    def approved_by(self) -> str | None:
        return self.decision.by if self.decision and self.decision.approved else None

    @property
    def secret_fields(self) -> set[str]:
        """Of the tools that have had the input, and the next. One that was ruled out has no say in what is shown."""
        fields = set(self.tool.secret if self.tool else ())
        for _, tool in self.attempts:
            fields.update(tool.secret if tool else ())
        return fields

    @property
    def is_read_only(self) -> bool:
        """Whether the step changes nothing, whichever of its tools runs. Nobody can tell that of a sub-task."""
        return self.shown.task is None and all(tool.is_read_only for tool in self.route.tools)

    @property
    def unsure(self) -> bool:
        """Whether a tool that is not idempotent may have taken effect, though the step did not succeed."""
        tool = self.attempts[-1][1] if self.attempts else None
        return tool is not None and not tool.idempotent and not self.success and self.entered

    @property
    def entered(self) -> bool:
        """Whether the last attempt may have run the tool's function. One that refused its input did nothing."""
        if self.abandoned or self.phase is Phase.SENT:
            return True
        seen = self.observed
        return seen is not None and seen.ran and not (seen.error and seen.error.code == "invalid_input")
