"""A step that sleeps, or waits for a signal. It takes no worker, and stops the task's clock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.references import Filler, lookup, paths_in
from taskyard.contract.steps import timing
from taskyard.contract.task import SignalWait, Step
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import PauseStep, Phase, StepState
from taskyard.telemetry.masking import MASK, scrub
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import checks, signals
from taskyard_planner.engine.steps.base import BaseRules

T = TypeVar("T")

_QUESTION_CHARS = 16_000


@dataclass(slots=True)
class PauseRules(BaseRules):
    step: PauseStep

    def start(self, reaction: Reaction) -> None:
        checks.check_may_write(reaction.state, self.step, "would only hold the task up")
        if wait := self.step.exact.wait:
            try:
                reaction.record(self._began(reaction, wait))
            finally:
                # Waits that a workflow asks for together all begin first, so that the oldest signal wins their race.
                if not (reaction.due and _is_next_wait(reaction.due[0])):
                    signals.deliver(reaction)
        else:
            at = self._read(reaction, "sleep", self.step.exact.sleep, lambda when: timing.end_time(when, reaction.now))
            reaction.record(facts.WaitBegan(step=self.step.id, expires_at=at))
        if self.step.wait and self.step.pause and self.step.pause.expires_at <= reaction.now:
            self.on_wait_over(reaction)

    def on_wait_over(self, reaction: Reaction) -> None:
        step, wait = self.step, self.step.exact.wait
        signals.deliver(reaction)  # A crash may have come between a signal and the wait that takes it.
        if step.outcome:
            return
        if wait is None or wait.optional:
            reaction.record(facts.WaitEnded(step=step.id))
        elif pause := step.pause:
            what = "Nobody answered its question" if pause.question else f"The signal {pause.signal!r} did not come"
            reaction.fail(step, Error("timeout", f"{what} by {timing.rfc3339(pause.expires_at)}."))

    def describe(self) -> str:
        wait, when = self.step.shown.wait, self.step.shown.sleep
        if wait is None:
            return f"a sleep of {when:,.12g} s" if isinstance(when, int | float) else f"a sleep until {when}"
        return f"a question to a person: {wait.question}" if wait.question else f"a wait for the signal {wait.signal}"

    def as_asked(self) -> Step:
        return Step(sleep=self.step.exact.sleep, wait=self.step.exact.wait)

    def changed_nothing(self, state: State) -> bool:
        return True

    def _began(self, reaction: Reaction, wait: SignalWait) -> facts.WaitBegan:
        state = reaction.state
        timeout = timing.DEFAULT_WAIT_SECONDS if wait.timeout is None else wait.timeout
        name = self._read(reaction, "wait.signal", wait.signal, timing.awaited_signal)
        if any(lookup(state.outputs, ".".join(path)) is None for path in paths_in(wait.signal)):
            raise TaskyardError("invalid_input", "wait.signal: a value that it refers to is null.")
        if scrub(name, state.known_secrets) != name:
            raise TaskyardError("invalid_input", "wait.signal: the name holds a secret, which would be recorded.")
        question = Filler(state.shown_outputs, reaction.limits.max_value_bytes, MASK).fill(wait.question)
        if wait.question:
            self._read(reaction, "wait.question", wait.question, str)  # With masks, a missing field would pass.
            question = scrub(question if isinstance(question, str) else encode(question).decode(), state.known_secrets)
            if not 0 < len(question) <= _QUESTION_CHARS:
                message = f"wait.question: it has {len(question):,} characters, and may have 1 to {_QUESTION_CHARS:,}."
                raise TaskyardError("invalid_input", message)
        return facts.WaitBegan(
            step=self.step.id,
            expires_at=self._read(reaction, "wait.timeout", timeout, lambda when: timing.end_time(when, reaction.now)),
            signal=name,
            question=question,
            schema=wait.schema,
        )

    def _read(self, reaction: Reaction, field: str, written: Any, read: Callable[[Any], T]) -> T:
        try:
            return read(Filler(reaction.state.outputs, reaction.limits.max_value_bytes).fill(written))
        except ValueError as error:
            raise TaskyardError("invalid_input", f"{field}: {error}") from None


def _is_next_wait(step: StepState) -> bool:
    is_sure_to_begin = step.phase is Phase.READY and not (step.dropped or step.fault)
    return step.workflow is not None and step.exact.wait is not None and is_sure_to_begin
