"""What both kinds of intake do with a task: take it over, run it, close it once it has finished, or reject it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Sequence

from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.parsing import named_labels
from taskyard.contract.result import rejected
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import Entry, State, begin
from taskyard.journal.store import Journal, NewerReleaseError, StaleJournalError
from taskyard.telemetry import tracing
from taskyard_planner.adapters.clock import now, skips
from taskyard_planner.adapters.ports import Delivery
from taskyard_planner.adapters.telemetry import live_spans, metrics, spans
from taskyard_planner.engine import inputs, rules
from taskyard_planner.runtime import subtasks
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.runtime.intake.fairness import Ticket
from taskyard_planner.runtime.runner import SupersededError, TaskRunner

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def handling(delivery: Delivery) -> AsyncIterator[None]:
    """Leave a message in its queue if it turns out to be for another planner."""
    try:
        yield
    except SupersededError:
        log.info("Another planner has taken over message %s.", delivery.id)
    except NewerReleaseError as error:
        log.warning("Message %s waits for a newer planner. %s", delivery.id, error.message)
    except asyncio.CancelledError:
        await delivery.nak()  # This planner is stopping, and the next need not wait out the lease.
        raise


async def new_state(context: PlannerContext, arrival: Arrival, task: Task, retried: facts.Start | None) -> State:
    """The state of a task that this planner is about to start. Nothing is stored yet."""
    start = arrival.start(task, _new_holder(context), context.settings, retried, await context.catalog.index())
    return begin(arrival.caller, arrival.task_id(task), now(), start, skips())


async def take_over(context: PlannerContext, delivery: Delivery, journal: Journal, state: State) -> State:
    """Store that this planner holds the task, which fences out the planner that held it before."""
    took_over, before = inputs.TookOver(delivery.id, _new_holder(context)), state.holder
    while entries := rules.react(state, took_over, now(), context.limits).entries:
        try:
            await append(context, journal, state, entries)
        except StaleJournalError:
            await journal.read()
            state = journal.state() or state
            if state.holder != before:
                raise SupersededError from None
        else:
            spans.record_takeover(context.node, state, entries[0].at, before)
            await context.journals.nudge(journal)
            break
    return state


async def unpark(
    context: PlannerContext, delivery: Delivery, journal: Journal, state: State, entries: list[Entry]
) -> None:
    """Take over a parked task, in one append with the facts that end its wait. `state` has those folded in."""
    takeover = Entry(entries[0].at, facts.Takeover(driver=delivery.id, holder=_new_holder(context)))
    state.apply(*takeover)  # It only names the holder, so the state is the same as if it had come first.
    await append(context, journal, state, [takeover, *entries])


async def run(
    context: PlannerContext,
    delivery: Delivery,
    journal: Journal,
    state: State,
    first_inputs: Sequence[inputs.Input] = (),
    ticket: Ticket | None = None,
    task: Task | None = None,
    inherited: inputs.Inheritance | None = None,
) -> None:
    """Run a task that this planner holds until it finishes or parks, and then acknowledge its message."""
    is_ask = state.start.is_ask or delivery.header(subjects.ASK_ID) is not None
    is_unanswered_ask = is_ask and not state.has_parked_for_person

    async def on_stored(state: State) -> None:
        nonlocal is_unanswered_ask
        if ticket:
            ticket.release()
        # An ask is answered as soon as its task waits for a person, and again when it ends.
        if is_unanswered_ask and state.is_waiting and state.finish is None:
            is_unanswered_ask = False
            await send_result(context, state, state.start.reply_to, state.start.correlation_id)

    runner = TaskRunner(context, journal, state, task=task, inherited=inherited, on_stored=on_stored)
    for given in first_inputs:
        runner.post(given)
    if (parent := state.start.parent) and await subtasks.has_finished(context, state.caller, parent.task_id):
        runner.post(inputs.Cancelled("its parent"))
    if journal.entries:
        await on_stored(state)
    async with live_spans.sending(context.node, journal, lambda: runner.state):
        spans.record_park(context.node, await runner.run())
    await close(context, journal, runner.state)
    context.recent.keep(journal)
    await delivery.ack()


async def append(context: PlannerContext, journal: Journal, state: State, entries: list[Entry]) -> None:
    await journal.append(state.start, entries)
    journal.agree(state)
    spans.record(context.node, state, entries)
    metrics.record(context.node, state, entries)


async def close(context: PlannerContext, journal: Journal, state: State) -> None:
    """If the task has finished, send its Result and clean up after it. It is harmless to do this twice."""
    if finish := state.finish:
        if finish.error:
            log.info("Task %r of %s ended %s: %s", state.task_id, state.caller, finish.status, finish.error.code)
        if failed := [step.undoes for step in state.tool_steps.values() if step.undoes and step.error]:
            log.warning("Task %r of %s could not undo: %s", state.task_id, state.caller, ", ".join(failed[:10]))
        await cancel_unfinished_work(context, state)
        await context.threads.remember(state)
        await send_result(context, state, state.start.reply_to, state.start.correlation_id)
        if state.last_park:
            await context.queues.withdraw_timer(state.caller, state.task_id, state.last_park)
        if journal.used_blobs:
            await context.blobs.erase_copies(state)


async def cancel_unfinished_work(context: PlannerContext, state: State) -> None:
    """Stop the attempts and the sub-tasks that were under way when a task ended, and tell its parent."""
    abandoned = [(step, step.tool) for step in state.tool_steps.values() if step.abandoned and step.tool]
    for run, is_undo in ((state.start.run, False), (state.run, True)):
        if agents := {tool.agent for step, tool in abandoned if step.is_part_of_undo is is_undo}:
            await context.agents.cancel_run(run, sorted(agents))
    await subtasks.cancel_all(context, state)
    await subtasks.wake_parent(context, state)


async def reject(
    context: PlannerContext, arrival: Arrival, task_id: str, error: Error, *, id_is_taken: bool = False
) -> None:
    """Refuse a task that has no journal. A submitted task's rejection is kept under its id, unless that is taken."""
    parent = arrival.caller_context().trace
    trace = arrival.trace(parent)
    result = rejected(task_id, error, trace.trace_id)
    result.demo = context.settings.demo
    # A sub-task's labels may hold a secret, and its rejection is erased with its parent.
    result.labels = {} if arrival.subtask else named_labels(arrival.body)
    correlation_id = arrival.correlation_id(task_id)
    attributes = tracing.task_attributes(arrival.caller, task_id, correlation_id)
    spans.record_rejection(attributes, trace, parent, arrival.delivery.stored_at, error)
    if not arrival.is_ask and not id_is_taken and subjects.is_caller(arrival.caller):
        await context.callers.keep_rejection(arrival.caller, result)
    metrics.record_rejection(context.node)
    await context.callers.reply(arrival.caller, arrival.reply_to, correlation_id, result)
    await arrival.delivery.ack()


async def send_result(context: PlannerContext, state: State, inbox: str | None, correlation_id: str) -> None:
    if inbox:
        await context.callers.reply(state.caller, inbox, correlation_id, result_of(state, secrets=True), state)


def _new_holder(context: PlannerContext) -> str:
    return f"{context.node.replica}/{os.urandom(4).hex()}"
