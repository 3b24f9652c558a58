"""Handles a wake: a cancel, a decision, a signal, a timer, a turn, or news of a sub-task or of a replica."""

import asyncio
import contextlib
import random
from typing import assert_never

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.steps.timing import MAX_WAIT_SECONDS
from taskyard.journal.state import Entry, State
from taskyard.journal.store import Journal, StaleJournalError
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.ports import Delivery
from taskyard_planner.engine import inputs, rules
from taskyard_planner.runtime import subtasks
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake import lifecycle
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.runtime.intake.liveness import ABSENT_SECONDS
from taskyard_planner.runtime.intake.tasks import TaskIntake
from taskyard_planner.runtime.runner import SupersededError

_LONGEST_LOOK_SECONDS = 30


class WakeIntake:
    def __init__(self, context: PlannerContext, tasks: TaskIntake) -> None:
        self._context = context
        self._tasks = tasks
        self._firing = 0
        """The timers being handled, with those whose tasks still run here."""

    async def handle(self, delivery: Delivery, caller: str) -> None:
        async with lifecycle.handling(delivery):
            try:
                wake = wakes.decode(delivery.body)
            except wakes.UNREADABLE as error:
                await self._context.queues.dead_letter(f"The planner cannot read a wake: {error}.", caller)
                return await delivery.ack()
            given: inputs.Input
            after = 0
            match wake:
                case wakes.NewSubTask():
                    return await self._tasks.handle(delivery, caller, wake)
                case wakes.Timer():
                    if (left := wake.at - now()) > 0:
                        return await delivery.nak(left)
                    return await self._fire(delivery, caller, wake.task_id)
                case wakes.CodeWait():
                    return await self._look_for_code(delivery, caller, wake)
                case wakes.NewReplica():
                    given = inputs.NewReplica(wake.step, wake.attempt)
                case wakes.Turn():
                    given = inputs.Turn(wake.step, wake.number)
                case wakes.SubTaskNews():
                    given, after = inputs.Tick(), wake.after
                case wakes.Cancel():
                    given = inputs.Cancelled(wake.by)
                case wakes.ApprovalDecision():
                    given = inputs.OperatorDecided(wake.step, wake.version, wake.approved, wake.by, wake.reason)
                case wakes.Signal():
                    given = inputs.Signalled(wake.name, wake.signal_id, wake.by, wake.data, wake.to_step)
                case _:
                    assert_never(wake)
            return await self._apply(delivery, caller, wake.task_id, given, after)

    async def _look_for_code(self, delivery: Delivery, caller: str, wake: wakes.CodeWait) -> None:
        """Wake a workflow if a new replica is up. Otherwise look again later, and less often as the wait grows."""
        context = self._context
        if not (await context.roll_calls.instances(wake.agent)).difference(wake.tried):
            pause = min(max((now() - delivery.stored_at) / 10, 0.5), _LONGEST_LOOK_SECONDS)
            # A test's NATS ends the delay when a replica starts, so that skipping days takes no looks.
            return await delivery.nak(MAX_WAIT_SECONDS if context.node.bus.is_in_process else pause)
        # It takes a wake of its own, since the one that unparks a task must bring it back whatever is up by then.
        found = wakes.NewReplica(task_id=wake.task_id, step=wake.step, attempt=wake.attempt)
        await context.queues.send_wake(caller, found)
        return await delivery.ack()

    async def _fire(self, delivery: Delivery, caller: str, task_id: str) -> None:
        """Handle a timer that is due, or put it off. Any number may fall due together, and each takes memory."""
        settings = self._context.settings
        if self._firing >= settings.max_held_tasks:
            return await delivery.nak(settings.lease_seconds * random.uniform(0.5, 1.5))
        self._firing += 1
        try:
            return await self._apply(delivery, caller, task_id, inputs.Tick(), 0)
        finally:
            self._firing -= 1

    async def _apply(self, delivery: Delivery, caller: str, task_id: str, given: inputs.Input, after: int) -> None:
        """Give a task an input. A parked task is run from here. One that is held gets the facts, and a nudge."""
        context = self._context
        can_be_many, offered = isinstance(given, inputs.OperatorDecided | inputs.Signalled | inputs.Turn), None
        while True:
            async with context.recent.turn(caller, task_id):
                offer = context.offers.get(subjects.journal(caller, task_id)) if can_be_many else None
                if offer is None or offer == offered:
                    journal = await context.recent.take(caller, task_id)
                    if taken := await self._store(delivery, journal, given, after):
                        break
                    return context.recent.keep(journal)
            # A runner here gets it first. That only saves work: two writers that race must each fold the journal again.
            await offer(given)
            offered = offer
        return await lifecycle.run(context, delivery, journal, taken, [given])

    async def _store(self, delivery: Delivery, journal: Journal, given: inputs.Input, after: int) -> State | None:
        """Store what follows from an input. It gives the state if this wake is now to run the task."""
        context = self._context
        await journal.read()
        while True:
            state = journal.latest()
            if state is None:
                if await self._before_start(delivery, journal, given):
                    return None
                await journal.read()
                continue
            if state.message_id == delivery.id:
                return await lifecycle.take_over(context, delivery, journal, state)
            if len(journal.entries) < after:
                await delivery.nak(min(0.02 * delivery.count, 1.0))
                return None
            parked = state.message_id is None
            news = [given, *(await subtasks.news_for(context, state) if parked and given == inputs.Tick() else ())]
            entries = [entry for each in news for entry in rules.react(state, each, now(), context.limits).entries]
            with contextlib.suppress(StaleJournalError):
                if entries and parked:
                    if self._may_be_shared(delivery) and not await context.queues.has_wake(delivery):
                        return None  # Another planner has acknowledged it, so it could not keep the task alive.
                    await lifecycle.unpark(context, delivery, journal, state, entries)
                    return state
                if entries:
                    await lifecycle.append(context, journal, state, entries)
                await context.journals.nudge(journal)
                if state.finish:
                    await lifecycle.cancel_unfinished_work(context, state)  # Its holder does too, but may be dead.
                if self._may_be_shared(delivery) and await journal.read() and _is_driver(delivery, journal):
                    raise SupersededError
                await delivery.ack()
                return None
            await journal.read()
            # Another planner may have been given this same wake, and have taken the task with it.
            latest = journal.latest()
            if latest and latest.message_id == delivery.id and latest.holder != state.holder:
                raise SupersededError

    def _may_be_shared(self, delivery: Delivery) -> bool:
        """Whether another planner may have got the same wake.

        This one may have been frozen or taken for dead. And a wake can be handed back just as it is delivered again.
        """
        seconds = min(self._context.settings.lease_seconds, ABSENT_SECONDS) / 2
        return delivery.count > 1 or monotonic() - delivery.received > seconds

    async def _before_start(self, delivery: Delivery, journal: Journal, given: inputs.Input) -> bool:
        """Deal with a wake for a task that has no journal. False if it turns out to have one.

        The task may be queued still, or with a planner that died before it wrote. A cancel is kept for as long.
        """
        queues, caller, task_id = self._context.queues, journal.caller, journal.task_id
        await self._context.journals.nudge(journal)
        keep = now() - delivery.stored_at < self._context.settings.lease_seconds * 3
        if isinstance(given, inputs.Cancelled):
            try:
                # The task may start during a long search, so the search stops now and then for a look at the journal.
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
                except StaleJournalError:
                    return False
                keep = False
        await (delivery.nak(0.1) if keep else delivery.ack())
        return True

    async def _cancel_queued(self, arrival: Arrival, journal: Journal, cancel: inputs.Cancelled) -> None:
        """Start and finish a task in one append, so that it needs no place in a planner that is full."""
        context = self._context
        try:
            task = arrival.parse(context.settings)
        except TaskyardError as error:
            return await lifecycle.reject(context, arrival, journal.task_id, error.error)
        state = await lifecycle.new_state(context, arrival, task, None)
        ending = rules.react(state, cancel, now(), context.limits).entries
        await lifecycle.append(context, journal, state, [Entry(state.started_at, state.start), *ending])
        await lifecycle.close(context, journal, state)
        return await arrival.delivery.ack()


def _is_driver(delivery: Delivery, journal: Journal) -> bool:
    return (state := journal.latest()) is not None and state.message_id == delivery.id
