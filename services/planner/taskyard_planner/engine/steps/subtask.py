"""A step that runs a sub-task: it dispatches it once, waits while it waits, and takes its Result as the output."""

from dataclasses import dataclass

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.task import Step, Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import SubTaskStep
from taskyard_planner.engine import filling, inputs
from taskyard_planner.engine.commands import Authorize, CancelSubTask, RunSubTask
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import checks, observing, signals
from taskyard_planner.engine.steps.base import BaseRules


@dataclass(slots=True)
class SubTaskRules(BaseRules):
    step: SubTaskStep

    def start(self, reaction: Reaction) -> None:
        step, limits = self.step, reaction.limits
        checks.check_may_write(reaction.state, self.step)
        checks.count_large_input(reaction, step, limits.max_outputs_bytes, "TASKYARD_MAX_OUTPUTS_BYTES")
        if undo := checks.undo_check(reaction, step):
            reaction.commands.append(Authorize(step.id, step.version, 1, "", [], b"{}", False, undo))
        else:
            self._dispatch(reaction)

    def send(self, reaction: Reaction) -> None:
        assert self.step.subtask is not None
        body = filling.subtask_body(reaction.state, self.step, reaction.limits.max_value_bytes)
        reaction.commands.append(RunSubTask(self.step.id, self.step.subtask, body))

    def resume(self, reaction: Reaction) -> None:
        """In a task that is stopping, cancel the sub-task. It is still watched, since it is undone first."""
        if reaction.state.stop:
            reaction.commands += map(CancelSubTask, self.step.running_subtasks)

    def take(self, reaction: Reaction, given: inputs.StepInput) -> None:
        state, step = reaction.state, self.step
        match given:
            case inputs.Authorization() if given.version == step.version and not state.overdue(reaction.now):
                self._undo_checked(reaction, given.decision.undo_denial)
            case inputs.SubTaskWaits() if step.is_running:
                self._wait_with(reaction, given)
                signals.deliver(reaction)
            case inputs.SubTaskFinished() if step.is_running:
                self._wait_with(reaction, inputs.SubTaskWaits(step.id, step.subtask or "", []))
                if given.undos and given.undos.subtask not in state.adopted:
                    reaction.record(given.undos)
                observing.record(reaction, step, observing.of_subtask(state, step, given, reaction.limits))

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

    def _undo_checked(self, reaction: Reaction, denial: Error | None) -> None:
        try:
            if denial is None:
                return self._dispatch(reaction)
            return reaction.fail(self.step, checks.without_undo(denial))
        except TaskyardError as error:
            return reaction.fail(self.step, error.error)

    def _dispatch(self, reaction: Reaction) -> None:
        state, step = reaction.state, self.step
        subtask = filling.subtask_id(state.start.run, step.id)
        body = filling.subtask_body(state, step, reaction.limits.max_value_bytes)
        reaction.record(facts.Dispatch(step=step.id, attempt=1, subtask=subtask))
        reaction.commands.append(RunSubTask(step.id, subtask, body))

    def _wait_with(self, reaction: Reaction, news: inputs.SubTaskWaits) -> None:
        """Record what has changed in what the sub-task waits for."""
        step, before, approvals = self.step, self.step.wait, news.approvals
        if approvals != list(before.approvals if before else ()):
            asked = facts.ApprovalRequired(step=step.id, approvals=approvals)
            reaction.record(asked if approvals else facts.ApprovalDecided(step=step.id, approved=None))
        if news.pauses != list(before.pauses if before else ()):
            paused = facts.SubTaskPaused(step=step.id, subtask=news.subtask, pauses=news.pauses, ended=news.ended)
            reaction.record(paused)
