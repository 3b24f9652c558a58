"""Handles a task's message: starts the task, takes it over from a planner that died, or answers a duplicate."""

import asyncio
import contextlib
from functools import partial

from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.store import Journal, NewerReleaseError, StaleJournalError
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.ports import Delivery
from taskyard_planner.adapters.telemetry import live_spans, spans
from taskyard_planner.adapters.wakes import NewSubTask
from taskyard_planner.engine import inputs, rules
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake import lifecycle
from taskyard_planner.runtime.intake.arrival import Arrival, if_erased, is_same_task
from taskyard_planner.runtime.intake.fairness import Admission, Ticket
from taskyard_planner.runtime.intake.poison import PoisonGuard
from taskyard_planner.runtime.intake.task_retries import inherit
from taskyard_planner.runtime.runner import SupersededError
from taskyard_planner.runtime.watching import wait_until

_PARKED_SECONDS = 60
"""How long a copy of a task takes up a planner's memory, if the task itself only sleeps or waits."""


class TaskIntake:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._admission = Admission()
        self._poison_guard = PoisonGuard(context)

    async def handle(self, delivery: Delivery, caller: str, subtask: NewSubTask | None = None) -> None:
        arrival = Arrival(delivery, caller, subtask)
        async with lifecycle.handling(delivery):
            await self._poison_guard.run(arrival, partial(self._accept, arrival), partial(self._give_up, arrival))

    async def _accept(self, arrival: Arrival) -> None:
        context = self._context
        try:
            task = arrival.parse(context.settings)
        except TaskyardError as error:
            return await self._refuse(arrival, error.error)
        journal = context.journals.open(arrival.caller, arrival.task_id(task))
        # Most tasks are new, so the first append finds out. Reading first would cost every task a round trip.
        may_have_started = arrival.delivery.count > 1 or task.retry_of or context.journals.is_held(journal)
        ticket = self._admission.join(arrival.caller, task.priority or 0)
        try:
            if arrival.subtask:
                ticket.admit()
            with context.journals.on_nudge(journal, ticket.admit):
                await ticket.wait()
            if may_have_started:
                await journal.read()
            if not journal.entries and await self._start(arrival, task, journal, ticket):
                return None
            state = journal.state()
            assert state is not None
            if state.message_id == arrival.delivery.id:
                return await self._resume(arrival, task, journal, state, ticket)
            ticket.release()
            return await self._answer_duplicate(arrival, task, journal, state)
        finally:
            ticket.release()

    async def _refuse(self, arrival: Arrival, error: Error) -> None:
        """Reject a body that this planner cannot take, unless another planner has started it from this message.

        That one may be of a newer release, or have higher limits. Without its message, nothing would run the task.
        """
        context, delivery, task_id = self._context, arrival.delivery, arrival.task_id(None)
        if delivery.count > 1 and subjects.is_caller(arrival.caller):
            await (journal := context.journals.open(arrival.caller, task_id)).read()
            if (state := journal.state()) and state.message_id == delivery.id:
                state = await lifecycle.take_over(context, delivery, journal, state)
                first_inputs = [] if state.plan else [inputs.Aborted(error)]
                return await lifecycle.run(context, delivery, journal, state, first_inputs)
        return await lifecycle.reject(context, arrival, task_id, error)

    async def _start(self, arrival: Arrival, task: Task, journal: Journal, ticket: Ticket) -> bool:
        """Run a new task, or reject it. False if another message turns out to have started it."""
        context = self._context
        try:
            to_run, inherited, retried = await inherit(context, arrival, task)
        except NewerReleaseError:
            raise
        except TaskyardError as error:
            # Another copy may have started meanwhile, and it may be that copy's own work that is in the way.
            await journal.read()
            if (started := journal.state()) is None:
                await lifecycle.reject(context, arrival, journal.task_id, error.error)
                return True
            if started.start.driver == arrival.delivery.id:
                raise SupersededError from None
            return False
        state = await lifecycle.new_state(context, arrival, task, retried)
        # A submitted task has been acknowledged, so it waits for room. An ask has been promised nothing yet.
        journal.refusable = arrival.is_ask
        try:
            await lifecycle.run(context, arrival.delivery, journal, state, (), ticket, to_run, inherited)
        except TaskyardError as error:
            if error.code != "overloaded":
                raise
            if await journal.read():
                return False
            await context.blobs.erase_run(state.start.run)
            await lifecycle.reject(context, arrival, journal.task_id, error.error)
        except SupersededError:
            first = journal.entries[0].fact if journal.entries else None
            if not isinstance(first, facts.Start) or first.run == state.start.run:
                raise
            # The router and the scoper were asked under this copy's span, so it must exist.
            spans.record_duplicate(context.node, state)
            await context.blobs.erase_run(state.start.run)
            return False
        return True

    async def _resume(self, arrival: Arrival, task: Task, journal: Journal, state: State, ticket: Ticket) -> None:
        """Go on with a task whose message has come again, because the planner that held it stopped."""
        context, inherited, first_inputs = self._context, None, []
        if state.plan is None and state.finish is None:
            try:
                task, inherited, _ = await inherit(context, arrival, task)
            except NewerReleaseError:
                raise
            except TaskyardError as error:
                first_inputs = [inputs.Aborted(error.error)]
        state = await lifecycle.take_over(context, arrival.delivery, journal, state)
        ticket.release()
        await lifecycle.run(context, arrival.delivery, journal, state, first_inputs, ticket, task, inherited)

    async def _answer_duplicate(self, arrival: Arrival, task: Task, journal: Journal, state: State) -> None:
        """Pass on the Result of a task that another message keeps alive, or that is parked or has finished."""
        context = self._context
        if erased := if_erased(state):
            return await lifecycle.reject(context, arrival, state.task_id, erased, id_is_taken=True)
        if not is_same_task(task, state.start):
            conflict = Error("conflict", f"The id {state.task_id!r} belongs to a task with another body. Use a new id.")
            return await lifecycle.reject(context, arrival, state.task_id, conflict, id_is_taken=True)
        if arrival.reply_to:
            if state.finish is None:
                state = await self._until_answerable(arrival, journal)
            await lifecycle.send_result(context, state, arrival.reply_to, arrival.correlation_id(state.task_id))
        return await arrival.delivery.ack()

    async def _until_answerable(self, arrival: Arrival, journal: Journal) -> State:
        """Wait for the task to end, or for an ask, to need a person. A task that stays parked is not waited for."""
        context = self._context
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PARKED_SECONDS):
                    return await wait_until(context, journal, lambda state: arrival.is_ask and state.is_waiting)
            if (state := journal.latest()) and state.holder is None and any(not each.queue for each in state.pauses):
                return state

    async def _give_up(self, arrival: Arrival, error: Error) -> None:
        """End a task that crashes planners, without parsing it or deciding anything more for it."""
        context = self._context
        journal = context.journals.open(arrival.caller, arrival.task_id(None))
        await context.queues.dead_letter(error.message, arrival.caller, journal.task_id)
        while True:
            await journal.read()
            if (state := journal.state()) is None or state.message_id != arrival.delivery.id:
                return await lifecycle.reject(context, arrival, journal.task_id, error)
            entries = rules.react(state, inputs.Aborted(error, at_once=True), now(), context.limits).entries
            with contextlib.suppress(StaleJournalError):
                await lifecycle.append(context, journal, state, entries)
                await live_spans.send_owed(context.node, journal, state)
                await lifecycle.close(context, journal, state)
                return await arrival.delivery.ack()
