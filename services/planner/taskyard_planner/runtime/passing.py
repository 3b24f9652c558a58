"""Steers one attempt to a version of its agent that fits it.

An agent's replicas share one queue. One that an attempt is not for passes it back, and it is queued afresh.

Sharing the queue means that a deploy needs no new grant, and that an autoscaler reads one backlog. The attempt is
queued afresh because NATS would count a nak as a delivery, like a crash.

Passing is neither an attempt nor a crash, and writes nothing to the journal. While the replicas that fit are busy, the
step waits in the planner, and counts in its agent's backlog.
"""

import random

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.attempts import Attempt, AttemptReply
from taskyard.contract.versions import NO_ID
from taskyard.journal import step_input
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep, WorkflowStep
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.engine.version_choice import VersionChoice
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.wakeup import Wakeup

_FIRST_PAUSE = 0.003
_LONGEST_PAUSE = 1.0
_AVOID_SECONDS = 1.0
"""How long a workflow looks for a replica whose code it has not tried."""


async def choice_for(
    context: PlannerContext, state: State, step: ToolStep, tool: ToolRef, refusals: dict[str, Error] | None = None
) -> VersionChoice:
    await context.catalog.index()
    return VersionChoice(
        context.catalog.versions.get(tool.agent, ()),
        tool,
        step.capability,
        lambda: step_input.filled_input(state, step, context.limits.max_value_bytes),
        state.started_at,
        step.approved_schema if step.approved_by else "",
        bool(step.readers or step.loop or step.workflow or step.shown.undo or step.shown.criteria or tool.criteria),
        refusals or {},
    )


class Steering:
    def __init__(self, context: PlannerContext, state: State, step: ToolStep) -> None:
        self.deliveries = step.crashes if isinstance(step, WorkflowStep) else 0
        """How often a replica had the attempt, and neither answered nor passed it on."""
        self._context = context
        self._state = state
        self._step = step
        self._tool = step.route.tools[step.tool_at]  # The step's own `tool` has the cost of this one input.
        self._is_fenced = False
        self._line: tuple[str, ...] = ()
        """Its key in `passed_on`."""
        self._has_waited = False
        self._refusals: dict[str, Error] = {}
        self._passers: set[str] = set()
        self._pause = _FIRST_PAUSE
        self._first_pass: float | None = None
        self._avoid = list(step.avoid) if isinstance(step, WorkflowStep) else []
        self._untried: dict[str, str] = {}
        """For each replica that has passed and is not one to avoid, by its instance: its version."""

    async def aim(self) -> tuple[VersionChoice, list[str]]:
        """Find the ids of the versions that fit, and whether replicas that give no id must be kept from the attempt."""
        choice = await self._choice()
        ids, known = [version.id for version in choice.fitting()], {version.id for version in choice.versions}
        self._line = (self._tool.agent, self._tool.name, *ids)
        self._is_fenced = NO_ID in known and len(known) > 1 and NO_ID not in ids
        return choice, ids

    async def addressed(self, attempt: Attempt) -> Attempt:
        """The attempt, for the versions that fit it."""
        choice, ids = await self.aim()
        return msgspec.structs.replace(
            attempt,
            versions=ids,
            has_choice=len(choice.offered) > 1,
            deliveries=self.deliveries,
            avoid=self._avoid,
            attempt=0 if self._is_fenced else attempt.attempt,
            real_attempt=attempt.attempt if self._is_fenced else None,
        )

    def is_pass(self, reply: AttemptReply) -> bool:
        return reply.passed is not None or (self._is_fenced and not reply.ran and reply.version == NO_ID)

    async def after_pass(self, reply: AttemptReply) -> float | ToolRef | Error:
        """The seconds until the attempt is queued again, or else the tool to authorize in its place, or its error."""
        lease = self._context.settings.lease_seconds
        self._first_pass = self._first_pass or monotonic()
        if reply.passed:
            self.deliveries = max(self.deliveries, reply.passed.deliveries)
            if reply.error and reply.error.code == "invalid_input":
                self._refusals[reply.version] = reply.error
        if reply.instance not in self._avoid:
            self._untried[reply.instance] = reply.version
        choice = await self._choice()
        is_looking = bool(self._avoid) and monotonic() < self._first_pass + _AVOID_SECONDS
        # A replica is up whose version is not in the catalog. It is about to join, and may be the one that fits.
        is_joining = all(version.id != reply.version for version in choice.offered)
        if is_joining and reply.version == NO_ID:
            await self._context.catalog.offer_again(self._tool.agent, NO_ID)
        if fitting := choice.fitting():
            if self._avoid and not is_looking:
                # No replica that fits has other code. One that does not fit may have, so it gets its turn first.
                if others := set(self._untried.values()) - {version.id for version in fitting}:
                    return choice.replacement(self._step.route.tools, others) or self._why_waiting()
                self._avoid = []  # The replica that takes it will find that its code differs, and the task parks again.
        elif not (is_looking and not self._untried):
            if not is_joining and (replacement := choice.replacement(self._step.route.tools)):
                return replacement
            last = choice.last_fit()
            has_fallback = self._step.tool_at + 1 < len(self._step.route.tools)
            may_return = last is not None and now() < (last.retired_at or 0.0) + lease and not has_fallback
            if not (is_joining or may_return) or monotonic() > self._first_pass + lease:
                return choice.replacement(self._step.route.tools) or choice.error()
        return self._next_pause(f"{reply.replica} {reply.version}")

    @property
    def instance(self) -> str:
        """A replica that passed, for a workflow to avoid. It waits for code until one is up that it has not tried."""
        return next(reversed(self._untried), "")

    def _why_waiting(self) -> Error:
        return Error("unavailable", self._step.code_differs if isinstance(self._step, WorkflowStep) else "")

    async def _choice(self) -> VersionChoice:
        return await choice_for(self._context, self._state, self._step, self._tool, self._refusals)

    async def pause(self, seconds: float, wakeup: Wakeup) -> None:
        """Wait before the attempt is queued again, or until another call of its tool has freed a slot."""
        lines, key = self._context.passed_on, self._line
        self._has_waited = True
        lines.setdefault(key, {})[wakeup] = None
        self._context.backlogs.passed_on[self._tool.agent] += 1
        try:
            if await wakeup.wait(seconds):
                self._pause = _FIRST_PAUSE
        finally:
            self._context.backlogs.passed_on[self._tool.agent] -= 1
            lines.get(key, {}).pop(wakeup, None)
            if not lines.get(key):
                lines.pop(key, None)

    def free_slot(self) -> None:
        """Call this once the attempt has ended."""
        if line := self._context.passed_on.get(self._line):
            del line[first := next(iter(line))]
            first.set()

    def _next_pause(self, replica: str) -> float:
        """NATS serves the replicas that are free in turn. So once one passes twice, those that fit are busy or down."""
        if not self._has_waited and self._line in self._context.passed_on:  # Others have found that, and go first.
            self._pause, self._passers = _LONGEST_PAUSE, set()
            return self._pause * random.uniform(0.5, 1)
        if replica not in self._passers:
            self._passers.add(replica)
            return 0.0
        self._passers = set()  # The next round starts with whichever is then first in turn.
        self._pause = min(self._pause * 3, _LONGEST_PAUSE)
        return self._pause * random.uniform(0.5, 1)
