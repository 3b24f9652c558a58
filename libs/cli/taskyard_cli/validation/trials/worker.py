"""The process that holds the code under trial, so that code which hangs or exits costs only one verdict."""

import asyncio
import contextlib
import faulthandler
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import msgspec
import uvloop

from taskyard import Agent, TaskyardError
from taskyard.agent.loading import load_agents
from taskyard_cli.validation.trials.judging import judge
from taskyard_cli.validation.trials.messages import Loaded, Trial, Verdict

_START_SECONDS = 60
"""For an import or a lifespan, unless a run may take longer."""
_GRACE_SECONDS = 1


class _Worker:
    def __init__(self, replies: BinaryIO, seconds: float, *, enters_lifespans: bool) -> None:
        self._replies = replies
        self._seconds = seconds
        self._enters_lifespans = enters_lifespans
        self._agents: dict[str, Agent] = {}
        self._states: dict[str, Any] = {}
        self._lifespans = contextlib.AsyncExitStack()

    def load(self, path: Path) -> None:
        try:
            with self._watchdog(max(self._seconds, _START_SECONDS)):
                self._agents = {agent.name: agent for agent in load_agents(path)}
            self._reply(Loaded(list(self._agents)))
        except TaskyardError as error:
            self._reply(Loaded(error=error.error))

    async def serve(self, requests: BinaryIO) -> NoReturn:
        while line := await asyncio.to_thread(requests.readline):
            self._reply(await self._try(msgspec.json.decode(line, type=Trial)))
        with self._watchdog(self._seconds), contextlib.suppress(Exception):
            await self._lifespans.aclose()
        sys.stdout.flush()
        os._exit(0)  # The code may have left threads or tasks that never end.

    async def _try(self, trial: Trial) -> Verdict:
        agent = self._agents[trial.run.agent]
        try:
            if self._enters_lifespans and agent.name not in self._states:
                with self._watchdog(max(self._seconds, _START_SECONDS)):
                    self._states[agent.name] = await self._lifespans.enter_async_context(agent.lifespan())
        except Exception as error:
            return Verdict("cannot_tell", f"The lifespan of {agent.name} raised {error!r}"[:300])
        try:
            with self._watchdog(self._seconds + _GRACE_SECONDS):
                async with asyncio.timeout(self._seconds):
                    return await judge(agent, trial, self._states)
        except TimeoutError:
            return Verdict(
                "cannot_tell", f"The code has not got through its history in {self._seconds:g} s.", has_hung=True
            )

    @contextlib.contextmanager
    def _watchdog(self, seconds: float) -> Iterator[None]:
        """End the process if the block takes longer, with its stack as the reply. It works even if Python is stuck."""
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._replies)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _reply(self, message: Loaded | Verdict) -> None:
        self._replies.write(msgspec.json.encode(message) + b"\n")
        self._replies.flush()


def _refuse_to_serve(*_: Any) -> NoReturn:
    raise ValueError('This serves the agent as the file is imported. Put it under `if __name__ == "__main__":`.')


def main(path: str, seconds: str, lifespans: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the code prints is no part of the report.
    Agent.run = Agent.serving = _refuse_to_serve  # type: ignore[method-assign, assignment]
    worker = _Worker(replies, float(seconds), enters_lifespans=bool(lifespans))
    worker.load(Path(path))
    uvloop.run(worker.serve(requests))


if __name__ == "__main__":
    main(*sys.argv[1:])
