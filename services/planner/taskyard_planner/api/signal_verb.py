"""The control verb `signal`. It tells a sender nothing of the task but what became of the signal.

That includes why its data does not fit the schema of the wait.
"""

import asyncio
import uuid
from functools import partial
from typing import Any

import msgspec

from taskyard.contract.caller_tools import read_result
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.workflows import ANSWER_SIGNAL
from taskyard.contract.references import nested_deeper
from taskyard.contract.result import Result, SignalReceipt
from taskyard.contract.steps import timing
from taskyard.contract.task import Id
from taskyard.journal.state import State
from taskyard.journal.step_state import PauseStep
from taskyard.journal.store import Journal
from taskyard_planner import signal_data
from taskyard_planner.adapters import wakes
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.api.task_verbs import AboutTask, find_task
from taskyard_planner.engine.inputs import Signalled
from taskyard_planner.engine.steps import signals
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.watching import wait_until

verbs = Verbs()

MAX_DATA_BYTES = 256 * 1024
MAX_UNREAD = 1000
_START_SECONDS = 10


class SendSignal(AboutTask, kw_only=True):
    name: str
    data: Any = None
    signal_id: Id | None = None
    """The same name and id again, from the same sender, does nothing."""
    step: Id | None = None
    """The one step that may take it."""


@verbs.add("signal")
async def signal(request: Request[SendSignal]) -> SignalReceipt:
    context, asked = request.context, request.body
    _check_form(asked, context.settings.max_json_depth)
    # No scope lets another caller say what a caller's own tool gave.
    scope = None if asked.name == timing.RESULT_SIGNAL else f"signal:{asked.name}"
    owner = await request.owner(asked.owner, scope=scope)
    journal = await context.recent.view(owner, asked.task_id)
    signal_id = asked.signal_id or uuid.uuid4().hex
    # Senders choose their ids apart, so one's id must not pass for a repeat of another's.
    own_id = signal_id if request.caller == owner else f"{request.caller} {signal_id}"
    given = Signalled(asked.name, own_id, request.caller, asked.data, asked.step)
    state = await _planned(context, journal)
    if not _is_stored(state, given):
        _check_wanted(state, given)
        await context.queues.send_wake(owner, wakes.Signal(task_id=asked.task_id, **msgspec.structs.asdict(given)))
    await _see_through(context, journal, given)
    return SignalReceipt(task_id=asked.task_id, name=given.name, signal_id=signal_id)


def _check_form(asked: SendSignal, max_depth: int) -> None:
    try:
        timing.signal_name(asked.name)
    except ValueError as error:
        raise TaskyardError("invalid_input", f"name: {error}") from None
    if nested_deeper(asked.data, max_depth):
        raise TaskyardError("too_large", f"data: it is nested more than {max_depth} deep (TASKYARD_MAX_JSON_DEPTH).")
    if (size := len(encode(asked.data))) > MAX_DATA_BYTES:
        raise TaskyardError("too_large", f"data: it has {size:,} bytes, and the limit is {MAX_DATA_BYTES:,}.")
    if asked.name == timing.RESULT_SIGNAL:
        read_result(asked.data)


async def _planned(context: PlannerContext, journal: Journal) -> State:
    """The task once it has a plan, whose waits say what a signal must hold. One that is queued starts out of turn."""
    try:
        async with asyncio.timeout(_START_SECONDS):
            while isinstance(found := (await find_task(context, journal))[0], Result):
                if found.finished:
                    raise TaskyardError("conflict", f"Task {journal.task_id!r} was rejected, and takes no signal.")
            return found if found.plan else await wait_until(context, journal, lambda state: state.plan)
    except TimeoutError:
        message = f"Task {journal.task_id!r} has not started yet, so the signal was not stored. Send it again."
        raise TaskyardError("unavailable", message) from None


def _check_wanted(state: State, given: Signalled) -> None:
    if late := signals.too_late(state, given):
        raise TaskyardError(late.code, late.message)
    if given.name == timing.RESULT_SIGNAL:
        return
    waiting, step = list(signals.open_waits(state, given.name, given.to_step)), state.steps.get(given.to_step or "")
    if given.to_step and not (waiting or (step and step.shown.wait and not step.outcome)):
        raise TaskyardError("not_found", f"The task has no step {given.to_step!r} that waits for a signal.")
    if not waiting and given.name.startswith(ANSWER_SIGNAL) and not signals.is_planned_for(state, given.name):
        raise TaskyardError("conflict", f"No question waits for the signal {given.name!r}.")
    if len(waiting) > 1 and any(pause.question for pause in waiting):
        advice = "Say which: send it to that question's task_id, with its step."
        raise TaskyardError("conflict", f"{len(waiting)} questions wait for the signal {given.name!r}. {advice}")
    later = [] if waiting else signals.later_waits(state, given.name)
    # A second answer would change nothing, or decide a later question that nobody has seen.
    if not waiting and not given.to_step and signals.was_answered(state, given.name):
        own = [step.pause for step in state.work if isinstance(step, PauseStep) and step.pause]
        if any([wait.question for wait in later] or [pause.question for pause in own if pause.signal == given.name]):
            raise TaskyardError("conflict", f"The question for {given.name!r} has been answered, and no other is open.")
    misfits = [signal_data.misfit(given.data, wait.schema) for wait in waiting or later]
    if misfits and all(misfits):
        raise TaskyardError("invalid_input", f"The signal does not fit the schema of its wait. {misfits[0]}")
    if not waiting and len(state.mailbox.unread) >= MAX_UNREAD:
        raise TaskyardError("overloaded", f"The task has {MAX_UNREAD:,} signals that no step has taken yet.")


async def _see_through(context: PlannerContext, journal: Journal, given: Signalled) -> None:
    """Wait until the signal is stored, and any sub-task that it went on to has taken it or let it come back.

    It raises if no step can take the signal any more.
    """
    state = await wait_until(context, journal, lambda state: _is_stored(state, given) or signals.too_late(state, given))
    if not _is_stored(state, given) and (late := signals.too_late(state, given)):
        raise TaskyardError(late.code, late.message)
    while wait := _passed_to(state, given):
        if await _is_taken_below(context, state, wait, given):
            return
        state = await wait_until(context, journal, partial(_has_seen_end, wait))
        if _passed_to(state, given) == wait:  # The sub-task was given up, so nothing comes back from it.
            raise _missed(given)
    key = given.name, given.signal_id
    if key in state.mailbox.returned and key in state.mailbox.unread and signals.too_late(state, given):
        raise _missed(given)


def _passed_to(state: State, given: Signalled) -> tuple[str, str] | None:
    """The sub-task and the step that a signal has gone on to."""
    passed = state.mailbox.passed.items()
    return next((to for to, each in passed if (each.name, each.signal_id) == (given.name, given.signal_id)), None)


async def _is_taken_below(context: PlannerContext, state: State, wait: tuple[str, str], given: Signalled) -> bool:
    task_id, step = wait
    below = await wait_until(context, context.journals.open(state.caller, task_id), lambda it: it.steps[step].outcome)
    return isinstance(taker := below.steps[step], PauseStep) and taker.signal_id == given.signal_id


def _has_seen_end(wait: tuple[str, str], state: State) -> bool:
    return all((pause.task_id, pause.step) != wait for pause in state.pauses)


def _missed(given: Signalled) -> TaskyardError:
    return TaskyardError("conflict", f"The wait for {given.name!r} ended before the signal came.")


def _is_stored(state: State, given: Signalled) -> bool:
    return (given.name, given.signal_id) in state.mailbox.seen
