"""A step that runs a sub-task: it dispatches it once, waits while it waits, and takes its Result as the output."""

from dataclasses import dataclass

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import Choice
from taskyard.contract.task import Step, Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import SubTaskStep
from taskyard_planner.engine import filling, inputs
from taskyard_planner.engine.commands import RunSubTask
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import checks, observing


@dataclass(slots=True)
class SubTaskRules:
    step: SubTaskStep
    fault: Error | None = None

    def planned(self, reaction: Reaction, choice: Choice | None) -> None:
        """Nothing, since the sub-task routes its own steps."""

    def start(self, reaction: Reaction) -> None:
        state, step, limits = reaction.state, self.step, reaction.limits
        checks.check_may_write(state)
        checks.count_large_input(reaction, step, limits.max_outputs_bytes, "TASKYARD_MAX_OUTPUTS_BYTES")
        subtask = filling.subtask_id(state.start.run, step.id)
        body = filling.subtask_body(state, step, limits.max_value_bytes)
        reaction.record(facts.Dispatch(step=step.id, attempt=1, subtask=subtask))
        reaction.commands.append(RunSubTask(step.id, subtask, body))

    def send(self, reaction: Reaction) -> None:
        assert self.step.subtask is not None
        body = filling.subtask_body(reaction.state, self.step, reaction.limits.max_value_bytes)
        reaction.commands.append(RunSubTask(self.step.id, self.step.subtask, body))

    def resume(self, reaction: Reaction) -> None:
        """Nothing beyond `send`."""

    def take(self, reaction: Reaction, given: inputs.StepInput) -> None:
        step = self.step
        match given:
            case inputs.SubTaskWaits() if step.is_running:
                if given.approvals and not (step.wait and step.wait.approvals == given.approvals):
                    reaction.record(facts.ApprovalRequired(step=step.id, approvals=given.approvals))
                elif not given.approvals:
                    self._stop_waiting(reaction)
            case inputs.SubTaskFinished() if step.is_running:
                self._stop_waiting(reaction)
                observing.record(reaction, step, observing.of_subtask(reaction.state, step, given, reaction.limits))

    def on_wait_over(self, reaction: Reaction) -> None:
        """Nothing, since its wait has no time. The sub-task keeps its own."""

    def recover(self, reaction: Reaction) -> None:
        """Fail the step, since the sub-task has already made every attempt that was safe."""
        seen = self.step.observed
        assert seen is not None
        assert seen.error is not None
        reaction.record(facts.Fail(step=self.step.id, error=seen.error))

    def describe(self) -> str:
        return "a sub-task"

    def as_asked(self) -> Step:
        return Step(task=msgspec.convert(self.step.written, Task))

    def changed_nothing(self, state: State) -> bool:
        return not (self.step.succeeded or self.step.subtask or self.step.id in state.plans[0].retried)

    def _stop_waiting(self, reaction: Reaction) -> None:
        if self.step.wait:
            reaction.record(facts.ApprovalDecided(step=self.step.id, approved=None))
