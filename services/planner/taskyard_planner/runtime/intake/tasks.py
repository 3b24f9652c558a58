"""What a planner does with each message that it pulls: start a task, take one over, or only wait for it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from functools import partial

import msgspec

from taskyard.bus import blobs, dead_letters, jetstream
from taskyard.bus.queue import Delivery
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.result import rejected
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import Entry, State, begin
from taskyard.journal.store import Journal
from taskyard.telemetry import tracing
from taskyard_planner.adapters import replies, thread_store, wakes
from taskyard_planner.adapters.telemetry import metrics, spans
from taskyard_planner.engine import inputs, rules
from taskyard_planner.runtime import attempts, subtasks
from taskyard_planner.runtime.context import PlannerContext, now
from taskyard_planner.runtime.fairness import Ticket
from taskyard_planner.runtime.intake.arrival import Arrival, is_same_task
from taskyard_planner.runtime.intake.poison import PoisonGuard
from taskyard_planner.runtime.intake.task_retries import inherit
from taskyard_planner.runtime.runner import SupersededError, TaskRunner
from taskyard_planner.runtime.watching import wait_until

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._bus = context.bus
        self._probation = PoisonGuard(context)

    async def task(self, delivery: Delivery) -> None:
        async with _handing_back(delivery):
            await self._receive(Arrival(delivery, delivery.message.subject.rpartition(".")[2]))

    async def wake(self, delivery: Delivery) -> None:
        caller = delivery.message.subject.rpartition(".")[2]
        try:
            wake = wakes.decode(delivery.body)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            await dead_letters.keep(self._bus, "planner", f"The planner cannot read a wake: {error}.", caller, "")
            await delivery.ack()
            return
        async with _handing_back(delivery):
            match wake:
                case wakes.NewSubTask():
                    await self._receive(Arrival(delivery, caller, wake))
                case wakes.Timer() if wake.at > now():
                    await delivery.nak(wake.at - now() + 0.01)
                case wakes.Timer():
                    await self._interject(delivery, caller, wake.task_id, inputs.Tick())
                case wakes.Cancel():
                    await self._interject(delivery, caller, wake.task_id, inputs.Cancelled(wake.by))
                case wakes.ApprovalDecision():
                    decided = inputs.OperatorDecided(wake.step, wake.turn, wake.approved, wake.by, wake.reason)
                    await self._interject(delivery, caller, wake.task_id, decided)

    async def _receive(self, arrival: Arrival) -> None:
        await self._probation.run(arrival.delivery, partial(self._arrive, arrival), partial(self._give_up, arrival))

    async def _give_up(self, arrival: Arrival, error: Error) -> None:
        """End a task that crashes planners, without parsing it or deciding anything more for it."""
        journal = Journal(self._bus, arrival.caller, arrival.task_id(None))
        await dead_letters.keep(self._bus, "planner", error.message, arrival.caller, journal.task_id)
        while True:
            await journal.read()
            if (state := journal.state()) is None or state.driver != arrival.delivery.id:
                return await self._reject(arrival, journal.task_id, error)
            entries = rules.react(state, inputs.Aborted(error), now(), self._context.limits).entries
            with contextlib.suppress(jetstream.ConflictError):
                await self._append(journal, state, entries)
                await self._close(state, journal)
                return await arrival.delivery.ack()

    async def _arrive(self, arrival: Arrival) -> None:
        context = self._context
        try:
            task = arrival.parse(context.settings)
        except TaskyardError as error:
            return await self._reject(arrival, arrival.task_id(None), error.error)
        journal = Journal(self._bus, arrival.caller, arrival.task_id(task))
        # Most tasks are new, so the first append finds out. Reading first would cost every task a round trip.
        doubtful = arrival.delivery.count > 1 or task.retry_of or context.holds(journal.subject)
        ticket = context.admission.join(arrival.caller)
        try:
            if arrival.subtask:
                ticket.call()
            with context.watching(journal.subject, ticket.call):
                await ticket.wait()
            if doubtful:
                await journal.read()
            if not journal.entries and await self._start(arrival, task, journal, ticket):
                return None
            return await self._meet(arrival, task, journal, ticket)
        finally:
            ticket.give_back()

    async def _start(self, arrival: Arrival, task: Task, journal: Journal, ticket: Ticket) -> bool:
        """False if another message turns out to have started the task."""
        try:
            to_run, inherited, retried = await inherit(self._context, arrival, task)
        except TaskyardError as error:
            # Another copy may have started meanwhile, and it may be that copy's own work that is in the way.
            await journal.read()
            if (started := journal.state()) is None:
                await self._reject(arrival, journal.task_id, error.error)
                return True
            if started.start.driver == arrival.delivery.id:
                raise SupersededError from None
            return False
        start = arrival.start(
            task, self._new_holder(), self._context.settings.demo, retried, await self._context.tool_index()
        )
        state = begin(arrival.caller, journal.task_id, now(), start)
        # A submitted task has been acknowledged, so it waits for room. An ask has been promised nothing yet.
        journal.refusable = arrival.is_ask
        try:
            await self._drive(arrival.delivery, journal, state, start.holder, [], ticket, to_run, inherited)
        except jetstream.NoRoomError as error:
            if await journal.read():
                return False
            await blobs.erase(self._bus, "*", start.run)
            await self._reject(arrival, journal.task_id, error.error)
        except SupersededError:
            first = journal.entries[0].fact if journal.entries else None
            if not isinstance(first, facts.Start) or first.run == start.run:
                raise
            # The router and the scoper were asked under this copy's span, so it must exist.
            spans.record_task(self._context, state, now(), "duplicate")
            await blobs.erase(self._bus, "*", start.run)
            return False
        return True

    async def _meet(self, arrival: Arrival, task: Task, journal: Journal, ticket: Ticket) -> None:
        """The task has a journal. Take it over if this message drives it, and else only pass on its Result."""
        state = journal.state()
        assert state is not None
        if state.driver == arrival.delivery.id:
            to_run, inherited, first_inputs = task, None, []
            if state.plan is None and state.finish is None:
                try:
                    to_run, inherited, _ = await inherit(self._context, arrival, task)
                except TaskyardError as error:
                    first_inputs = [inputs.Aborted(error.error)]
            return await self._take_over(arrival.delivery, journal, state, first_inputs, ticket, to_run, inherited)
        ticket.give_back()
        if not is_same_task(task, state.start):
            message = f"The id {state.task_id!r} belongs to a task with another body. Use a new id."
            return await self._reject(arrival, state.task_id, Error("conflict", message), id_is_taken=True)
        if arrival.reply_to:
            if state.finish is None:
                state = await wait_until(self._context, journal, lambda state: arrival.is_ask and state.is_waiting)
            await self._send_result(state, arrival.reply_to, arrival.correlation_id(state.task_id))
        return await arrival.delivery.ack()

    async def _interject(self, delivery: Delivery, caller: str, task_id: str, given: inputs.Input) -> None:
        """Append what follows from a wake. Then drive the task if nobody does, or tell its holder."""
        journal = Journal(self._bus, caller, task_id)
        while True:
            await journal.read()
            state = journal.state()
            if state is None:
                if await self._before_start(delivery, journal, given):
                    return None
                continue
            if state.driver == delivery.id:
                return await self._take_over(delivery, journal, state, [given])
            parked = state.driver is None
            entries = rules.react(state, given, now(), self._context.limits).entries
            with contextlib.suppress(jetstream.ConflictError, SupersededError):
                if entries and parked:
                    return await self._take_over(delivery, journal, journal.state() or state, [given])
                if entries:
                    await self._append(journal, state, entries)
                await self._context.nudge(journal.subject)
                if state.finish:
                    await self._stop_the_rest(state)  # Its holder does this too, but may be dead.
                return await delivery.ack()
            if (after := journal.state()) and after.driver == delivery.id:
                raise SupersededError

    async def _before_start(self, delivery: Delivery, journal: Journal, given: inputs.Input) -> bool:
        """Deal with a wake for a task that has no journal. False if it turns out to have one.

        The task may be queued still, or with a planner that died before it wrote. A cancel is kept for as long.
        """
        queues, caller, task_id = self._context.queues, journal.caller, journal.task_id
        await self._context.nudge(journal.subject)
        keep = now() - delivery.stored_at < self._context.settings.lease_seconds * 3
        if isinstance(given, inputs.Cancelled):
            try:
                # The task may start during a long search, so that is done in turns with a look at the journal.
                async with asyncio.timeout(0.1 * delivery.count):
                    queued = await queues.find_task(caller, task_id)
                    keep = keep or bool(queued) or await queues.has_subtask(caller, task_id)
            except TimeoutError:
                queued, keep = None, True
            if await journal.read():
                return False
            if queued:
                try:
                    await self._cancel_queued(Arrival(queued, caller), journal, given)
                except jetstream.ConflictError:
                    return False
                keep = False
        await (delivery.nak(0.1) if keep else delivery.ack())
        return True

    async def _cancel_queued(self, arrival: Arrival, journal: Journal, cancel: inputs.Cancelled) -> None:
        """Start and finish a task in one append, so that it needs no place in a planner that is full."""
        try:
            task = arrival.parse(self._context.settings)
        except TaskyardError as error:
            return await self._reject(arrival, journal.task_id, error.error)
        start = arrival.start(
            task, self._new_holder(), self._context.settings.demo, None, await self._context.tool_index()
        )
        state = begin(arrival.caller, journal.task_id, now(), start)
        ending = rules.react(state, cancel, now(), self._context.limits).entries
        await self._append(journal, state, [Entry(state.started_at, start), *ending])
        await self._close(state, journal)
        return await arrival.delivery.ack()

    async def _take_over(
        self,
        delivery: Delivery,
        journal: Journal,
        state: State,
        first_inputs: list[inputs.Input] | list[inputs.Aborted],
        ticket: Ticket | None = None,
        task: Task | None = None,
        inherited: inputs.Inheritance | None = None,
    ) -> None:
        holder, before = self._new_holder(), state.holder
        # The takeover is stored before anything is done, so the planner before this one is fenced out.
        while entries := rules.react(state, inputs.TookOver(delivery.id, holder), now(), self._context.limits).entries:
            try:
                await self._append(journal, state, entries)
            except jetstream.ConflictError:
                await journal.read()
                state = journal.state() or state
                if state.holder != before:
                    raise SupersededError from None
            else:
                await self._context.nudge(journal.subject)
                break
        if ticket:
            ticket.give_back()
        await self._drive(delivery, journal, state, holder, list(first_inputs), ticket, task, inherited)

    async def _drive(
        self,
        delivery: Delivery,
        journal: Journal,
        state: State,
        holder: str,
        first_inputs: list[inputs.Input],
        ticket: Ticket | None,
        task: Task | None,
        inherited: inputs.Inheritance | None,
    ) -> None:
        must_hear = delivery.header(subjects.ASK_ID) is not None

        async def on_stored(state: State) -> None:
            nonlocal must_hear
            if ticket:
                ticket.give_back()
            if must_hear and state.is_waiting and state.finish is None:
                must_hear = False
                await self._send_result(state, state.start.reply_to, state.start.correlation_id)

        runner = TaskRunner(self._context, journal, state, holder, task=task, inherited=inherited, on_stored=on_stored)
        if (parent := state.start.parent) and await subtasks.has_finished(self._bus, state.caller, parent.task_id):
            first_inputs.append(inputs.Cancelled("its parent"))
        for given in first_inputs:
            runner.post(given)
        if journal.entries:
            await on_stored(state)
        await self._close(await runner.run(), journal)
        await delivery.ack()

    async def _append(self, journal: Journal, state: State, entries: list[Entry]) -> None:
        await journal.append(state.start, entries)
        spans.record(self._context, state, entries)
        metrics.record(self._context.node, state, entries)

    async def _close(self, state: State, journal: Journal) -> None:
        if finish := state.finish:
            if finish.error:
                log.info("Task %r of %s ended %s: %s", state.task_id, state.caller, finish.status, finish.error.code)
            await self._stop_the_rest(state)
            await thread_store.remember(self._bus, state)
            await self._send_result(state, state.start.reply_to, state.start.correlation_id)
            if journal.used_blobs:
                await attempts.erase_copies(self._bus, state)

    async def _stop_the_rest(self, state: State) -> None:
        await attempts.recall(self._bus, state)
        await subtasks.cancel_all(self._bus, state)

    async def _reject(self, arrival: Arrival, task_id: str, error: Error, *, id_is_taken: bool = False) -> None:
        """A submitted task's rejection is kept under its id, unless that is another task's."""
        trace = arrival.trace()
        result = rejected(task_id, error, trace.trace_id)
        result.demo = self._context.settings.demo
        correlation_id = arrival.correlation_id(task_id)
        attributes = tracing.task_attributes(arrival.caller, task_id, correlation_id)
        spans.record_rejection(attributes, trace, arrival.parent_trace(), arrival.delivery.stored_at, error)
        if not arrival.is_ask and not id_is_taken and subjects.is_caller(arrival.caller):
            await replies.keep_rejection(self._bus, arrival.caller, result)
        metrics.record_rejection(self._context.node)
        await replies.reply(self._bus, arrival.caller, arrival.reply_to, correlation_id, result)
        await arrival.delivery.ack()

    async def _send_result(self, state: State, inbox: str | None, correlation_id: str) -> None:
        if inbox:
            result = result_of(state, secrets=True)
            await replies.reply(self._bus, state.caller, inbox, correlation_id, result, state)

    def _new_holder(self) -> str:
        return f"{self._context.node.replica}/{os.urandom(4).hex()}"


@contextlib.asynccontextmanager
async def _handing_back(delivery: Delivery) -> AsyncIterator[None]:
    try:
        yield
    except SupersededError:
        log.info("Another planner has taken over message %d.", delivery.sequence)
    except asyncio.CancelledError:
        await delivery.nak()  # This planner is stopping, and the next need not wait out the lease.
        raise
