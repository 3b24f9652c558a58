"""One run of a workflow's function from the top. It matches the function's calls with the history, and has no I/O.

New calls are held back until the function has asked for all that the history has. So code that differs runs nothing.
"""

import asyncio
import contextvars
import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from taskyard import clock
from taskyard.agent.workflows import differences, idleness
from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.messages.workflows import (
    GIVEN_UP,
    Ask,
    Drop,
    Item,
    Record,
    Report,
    Version,
    branch_of,
    has_own_key,
)
from taskyard.telemetry import tracing

LocalFunction = Callable[[], Awaitable[AttemptReply]]
_Waits = dict[asyncio.Task[Any], asyncio.Future[Any] | None]

SETTLING_TURNS = 12
"""Turns of the event loop in which a workflow's tasks take in one result, and get to their next calls."""
_PATIENCE_SECONDS = 120.0
"""How long a replay holds a result back for a busy task. It may be one that never ends, such as a heartbeat."""
_MOST_REFUSALS = 1000
_ID_OR_TIME = re.compile(r"(?:[0-9a-fA-F]-?){9,}[0-9a-fA-F]")
_NOT_RUN = Error("skipped", GIVEN_UP)

_owner: contextvars.ContextVar["Execution | None"] = contextvars.ContextVar("execution", default=None)
"""Set in the function's task, and so in every task that it starts."""


class Unloaded(BaseException):
    """Unwinds a function that is to go on elsewhere, or later. Its `flow` does nothing any more."""


@dataclass(slots=True)
class Branch:
    """A line of calls that run one after another, and are counted apart from all others."""

    prefix: str = ""
    has_lost: bool = False
    """The history says that it loses its race, so it may ask for nothing new."""
    is_cancelled: bool = False
    """Its race is over, and it is unwinding."""
    parent: "Branch | None" = None
    counts: Counter[str] = field(default_factory=Counter)
    item: str = ""
    """A hash of the items of each `flow.map` that it is in."""

    @property
    def is_losing(self) -> bool:
        return self.has_lost or (self.parent is not None and self.parent.is_losing)

    @property
    def is_unwinding(self) -> bool:
        return self.is_cancelled or (self.parent is not None and self.parent.is_unwinding)


@dataclass(slots=True)
class _Call:
    key: str
    added: Record | None = None
    added_at: int = 0
    ended: Record | None = None
    ended_at: int = 0
    dropped: bool = False
    is_due: bool = False
    """For a local step: the planner has said to run it, and it has not been run since."""
    function: LocalFunction | None = None
    context: contextvars.Context | None = None
    idempotent: bool = False
    span: str = ""


class Execution:
    def __init__(self, history: Iterable[Record], version: Version, input: Any = None) -> None:
        self.version = version
        self._input = input
        self.outbox: list[Item] = []
        """What the planner is to be told, in order. Whoever sends it takes it out, once it is stored."""
        self.seen = 0
        """How many records it has been given."""
        self.differs: str | None = None
        """How the code differs from the history, once that is known."""
        self.changed = asyncio.Event()
        """Set when there may be something to send or to decide. Its waiter clears it."""
        self.is_leaving = False
        """Set it to have no more calls sent, before a handover."""
        self.running: dict[str, asyncio.Task[AttemptReply]] = {}
        """The local steps that are being run, by key."""
        self.continued: BaseException | None = None
        """What `continue_as` raised. It holds even if the function catches it, as `return_exceptions=True` does."""
        self._calls: dict[str, _Call] = {}
        self._unclaimed: dict[str, _Call] = {}
        """The recorded calls that the function has yet to ask for, oldest first."""
        self._expected: dict[str, _Call] = {}
        """The same, and those that it need not ask for, since their tasks were cancelled."""
        self._in_branch: dict[str, list[str]] = defaultdict(list)
        self._last_claimed: dict[str, int] = {}
        """By branch: when the latest of the calls that it has asked for was recorded."""
        self._held: list[Ask | Drop] = []
        self._open: set[str] = set()
        """The local steps that are in the outbox or the history, and have not been reported."""
        self._waiting: dict[str, asyncio.Future[Record]] = {}
        self._owed_cancels: set[str] = set()
        """The given-up calls that a cleanup waits for. The cancel that once ended each has come sooner this time."""
        self._results: list[tuple[int, str]] = []
        self._delivery: asyncio.Task[None] | None = None
        self._main: asyncio.Task[Any] | None = None
        self._last_waits: _Waits | None = None
        """What each task waited for when they last looked idle, in an earlier turn."""
        self._is_patient = True
        self._refusals = 0
        self._is_closed = False
        self._context = contextvars.copy_context()
        self.receive(history)
        for call in self._calls.values():
            for end in (at + 1 for at, character in enumerate(call.key) if character == "."):
                self._in_branch[call.key[:end]].append(call.key)
            if call.added and not call.added.optional:
                self._expected[call.key] = call
                if not call.dropped:  # Or its task may now be cancelled before it gets that far.
                    self._unclaimed[call.key] = call

    # For whoever runs the function.

    def start(self, function: Callable[[], Awaitable[Any]]) -> asyncio.Task[Any]:
        async def run() -> Any:
            _owner.set(self)
            try:
                output = await function()
            except SystemExit as error:  # From a task, it would end the event loop.
                raise RuntimeError("SystemExit") from error
            if self.continued:
                raise self.continued
            return output

        self._main = asyncio.create_task(run())
        self._main.add_done_callback(lambda _: self.changed.set())
        self._main.add_done_callback(mark_seen)  # It may end just as it is handed over.
        return self._main

    def receive(self, records: Iterable[Record]) -> None:
        for record in records:
            self.seen += 1
            call = self._call(record.key)
            if record.event == "added":
                call.added, call.added_at = record, self.seen
            elif record.event == "started":
                call.is_due, call.span = True, record.span
                self._run_if_due(call)
            elif record.event == "ended":
                call.ended, call.ended_at, call.is_due = record, self.seen, False
                self._open.discard(call.key)
                self._deliver_soon(call)
            else:
                call.dropped = True

    def advance(self, describe: Callable[[BaseException], str]) -> None:
        """Send the calls that were held back, or find that the code differs. `describe` is for the function's error."""
        if self.differs or self._is_closed:
            return
        if self._owed_cancels and self.is_idle():
            for key in sorted(self._owed_cancels):
                self._waiting[key].cancel()
        elif not self._unclaimed:
            self._release(self._held)
        elif self.is_idle():
            self._when_stuck(describe)

    @property
    def unclaimed(self) -> list[str]:
        return list(self._unclaimed)

    @property
    def awaited(self) -> list[str]:
        """The calls that the function waits for, and that have neither ended nor been given up."""
        return [key for key in self._waiting if not (self._calls[key].ended or self._calls[key].dropped)]

    @property
    def is_replaying(self) -> bool:
        return bool(self._unclaimed)

    @property
    def is_giving_results(self) -> bool:
        """Whether the function is about to get a result. `changed` is set once it has got them all."""
        return bool(self._results) and not self._expected

    @property
    def has_local_work(self) -> bool:
        """Whether a local step is running, or is about to."""
        return bool(self.running or self._open)

    @property
    def must_finish_step(self) -> bool:
        """Whether a local step that could not run again is under way, or has a report that is not yet stored."""
        reported = (item.key for item in self.outbox if isinstance(item, Report))
        return any(not self._calls[key].idempotent for key in (*self.running, *self._open, *reported))

    @property
    def awaits_given_up(self) -> str | None:
        """A call that the function waits for in vain, if it waits for no other."""
        return next(iter(self._waiting), None) if all(self._calls[key].dropped for key in self._waiting) else None

    def is_idle(self) -> bool:
        """Whether the function can do nothing until a call ends. It sets `changed` if it must be asked again."""
        return not self._results and self._stay_idle(idleness.tasks_with(_owner, self))

    def finish(self) -> None:
        """The function has ended, so give up the calls of the tasks that it has left behind."""
        if not self._is_closed:
            for key in self._waiting:
                self._drop(self._calls[key])
            self._release(self._held)
            self._close(has_tasks=bool(self._waiting))

    def unload(self) -> None:
        """Stop the function and its local steps. It can ask for nothing more, so no `finally` of its own can act."""
        self._close(has_tasks=True)
        for step in self.running.values():
            step.cancel()

    # For `Flow`.

    async def result(self, ask: Ask, branch: Branch, function: LocalFunction | None = None) -> Record:
        """Make a call, or find it in the history, and give its end."""
        await self._check_open()
        call = self._call(ask.key)
        call.function, call.idempotent = function, ask.idempotent
        call.context = contextvars.copy_context() if function else None
        is_known = call.added is not None or not branch.is_losing
        if call.added:
            self._claim(call, ask)
            self._run_if_due(call)
            task = asyncio.current_task()
            if call.dropped and (branch.is_unwinding or (task and task.cancelling())):
                self._owed_cancels.add(ask.key)
        elif is_known:
            self._held.append(ask)
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        self._waiting[ask.key] = future
        self._deliver_soon(call)
        self.changed.set()
        try:
            return await future
        except asyncio.CancelledError:
            if is_known and not self._is_closed:
                self._drop(call)
            raise
        finally:
            del self._waiting[ask.key]
            self._owed_cancels.discard(ask.key)

    def recall(self, ask: Ask) -> Record | None:
        """A value that is on record, at once and out of its turn."""
        call = self._calls.get(ask.key)
        if call and call.added:
            self._claim(call, ask)
        return call.ended if call and not self.differs else None

    def note(self, ask: Ask) -> None:
        """Have a value recorded, ahead of every later call."""
        if not (self._is_closed or self._call(ask.key).added):
            self._held.append(ask)
            self.changed.set()

    def has_begun(self, branch: Branch) -> bool:
        return branch.prefix in self._in_branch

    def excuse(self, branch: Branch) -> None:
        """Let a branch that lost its race stop short of the calls that it once made."""
        for key in self._in_branch.get(branch.prefix, ()):
            self._unclaimed.pop(key, None)

    def _call(self, key: str) -> _Call:
        return self._calls.get(key) or self._calls.setdefault(key, _Call(key))

    def _stay_idle(self, tasks: list[asyncio.Task[Any]]) -> bool:
        """Whether the tasks are idle, and were so in an earlier turn of the event loop.

        A task that has just ended wakes the one that joins it a turn later, and between the two all look idle.
        """
        if not idleness.are_idle(tasks, self._waiting.values()):
            return False
        if (waits := {task: idleness.awaited(task) for task in tasks}) == self._last_waits:
            return True
        asyncio.get_running_loop().call_soon(self._keep_waits, waits, context=self._context)
        return False

    def _keep_waits(self, waits: _Waits) -> None:
        self._last_waits = waits
        self.changed.set()

    async def _check_open(self) -> None:
        if self._is_closed:
            self._refusals += 1
            if self._refusals > _MOST_REFUSALS:  # It catches everything in a loop, which would block the event loop.
                await asyncio.get_running_loop().create_future()
            raise Unloaded

    def _claim(self, call: _Call, ask: Ask) -> None:
        assert call.added is not None
        self._unclaimed.pop(call.key, None)
        self._expected.pop(call.key, None)
        branch = branch_of(call.key)
        self._last_claimed[branch] = max(call.added_at, self._last_claimed.get(branch, 0))
        if call.added.digest != ask.digest:
            self.differs = self.differs or differences.in_input(ask, call.added.asked)
        elif ask.kind == "step" and call.ended is None:
            self._open.add(call.key)

    def _drop(self, call: _Call) -> None:
        if not call.dropped:
            call.dropped = True
            self._held.append(Drop(key=call.key))
        if call.idempotent and (step := self.running.get(call.key)):
            step.cancel()
        self.changed.set()

    def _release(self, items: list[Ask | Drop]) -> None:
        if not self.is_leaving:
            self._open.update(item.key for item in items if isinstance(item, Ask) and item.kind == "step")
            self.outbox += items
            keys = set(map(id, items))
            self._held = [item for item in self._held if id(item) not in keys]
        for key in sorted(self._open):
            self._run_if_due(self._calls[key])

    def _when_stuck(self, describe: Callable[[BaseException], str]) -> None:
        """The function can do no more, and has not asked for all that the history has."""
        assert self._main is not None
        first = next(iter(self._unclaimed.values()))
        asks = [item for item in self._held if isinstance(item, Ask) and item.kind != "progress"]
        held = {ask.key for ask in asks}
        under_way = [self._calls[key] for key in self._waiting if key not in held and not self._calls[key].dropped]
        if self._main.done():
            error = asyncio.CancelledError() if self._main.cancelled() else self._main.exception()
            self.differs = differences.at_end(first.key, describe(error) if error else None)
        elif added := [ask for ask in asks if has_own_key(ask.key) and not self._replaces(ask)]:
            self._release([*added])
        elif any(has_own_key(call.key) and not 0 < call.added_at < first.added_at for call in under_way):
            pass  # The rest may follow from a call that newer code has added.
        elif asks:
            nearest = (key for key in self._unclaimed if branch_of(key) == branch_of(asks[0].key))
            self.differs = differences.in_calls(asks[0].key, next(nearest, first.key))
        elif key := self.awaits_given_up:
            self.differs = differences.in_waiting(key)

    def _replaces(self, ask: Ask) -> bool:
        """Whether a new call with a key may stand in for a recorded one, so that running it could repeat an effect."""
        branch, own_key = branch_of(ask.key), ask.key[ask.key.rindex("[") :]
        name, is_made_up = ask.key.removesuffix(own_key), self._is_made_up(own_key)
        for key, call in self._unclaimed.items():
            is_rekeyed = call.added is not None and call.added.digest == ask.digest
            is_left_out = not has_own_key(key) and call.added_at < self._last_claimed.get(branch, 0)
            # Its key and input may come from a clock or `uuid4()`, and then each replica would run it once more.
            is_stray = call.added is not None and call.added.is_stray
            is_again = (is_stray or is_made_up) and key.startswith(f"{name}[")
            if is_rekeyed or is_again or (branch_of(key) == branch and (key.endswith(own_key) or is_left_out)):
                return True
        return False

    def _is_made_up(self, own_key: str) -> bool:
        """Whether a key looks like a random id or a time, and is in nothing that the function has been given."""
        if (found := _ID_OR_TIME.search(own_key)) is None:
            return False
        given = [self._input, *(call.ended.output for call in self._calls.values() if call.ended)]
        return found[0].replace("-", "").lower() not in re.sub(r"[-:.]", "", encode(given).decode()).lower()

    def _deliver_soon(self, call: _Call) -> None:
        if call.ended and not call.dropped and call.key in self._waiting:
            heapq.heappush(self._results, (call.ended_at, call.key))
            if self._delivery is None or self._delivery.done():
                self._delivery = asyncio.create_task(self._deliver(), context=self._context.copy())

    async def _deliver(self) -> None:
        """Give out results one at a time, in the order in which they ended, so that a replay takes the same turns."""
        while self._results:
            for _ in range(SETTLING_TURNS):
                await asyncio.sleep(0)
            await self._await_earlier_calls()
            call = self._calls[heapq.heappop(self._results)[1]]
            future = self._waiting.get(call.key)
            if future and call.ended and not (future.done() or self.differs):
                future.set_result(call.ended)
        self.changed.set()

    async def _await_earlier_calls(self) -> None:
        """In a replay, hold the next result back until the calls that were made before it ended are made again.

        A task may await other things on its way to one, and the result could have it cancelled first.
        """
        turns, began = 0, clock.monotonic()
        while next(self._earlier_calls(), None):
            tasks = idleness.tasks_with(_owner, self)
            if not self._is_patient or self.differs or idleness.is_hurried(tasks, self._waiting.values()):
                return
            if self._stay_idle(tasks):  # Its task has been cancelled, or newer code makes the calls in another order.
                for key in list(self._earlier_calls()):
                    del self._expected[key]
                return
            turns += 1
            await asyncio.sleep(0 if turns <= SETTLING_TURNS else min((clock.monotonic() - began) / 8 + 0.001, 0.25))
            self._is_patient = clock.monotonic() - began < _PATIENCE_SECONDS

    def _earlier_calls(self) -> Iterator[str]:
        """The keys that have yet to be asked for, and were added before the next result."""
        return itertools.takewhile(lambda key: self._calls[key].added_at < self._results[0][0], self._expected)

    def _run_if_due(self, call: _Call) -> None:
        may_run = not self.differs and (not self._unclaimed or has_own_key(call.key))
        if call.is_due and call.key in self._open and may_run:
            call.is_due = False
            assert call.context is not None
            call.context.run(_owner.set, None)
            self.running[call.key] = step = asyncio.create_task(self._run_step(call), context=call.context)
            step.add_done_callback(lambda _: self._report(call, step))

    async def _run_step(self, call: _Call) -> AttemptReply:
        assert call.function is not None
        if call.span and (trace := tracing.current.get()):
            tracing.current.set(trace.at(call.span))
        # Once it is on record it runs, as a tool's call does, unless nothing is lost by leaving it out.
        return AttemptReply(error=_NOT_RUN, ran=False) if call.dropped and call.idempotent else await call.function()

    def _report(self, call: _Call, step: asyncio.Task[AttemptReply]) -> None:
        del self.running[call.key]
        self._open.discard(call.key)
        reply = AttemptReply(error=_NOT_RUN) if step.cancelled() else step.result()
        self.outbox.append(Report(key=call.key, reply=reply))
        self.changed.set()

    def _close(self, *, has_tasks: bool) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        futures: list[asyncio.Future[Any] | None] = [*self._waiting.values()]
        for task in idleness.tasks_with(_owner, self) if has_tasks else ():
            task.add_done_callback(mark_seen)
            futures.append(idleness.stop_sleep(task))
        for future in futures:
            if future and not future.done():
                future.set_exception(Unloaded())


def mark_seen(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging a task's exception."""
    if not task.cancelled():
        task.exception()


def current() -> Execution:
    """The execution whose function is running."""
    execution = _owner.get()
    assert execution is not None
    return execution
