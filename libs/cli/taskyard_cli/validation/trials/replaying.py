"""Runs a workflow's function against one history with a replica's `Execution`, and with no planner to talk to.

Where a replica would wait for a call to end before it knew, this goes on with a stand-in for that call's output.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn

from taskyard import Context, Flow
from taskyard.agent.workflows import differences
from taskyard.agent.workflows.execution import SETTLING_TURNS, Execution
from taskyard.contract.messages.workflows import Ask, Record, Version
from taskyard_cli.validation.trials.messages import Trial
from taskyard_cli.validation.trials.unknown import unknown

_LOOK_SECONDS = 0.005
_LINGER_SECONDS = 0.1
"""How long a function that has asked for all its history may stay busy. It may have a task that never rests."""


class Replay:
    def __init__(
        self, trial: Trial, version: Version, describe: Callable[[BaseException], str], *, stands_in_none: bool = False
    ) -> None:
        self.differs: str | None = None
        self.raised: str | None = None
        """What the function raised once it had asked for all its history."""
        self.assumed: list[str] = []
        """The calls that were taken to succeed, in order."""
        self.missing: list[str] = []
        """The recorded calls that it had not asked for when the first of those was."""
        self.needed: str | None = None
        """The name of the first stand-in that it used while it was still replaying."""
        self._trial = trial
        self._describe = describe
        self._stands_in_none = stands_in_none
        self._has_used_stand_in = False
        self._waits = set(trial.run.waits)
        self._execution = Execution(trial.run.records, version, trial.run.input)

    def stand_in(self, name: str) -> Any:
        return unknown(partial(self._note_use, name))

    async def run(self, function: Callable[[Flow], Awaitable[Any]], state: Any) -> None:
        trial, execution = self._trial, self._execution
        context = Context(
            state=state,
            caller=trial.caller,
            task_id=trial.task_id,
            step=trial.run.step,
            attempt=0,
            idempotency_key="",
            _run=_never,
        )
        main = execution.start(lambda: function(Flow(execution, context, _never)))
        main.add_done_callback(lambda _: main.cancelled() or main.exception())  # Or asyncio would log it.
        try:
            await self._attend(main)
            self.differs = execution.differs
            error = main.exception() if main.done() and not main.cancelled() else None
            if isinstance(error, Exception) and not (self._has_used_stand_in or self.assumed):
                self.raised = self._describe(error)
        finally:
            needed = self.needed  # What it uses as it unwinds is no part of the replay.
            execution.unload()
            await _settle()
            self.needed = needed

    async def _attend(self, main: asyncio.Task[Any]) -> None:
        """Return once a replica would know whether the code fits."""
        execution, replayed_at = self._execution, None
        while True:
            await _settle()
            execution.changed.clear()
            execution.advance(self._describe)
            if execution.differs or self.needed:
                return
            if execution.is_replaying:
                if execution.is_idle() and self._assume():
                    continue
            elif main.done():
                return
            elif execution.is_idle():
                if key := execution.awaits_given_up:
                    execution.differs = differences.in_waiting(key)
                return
            elif time.monotonic() - (replayed_at := replayed_at or time.monotonic()) > _LINGER_SECONDS:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await execution.changed.wait()

    def _assume(self) -> bool:
        """End the new calls that a replica would make now, or else one that is under way. It says if there was any."""
        execution = self._execution
        awaited, new = execution.awaited, [item for item in execution.outbox if isinstance(item, Ask)]
        execution.outbox.clear()
        execution.receive(Record(event="added", key=ask.key, digest=ask.digest) for ask in new)
        self._waits.update(ask.key for ask in new if ask.kind == "wait")
        under_way = (record.key for record in self._trial.run.records if record.key in awaited)
        keys = [ask.key for ask in new] or [*filter(None, [next(under_way, None)])]
        self.missing = self.missing or (execution.unclaimed if keys else [])
        self.assumed += keys
        for key in keys:
            output = None if self._stands_in_none else self.stand_in(key)
            execution.receive(
                [Record(event="ended", key=key, output={"data": output} if key in self._waits else output)]
            )
        return bool(keys)

    def _note_use(self, name: str) -> None:
        self._has_used_stand_in = True
        if self._execution.is_replaying and not self._execution.differs:
            self.needed = self.needed or name


async def _settle() -> None:
    for _ in range(SETTLING_TURNS):
        await asyncio.sleep(0)


async def _never(*_: Any) -> NoReturn:
    """In place of whatever would run something. A local step that is due stays under way."""
    while True:
        await asyncio.get_running_loop().create_future()
