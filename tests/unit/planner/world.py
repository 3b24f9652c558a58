"""The scoper, the agents and the sub-tasks, as the planner meets them."""

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import AttemptReply, PolicyDecision
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import Filler
from taskyard.contract.result import Approval, Result
from taskyard_planner.engine import inputs
from tests.unit.planner.planner import EPOCH, SETTINGS
from tests.unit.planner.scenarios import output_of

_FAILURES = ("unavailable", "rate_limited", "timeout", "tool_failed", "no_data", "invalid_input", "outcome_unknown")


class World:
    def __init__(self, scenario, random):
        self.effects = {}
        """For each step that a tool which is not idempotent ran: the code that it ended with, or None."""
        self._scenario = scenario
        self._random = random
        self._claims = {}
        self._refused = {}
        self._children = {}

    def rule(self, ask, now):
        denials = []
        while len(denials) < len(ask.tools) and self._unlucky(0.15):
            denials.append(Error("denied", "The policy says no."))
        decision = PolicyDecision(denials=denials)
        for tool in ask.tools[len(denials) : len(denials) + 1]:
            if tool.risk == "high" and (denials or not ask.approved):
                decision.needs_approval = "high"
            else:
                decision.token = f"{ask.step}/{ask.attempt}/{tool.name}"
        hold = None
        if decision.token and self._unlucky(0.15):
            cooling = inputs.Hold(Error("unavailable", "It is cooling off."), now + self._random.choice([0.5, 100.0]))
            hold = self._random.choice([cooling, inputs.Hold(Error("over_budget", "It is too dear."))])
        return inputs.Authorization(ask.step, ask.version, decision, hold)

    def work(self, send):
        """One delivery of an attempt. As in the SDK, a claim is for one attempt."""
        given = msgspec.json.decode(send.input)
        assert given == self._scenario.inputs[send.step], "a tool got the wrong input"
        claim = (send.step, send.attempt)
        if self._refused.setdefault((send.step, send.attempt), self._unlucky(0.3)):
            outcome = AttemptReply(error=Error("unavailable", "No key."), ran=False, transient=True)
        elif send.tool.idempotent:
            outcome = self._outcome(given)
        elif (outcome := self._claims.get(claim)) is None:
            assert send.step not in self.effects, "a step that is not idempotent ran twice"
            outcome = self._claims[claim] = self._outcome(given)
            self.effects[send.step] = outcome.error and outcome.error.code
        return inputs.Replied(send.step, send.attempt, outcome, None if outcome.error else output_of(send.step, given))

    def follow(self, run):
        """A sub-task's next state."""
        (inner,) = parse_task(run.body, SETTINGS, 1).steps
        assert Filler({}, 0).fill(inner.input) == self._scenario.inputs[run.step], "a sub-task got the wrong input"
        assert self._children.setdefault(run.step, (run.subtask, None))[0] == run.subtask, "a step has two sub-tasks"
        result = self._children[run.step][1]
        if result is None or not result.finished:
            end = self._random.choice(["failed", "cancelled", "rejected"]) if self._unlucky() else "completed"
            result = Result(task_id=run.subtask, status=self._random.choice(["running", "waiting", end]))
            if result.status == "waiting":
                result.approvals = [Approval(run.subtask, "inner", "tool", "agent", "a:b", "high", {}, EPOCH + 10**6)]
            self._children[run.step] = (run.subtask, result)
        if not result.finished:
            return inputs.SubTaskWaits(run.step, run.subtask, result.approvals)
        return inputs.SubTaskFinished(run.step, result)

    def _outcome(self, given):
        if not self._unlucky():
            return AttemptReply()
        code = self._random.choices(_FAILURES, [4, 2, 2, 1, 3, 1, 1])[0]
        wait = self._random.choice([1.0, 100.0]) if code == "rate_limited" else None
        return AttemptReply(
            error=Error(code, f"It choked on {given}."), transient=code in _FAILURES[:4], retry_after=wait
        )

    def _unlucky(self, share=1.0):
        return self._random.random() < self._scenario.failures * share
