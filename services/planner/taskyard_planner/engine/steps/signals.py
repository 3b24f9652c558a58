"""Which signals a task accepts, and which step takes each.

A signal is a fact, so the journal's order decides between it and a timeout. A parent passes one on to the sub-task that
waits for it.
"""

from collections.abc import Iterator

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages.workflows import ANSWER_SIGNAL
from taskyard.contract.references import lookup, paths_in
from taskyard.contract.result import Pause
from taskyard.contract.steps.needs import steps_in
from taskyard.contract.steps.timing import RESULT_SIGNAL
from taskyard.contract.task import SignalWait, Task
from taskyard.journal import facts
from taskyard.journal.mailbox import real_data
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, ToolStep
from taskyard.telemetry.masking import conceal, secrets_at, secrets_in
from taskyard_planner import signal_data
from taskyard_planner.engine.commands import PassSignal
from taskyard_planner.engine.inputs import Signalled
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import caller_tool

_ANY_SIGNAL = SignalWait("${}")
"""Stands for the waits that a workflow has yet to ask for."""


def receive(reaction: Reaction, given: Signalled) -> None:
    """Store a signal, unless it is a repeat or has come too late."""
    state = reaction.state
    if (given.name, given.signal_id) in state.mailbox.seen or too_late(state, given):
        return
    known = sorted(set(_secrets_of(state, given)))
    shown = conceal(given.data, (), {*known, *state.known_secrets} if known else state.known_secrets)
    signal = facts.Signal(name=given.name, signal_id=given.signal_id, by=given.by, data=shown, to_step=given.to_step)
    if _is_early_for_workflow(state, given):
        signal.data, signal.withheld = None, True
    signal.secrets = None if signal.data == given.data else {"data": given.data, "known": known}
    reaction.record(signal)
    deliver(reaction)


def too_late(state: State, given: Signalled | facts.Signal) -> Error | None:
    """Why no step can take a signal any more. This never stops holding, so a signal and a timeout never both win."""
    if given.name == RESULT_SIGNAL:  # The caller may run an undo, so a task that has stopped still takes these.
        return caller_tool.not_awaited(state, given)
    if state.finish or state.stop:
        how = "has ended" if state.finish else "has stopped"
        return Error("conflict", f"Task {state.task_id!r} {how}, so the signal was not stored.")
    if (question := question_of(state, given.name)) and question.outcome:
        return Error("conflict", f"The question of step {question.id!r} is over, so the signal was not stored.")
    steps = [state.steps.get(given.to_step)] if given.to_step else state.work
    waits = [step for step in steps if isinstance(step, PauseStep) and step.pause and step.pause.signal == given.name]
    if given.to_step and waits and waits[0].outcome:
        return Error("conflict", f"The wait of step {given.to_step!r} is over, so the signal was not stored.")
    has_timed_out = (waits and waits[-1].timed_out) or given.name in state.mailbox.timed_out_below
    if has_timed_out and not later_waits(state, given.name):
        return Error("conflict", f"The wait for {given.name!r} has timed out, so the signal was not stored.")
    return None


def question_of(state: State, name: str) -> StepState | None:
    """The workflow's question that a signal of this name answers."""
    step = state.steps.get(name.removeprefix(ANSWER_SIGNAL)) if name.startswith(ANSWER_SIGNAL) else None
    return step if step and step.workflow else None


def deliver(reaction: Reaction) -> None:
    """Give each unread signal, oldest first, to the first step that waits for it, here or in a sub-task."""
    state = reaction.state
    for signal in list(state.mailbox.unread.values()) if state.waits else ():
        takers = open_waits(state, signal.name, signal.to_step)
        pause = next((each for each in takers if not signal_data.misfit(real_data(signal), each.schema)), None)
        # The sender of a signal that came back too late has been told so.
        if pause is None or ((signal.name, signal.signal_id) in state.mailbox.returned and too_late(state, signal)):
            continue
        if pause.tool:
            caller_tool.take_result(reaction, state.tool_steps[pause.step], signal)
        elif pause.task_id == state.task_id:
            reaction.record(_taken(state, pause, signal))
        else:
            to = {"to_task": pause.task_id, "to_step": pause.step}
            reaction.record(facts.SignalPassed(name=signal.name, signal_id=signal.signal_id, **to))
            reaction.commands.append(PassSignal(signal, **to))


def resume(reaction: Reaction) -> None:
    """Send again the signals that a sub-task has not been seen to take, and deliver any that a crash left unread."""
    state = reaction.state
    for pause in state.pauses if state.mailbox.passed else ():
        if signal := state.mailbox.passed.get((pause.task_id, pause.step)):
            reaction.commands.append(PassSignal(signal, pause.task_id, pause.step))
    deliver(reaction)


def open_waits(state: State, name: str, to_step: str | None) -> Iterator[Pause]:
    """The waits that a signal of this name could end now, in the order in which they began."""
    for pause in state.pauses:
        # A step of the task's own comes before a sub-task's of the same id.
        is_meant = to_step is None or (
            pause.step == to_step and (pause.task_id == state.task_id or to_step not in state.steps)
        )
        if pause.signal != name or (pause.task_id == state.task_id and state.steps[pause.step].dropped):
            continue
        if is_meant and (pause.task_id, pause.step) not in state.mailbox.passed:
            yield pause


def was_answered(state: State, name: str) -> bool:
    """Whether a wait has taken a signal of this name, here or in a sub-task."""
    return any(key[0] == name and key not in state.mailbox.unread for key in state.mailbox.seen)


def later_waits(state: State, name: str) -> list[SignalWait]:
    """The waits in the steps that have not ended, at any depth, that are or may come to be for this name."""
    waits = []
    holder, timed_out = state.mailbox.timed_out_below.get(name, (None, None))
    for step in state.work:
        if step.outcome is None:
            steps = msgspec.convert(step.written, Task).steps if step.shown.task else None
            inner = [each for each, _ in steps_in(steps)]
            over = [each for each in inner if each.id == timed_out]
            if step.id == holder and len(over) == 1 and all(each.for_each is None for each in inner):
                inner.remove(over[0])
            waits += [step.exact.wait, *(each.wait for each in inner)]
            route = step.route if isinstance(step, ToolStep | EachStep) else None
            if route and any(tool.workflow for tool in route.tools):
                waits.append(_ANY_SIGNAL)
    waits += [step.exact.wait for step in state.active.values() if step.workflow and not step.outcome]
    return [wait for wait in waits if wait and (wait.signal == name or "${" in wait.signal)]


def is_planned_for(state: State, name: str) -> bool:
    """Whether the plan has a wait that may take this signal, apart from what workflows have yet to ask for."""
    return any(wait is not _ANY_SIGNAL for wait in later_waits(state, name))


def _is_early_for_workflow(state: State, given: Signalled) -> bool:
    """Whether a workflow may yet wait for a signal that no wait is open for."""
    if given.data is None or given.name == RESULT_SIGNAL or any(open_waits(state, given.name, given.to_step)):
        return False
    return any(wait is _ANY_SIGNAL for wait in later_waits(state, given.name))


def _taken(state: State, pause: Pause, signal: facts.Signal) -> facts.WaitEnded:
    """The end of a wait by a signal. If that withheld its data, this shows it, less what the wait marks as secret."""
    ended = facts.WaitEnded(step=pause.step, signal_id=signal.signal_id)
    if signal.withheld:
        data = real_data(signal)
        known = sorted(set(secrets_in({"data": data}, set(signal_data.write_only(pause.schema or {}, "data")))))
        ended.data, ended.secrets = conceal(data, (), {*known, *state.known_secrets}), known or None
    return ended


def _secrets_of(state: State, given: Signalled) -> Iterator[str]:
    """The secrets in a signal: what a schema marks `writeOnly`, and what the plan puts in a secret input."""
    for wait in later_waits(state, given.name):
        yield from secrets_in({"data": given.data}, set(signal_data.write_only(wait.schema or {}, "data")))
    takers = {step.id for step in state.work if step.exact.wait and step.outcome is None}
    output = {"data": given.data}
    for step in state.work if takers else ():
        route = step.route if isinstance(step, ToolStep | EachStep) else None
        for tools, written in (
            (route, step.written),
            (step.undo_route, step.exact.undo.input if step.exact.undo else {}),
        ):
            fields = {field for tool in (tools.tools if tools else ()) for field in tool.secret}
            for source, *path in paths_in(list(secrets_in(written, fields))):
                if source in takers:
                    yield from secrets_at([lookup(output, ".".join(path or ["data"]))], [[0]])
