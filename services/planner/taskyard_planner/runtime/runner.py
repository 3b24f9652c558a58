"""Runs one task: gives the engine its inputs, stores the facts that it decides, and carries out its commands."""

import asyncio
import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar, assert_never

import msgspec

from taskyard.contract.errors import TaskyardError
from taskyard.contract.result import Approval, Pause
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.store import Journal, NewerReleaseError, StaleJournalError
from taskyard.telemetry import tracing
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.telemetry import metrics, spans
from taskyard_planner.engine import filling, inputs, rules, waits
from taskyard_planner.engine.commands import (
    AfterStore,
    Authorize,
    AwaitCode,
    CancelAttempts,
    CancelSubTask,
    Command,
    MakePlan,
    PassSignal,
    RunSubTask,
    SendAttempt,
    WatchSpawned,
)
from taskyard_planner.engine.lines import Ticket
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.runtime import subtasks
from taskyard_planner.runtime.authorization import authorize
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.planning import Planning
from taskyard_planner.runtime.sending.sender import AttemptSender
from taskyard_planner.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)
T = TypeVar("T")

_GATHER_SECONDS = 0.1
"""How long facts may wait for the router or the scoper, so that a whole wave is one append."""


class SupersededError(Exception):
    """Another planner holds the task. This one must not acknowledge, hand back or send anything more."""


class TaskRunner:
    """The `RunningTask` whose methods attempts and sub-tasks call."""

    def __init__(
        self,
        context: PlannerContext,
        journal: Journal,
        state: State,
        *,
        task: Task | None = None,
        inherited: inputs.Inheritance | None = None,
        on_stored: Callable[[State], Awaitable[None]],
    ) -> None:
        """If `journal` is empty, `state` is a new task's. Otherwise this planner has just taken the task over."""
        self.context = context
        self.state = state
        self._journal = journal
        self._holder = state.holder
        self._task = task
        self._inherited = inherited or inputs.Inheritance()
        self._on_stored = on_stored
        self._inbox: deque[inputs.Input] = deque()
        self._unstored: list[Entry] = [] if journal.entries else [Entry(state.started_at, state.start)]
        self._unstored_inputs: list[inputs.Input] = []
        """What led to the unstored facts, to be decided again if someone else writes first."""
        self._after_store: list[AfterStore] = []
        self._store_by: float | None = None
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._wakeup = Wakeup()
        self._decided_at = 0.0
        self._tickets: dict[str, Ticket] = {}
        """The tickets that it has written, by step."""
        self._tickets_at = 0
        """The state's `folded` when it last wrote them."""
        self._told_parent: list[Approval | Pause] | None = None if journal.entries else []
        """The waits that its parent may have parked with. None if an earlier planner held the task."""
        self._nudged = False
        self._is_catching_up = False
        """The journal's cursor may be ahead of the state, and an append would then not be fenced."""
        self._too_new: NewerReleaseError | None = None
        """Set if a sub-task's journal is a newer release's. The parent then waits for a newer planner too."""
        self._confirmed_at = monotonic()
        self._confirmed = asyncio.Event()
        self._offered: list[asyncio.Event] = []
        self.on_change: list[Callable[[], None]] = []

    @property
    def stored(self) -> int:
        return self.state.folded - len(self._unstored)

    def post(self, given: inputs.Input) -> None:
        self._inbox.append(given)
        self._wakeup.set()

    async def offer(self, given: inputs.Input) -> None:
        """Give the engine an input, and return once that is dealt with, or this runner has stopped."""
        self.post(given)
        self._offered.append(is_over := asyncio.Event())
        await is_over.wait()

    async def confirm_held(self) -> None:
        while monotonic() - self._confirmed_at > self.context.settings.lease_seconds / 2:
            await self._read_again()

    async def store(self, given: inputs.Input) -> None:
        self.post(given)
        while any(waiting is given for waiting in (*self._inbox, *self._unstored_inputs)):
            await self._read_again()

    async def changed(self) -> None:
        await self._confirmed.wait()

    def start(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> "asyncio.Task[T | None]":
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._work(key, work))
        return self._running[key]

    async def run(self) -> State:
        """Run the task until it finishes or parks."""
        tracing.current.set(spans.task_trace(self.state))
        offers, subject = self.context.offers, self._journal.subject
        offers[subject] = self.offer
        with self.context.journals.on_nudge(self._journal, self._nudge):
            try:
                return await self._loop()
            except asyncio.CancelledError:
                await self._hand_over()
                raise
            finally:
                for work in self._running.values():
                    work.cancel()
                if offers.get(subject) == self.offer:
                    del offers[subject]
                self._end_offers(len(self._offered))

    def _end_offers(self, count: int) -> None:
        for is_over in self._offered[:count]:
            is_over.set()
        del self._offered[:count]

    async def _loop(self) -> State:
        resumed = False
        while True:
            if self._too_new:
                raise self._too_new
            try:
                if self._nudged and resumed:
                    resumed = not await self._catch_up()
                offered = len(self._offered)
                self._decide(resume=not resumed)
                resumed = True
                if (park := waits.park(self.state)) and waits.hold_until(self.state) <= now():
                    await self._park(park)
                if self._store_by is None or monotonic() >= self._store_by:
                    await self._store()
                    self._end_offers(offered)
            except StaleJournalError:
                if not await self._catch_up():
                    raise SupersededError from None
                resumed = False
                continue
            if not self._unstored and (self.state.finish or self.state.holder is None):
                return self.state
            await self._sleep()

    def _decide(self, *, resume: bool) -> None:
        commands: list[Command] = []
        moment = now()
        try:
            alarm = waits.next_alarm(self.state, self._decided_at)
            if not resume and alarm is not None and alarm <= moment:
                self._inbox.append(inputs.Tick(self._decided_at))
            self._decided_at = moment
            while self._inbox:
                self._unstored_inputs.append(given := self._inbox.popleft())
                commands += self._keep(rules.react(self.state, given, moment, self.context.limits))
            if resume:
                commands += self._keep(rules.resume(self.state, moment, self.context.limits))
        except Exception as error:
            self._fail_on_bug(error)
        if self.state.finish is None and self._carry_out(commands) and not self._after_store:
            self._store_by = self._store_by or monotonic() + _GATHER_SECONDS
        else:
            self._store_by = None

    def _keep(self, reaction: Reaction) -> list[Command]:
        self._unstored += reaction.entries
        return reaction.commands

    def _fail_on_bug(self, error: Exception) -> None:
        """End a task on which the engine has raised, since it would raise again at every delivery."""
        failure = self.context.node.explain(error)
        finish = facts.Finish(status="failed", answer=failure.message, error=failure, spent=self.state.spent)
        if self.state.has_undo:
            finish.warnings = ["The task's undos did not all run, so check each step that has no entry in `undone`."]
        self._unstored = [entry for entry in self._unstored if isinstance(entry.fact, facts.Start | facts.Takeover)]
        self._unstored.append(Entry(now(), finish))
        self.state = self._journal.state(self._unstored) or self.state
        caller, task_id = self.state.caller, self.state.task_id
        self.context.node.spawn(self.context.queues.dead_letter(failure.message, caller, task_id))

    def _carry_out(self, commands: Sequence[Command]) -> bool:
        """Ask the router and the scoper now, and keep other commands for after the append. True if it asked."""
        wave: dict[Hashable, Authorize] = {}
        asked = False
        for command in commands:
            if isinstance(command, MakePlan):
                self.start(command, partial(self._make_plan, command.number))
                asked = True
            elif not isinstance(command, Authorize):
                self._after_store.append(command)
            elif not command.input:
                self.start((command.step, command.version), partial(self._authorize, [command]))
            else:
                wave[command.step, command.version] = command
        if wave:
            self.start(tuple(wave), partial(self._authorize, list(wave.values())))
        return asked or bool(wave)

    async def _make_plan(self, number: int) -> None:
        if number != len(self.state.plans):
            return
        if number:
            self.post(await Planning(self.context, self.state).next_round())
        else:
            assert self._task is not None, "only a task's own message can run it before it has a plan"
            self.post(await Planning(self.context, self.state).first(self._task, self._inherited))

    async def _authorize(self, wave: list[Authorize]) -> None:
        if wave[0].input:
            answers: Sequence[inputs.Input] = await authorize(self.context, self.state, wave)
        else:
            answers = await self._authorize_large(wave[0])
        for answer in answers:
            self.post(answer)

    async def _authorize_large(self, command: Authorize) -> Sequence[inputs.Input]:
        async with self.context.large_inputs:
            try:
                filled = filling.real_input(
                    self.state, self.state.tool_steps[command.step], self.context.limits.max_value_bytes
                )
            except TaskyardError as error:
                return [inputs.InputRefused(command.step, command.version, error.error)]
            return await authorize(self.context, self.state, [msgspec.structs.replace(command, input=filled)])

    async def _work(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T | None:
        try:
            return await work()
        except NewerReleaseError as error:
            self._too_new = error
            self._nudge()
        except Exception as error:
            self.post(inputs.Aborted(self.context.node.explain(error)))
        finally:
            del self._running[key]
        return None

    async def _park(self, park: facts.Park) -> None:
        await self._store()
        # The wakes come first: once the task is parked, nothing else may be left to wake it.
        send_wake, task_id = partial(self.context.queues.send_wake, self.state.caller), self.state.task_id
        before = self.state.last_park
        if before and before.until == park.until > now():
            park.timer = before.timer  # It is still queued.
        else:
            park.timer = await send_wake(wakes.Timer(task_id=task_id, at=park.until))
        if park.subtasks:  # A sub-task may go on just before this task parks, so they are checked once more after.
            await send_wake(wakes.SubTaskNews(task_id=task_id, after=len(self._journal.entries) + 1))
        self._unstored.append(parked := Entry(now(), park))
        self.state.apply(*parked)
        await self._store()
        if before and before.until != park.until:
            await self.context.queues.withdraw_timer(self.state.caller, task_id, before)

    async def _store(self) -> None:
        if self._unstored:
            began, known = monotonic(), len(self._journal.entries)
            try:
                await self._journal.append(self.state.start, self._unstored)
            finally:
                # A long append goes in parts, and those that landed before a stop must not be appended again.
                stored = self._journal.entries[known:]
                self._unstored = self._unstored[len(stored) :]
                spans.record(self.context.node, self.state, stored)
                metrics.record(self.context.node, self.state, stored)
            self._journal.agree(self.state)
            self._set_confirmed(began)
            await self._on_stored(self.state)
        self._unstored_inputs = []
        self._store_by = None
        if self.state.start.parent and self.state.has_waited and self.state.finish is None:
            awaited: list[Approval | Pause] = [*self.state.approvals, *self.state.pauses]
            if self._told_parent not in ([], awaited):
                await subtasks.wake_parent(self.context, self.state)
            self._told_parent = awaited
        commands, self._after_store = self._after_store, []
        for command in commands if self.state.finish is None else ():
            match command:
                case SendAttempt():
                    if self.state.steps[command.step].is_running:  # A stop may have ended it since.
                        self.start(("send", command.step, command.attempt), AttemptSender(self, command).run)
                case AwaitCode():
                    wake = wakes.CodeWait(task_id=self.state.task_id, **msgspec.structs.asdict(command))
                    await self.context.queues.send_wake(self.state.caller, wake)
                case CancelAttempts():
                    await self._cancel_attempts()
                case PassSignal():
                    await subtasks.pass_signal(self.context, self.state.caller, command)
                case RunSubTask():
                    self.start(("subtask", command.step), partial(subtasks.run_declared, self, command))
                case WatchSpawned():
                    self.start(command, partial(subtasks.run_spawned, self, command.step, command.subtask, None))
                case CancelSubTask():
                    # Not in the background, since the task may park next, which ends all such work.
                    await subtasks.cancel(self.context, self.state.caller, command.subtask)
                case _:
                    assert_never(command)
        if self.state.moved_in_queue:
            await self._write_tickets()

    async def _write_tickets(self) -> None:
        """Tell the limiter of the steps that have joined or left a queue, now that the journal says so."""
        state, store = self.state, self.context.tickets
        moved = itertools.takewhile(lambda each: each[1] > self._tickets_at, reversed(state.moved_in_queue.items()))
        for name in sorted((name for name, _ in moved), key=lambda name: state.steps[name].index):
            ticket = await store.ticket_of(state, state.tool_steps[name])
            if ticket != self._tickets.get(name):
                await store.put(ticket)
                self._tickets[name] = ticket
        self._tickets_at = state.folded

    async def _cancel_attempts(self) -> None:
        abandoned = [step for step in self.state.tool_steps.values() if step.abandoned and not step.is_part_of_undo]
        for step in abandoned:
            if sender := self._running.get(("send", step.id, step.attempt)):
                sender.cancel()  # It would queue the attempt again.
        agents = sorted({step.tool.agent for step in abandoned if step.tool})
        await self.context.agents.cancel_run(self.state.start.run, agents)

    async def _catch_up(self) -> bool:
        """Fold in what others have written, and decide again what was not yet stored. False if there was nothing."""
        self._nudged = False
        began = monotonic()
        self._is_catching_up = True
        news = await self._journal.read()
        self._is_catching_up = False
        if not news:
            self._set_confirmed(began)
            return False
        state = self._journal.latest()
        if state is None or state.holder != self._holder:
            raise SupersededError
        self.state = state
        self._inbox.extendleft(reversed(self._unstored_inputs))
        self._unstored, self._unstored_inputs, self._after_store = [], [], []
        self._set_confirmed(began)
        return True

    def _set_confirmed(self, at: float) -> None:
        if self.state.finish is None:
            self._confirmed_at = at
            self._confirmed.set()
            self._confirmed.clear()
            for listener in self.on_change:
                listener()

    def _nudge(self) -> None:
        self._nudged = True
        self._wakeup.set()

    async def _read_again(self) -> None:
        self._nudge()
        await self._confirmed.wait()

    async def _sleep(self) -> None:
        if self._inbox or self._nudged:
            return
        if self._store_by is not None:
            await self._wakeup.wait(self._store_by - monotonic() + 0.001)
        elif self.state.paused_at and (held := waits.hold_until(self.state) - now()) > 0:
            await self._wakeup.wait(held + 0.001, until=waits.next_alarm(self.state, self._decided_at))
        elif (alarm := waits.next_alarm(self.state, self._decided_at)) is not None:
            end = min(waits.ends(self.state, self._decided_at), default=None)
            await self._wakeup.wait(alarm - now() + 0.001, until=end and end + 0.001)
        elif not await self._wakeup.wait(self.context.settings.lease_seconds):
            self._nudged = True

    async def _hand_over(self) -> None:
        """Store the replies that have come, so that the next planner need not ask for them again."""
        if self._is_catching_up:
            return
        for given in self._inbox:
            if isinstance(given, inputs.Replied):
                self._keep(rules.react(self.state, given, now(), self.context.limits))
        self._after_store = []
        with contextlib.suppress(TimeoutError, StaleJournalError, TaskyardError):
            async with asyncio.timeout(1):
                await self._store()
