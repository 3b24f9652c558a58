"""What the engine has decided so far, while it takes one input."""

from collections import deque
from dataclasses import dataclass, field

from taskyard.contract.errors import Error
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import Phase, StepState, ToolStep
from taskyard.telemetry.masking import scrub
from taskyard_planner.engine.commands import CancelSubTask, Command, WatchSpawned
from taskyard_planner.engine.inputs import Limits


@dataclass(slots=True)
class Reaction:
    state: State
    now: float
    limits: Limits
    entries: list[Entry] = field(default_factory=list)
    """The facts to append to the journal."""
    commands: list[Command] = field(default_factory=list)
    due: deque[StepState] = field(default_factory=deque)
    """The steps that may be able to move on."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes behind each reference that has been measured, since a thousand steps may have the same."""

    def record(self, fact: facts.Fact) -> None:
        """Decide a fact. It is folded into the state at once, so that the live state and a replay always agree."""
        self.entries.append(Entry(self.now, fact))
        self.due.extend(self.state.apply(self.now, fact))
        if isinstance(fact, facts.Observe | facts.Fail) and (step := self.state.steps[fact.step]).phase is Phase.DONE:
            self.commands += map(CancelSubTask, step.running_subtasks)
            if self.state.stop and isinstance(step, ToolStep):  # The task waits for them to be undone.
                self.commands += (WatchSpawned(step.id, subtask) for subtask in step.running_subtasks)
        elif isinstance(fact, facts.Finish):
            self.commands.clear()

    def fail(self, step: StepState, error: Error) -> None:
        self.record(facts.Fail(step=step.id, error=Error(error.code, scrub(error.message, self.state.known_secrets))))
