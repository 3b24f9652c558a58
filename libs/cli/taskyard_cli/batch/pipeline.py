"""Runs jobs a few at a time, and hands on their Results in the order of the input."""

import asyncio
import math
import random
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from taskyard import Result, TaskyardError
from taskyard.bus.retry import backoff
from taskyard.client.admin import AdminClient
from taskyard.contract.errors import Error
from taskyard.contract.result import rejected
from taskyard_cli.batch.jobs import Job
from taskyard_cli.client.pauses import ask_or_leave, is_left
from taskyard_cli.display.output import json_line, say
from taskyard_cli.display.waits import is_paused

IN_FLIGHT = 32
# While an early task is slow, later Results wait in memory. These limit how many.
_AHEAD = 1000
_AHEAD_BYTES = 64 * 1024 * 1024
_LONGEST_PAUSE = 5.0


class ResultLine(NamedTuple):
    status: str
    line: bytes


class Pipeline:
    """Sends jobs, and passes each Result to `deliver` once all earlier ones have been passed.

    `on_wait` is told of each job whose task waits. If that may last over `patience` seconds, its Result is passed
    on as it stands.
    """

    def __init__(
        self,
        client: AdminClient,
        deliver: Callable[[ResultLine], None],
        on_wait: Callable[[Job, Result], None] = lambda *_: None,
        *,
        patience: float = math.inf,
    ) -> None:
        self._client = client
        self._on_wait = on_wait
        self._patience = patience
        self._deliver = deliver
        self._window: deque[asyncio.Task[ResultLine]] = deque()
        self._changed = asyncio.Event()
        self._running: set[int] = set()
        """The lines of the tasks at work. One that sleeps or waits for a signal has given up its place."""
        self._held_bytes = 0
        self._closed = False
        self._said_overloaded = False

    def close(self) -> None:
        """Send no more. `run` returns once what was sent has its Results."""
        self._closed = True

    async def run(self, jobs: Iterable[Job]) -> None:
        try:
            for job in jobs:
                await self._deliver_until(self._has_room)
                if self._closed:
                    break
                self._running.add(job.line)
                self._window.append(asyncio.create_task(self._result_line(job)))
            await self._deliver_until(lambda: not self._window)
        finally:
            for task in self._window:
                task.cancel()  # Only the waiting stops. The task itself goes on.
            await asyncio.gather(*self._window, return_exceptions=True)

    def _has_room(self) -> bool:
        return len(self._running) < IN_FLIGHT and len(self._window) < _AHEAD and self._held_bytes < _AHEAD_BYTES

    async def _deliver_until(self, condition: Callable[[], bool]) -> None:
        while True:
            self._changed.clear()
            while self._window and self._window[0].done():
                printed = self._window.popleft().result()
                self._held_bytes -= len(printed.line)
                self._deliver(printed)
            if condition():
                return
            await self._changed.wait()

    async def _result_line(self, job: Job) -> ResultLine:
        try:
            result = await self._result(job)
            if result.status == "rejected" and result.error:
                error = Error(result.error.code, f"Line {job.line}: {result.error.message}")
                result = msgspec.structs.replace(result, task_id=job.task_id, error=error, answer=error.message)
            if result.status == "waiting":
                self._on_wait(job, result)
            line = json_line(result)
            self._held_bytes += len(line)
            return ResultLine(result.status, line)
        finally:
            self._running.discard(job.line)
            self._changed.set()

    def _on_pause(self, job: Job, result: Result) -> bool:
        self._on_wait(job, result)
        if is_paused(result):
            self._running.discard(job.line)
            self._changed.set()
        return is_left(result, self._patience)

    async def _result(self, job: Job) -> Result:
        if isinstance(job.task, Error):
            return rejected(job.task_id, job.task)
        pauses = backoff(0.1, _LONGEST_PAUSE)
        while True:
            try:
                result = await ask_or_leave(self._client, job.task, job.task_id, partial(self._on_pause, job))
            except TaskyardError as error:
                if error.code not in ("invalid_task", "too_large", "overloaded"):
                    raise  # The task may have run, so `rejected` would be untrue.
                result = rejected(job.task_id, error.error)
            if not (result.status == "rejected" and result.error and result.error.code == "overloaded"):
                return result
            if not self._said_overloaded:
                self._said_overloaded = True
                say(f"Waiting for room. {result.error.message}")
            await asyncio.sleep(next(pauses) * random.uniform(0.5, 1))
