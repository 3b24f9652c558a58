"""The command's side of the worker process."""

import asyncio
import contextlib
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Self

import msgspec

from taskyard import TaskyardError
from taskyard_cli.validation.trials.messages import Loaded, Trial, Verdict

_MOST_HANGS = 3
"""In a row, for the runs of one workflow that began under one version. The rest of those are not tried."""
_FRAME = re.compile(r'File "(.+)", line (\d+)')


class CodeUnderTrial:
    """The agents of one file, in a process that is started again whenever their code has ended it."""

    def __init__(self, path: Path, seconds: float, *, enters_lifespans: bool) -> None:
        self.path = path
        self.agents: list[str] = []
        self._arguments = (str(path), str(seconds), "1" if enters_lifespans else "")
        self._process: asyncio.subprocess.Process | None = None
        self._hangs: Counter[tuple[object, ...]] = Counter()

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._stop(at_once=True)
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._stop(at_once=kind is not None)

    async def judge(self, trial: Trial) -> Verdict:
        group = trial.run.agent, trial.run.workflow, trial.run.version
        if self._hangs[group] >= _MOST_HANGS:
            return Verdict("cannot_tell", f"It was not tried, since the code hung or exited on {_MOST_HANGS} in a row.")
        process = self._process or await self._start()
        assert process.stdin is not None
        with contextlib.suppress(ConnectionError):
            process.stdin.write(msgspec.json.encode(trial) + b"\n")
            await process.stdin.drain()
        reply = await self._read(process)
        if isinstance(reply, str):
            verdict = Verdict("cannot_tell", f"The code {reply}.", has_hung=True)
        else:
            verdict = msgspec.json.decode(reply, type=Verdict)
        self._hangs[group] = self._hangs[group] + 1 if verdict.has_hung else 0
        return verdict

    async def _start(self) -> asyncio.subprocess.Process:
        command = (sys.executable, "-P", "-m", "taskyard_cli.validation.trials.worker", *self._arguments)
        pipe = asyncio.subprocess.PIPE
        process = self._process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        reply = await self._read(process)
        if isinstance(reply, str):
            raise TaskyardError("invalid_input", f"As it is imported, {self.path} {reply}.")
        loaded = msgspec.json.decode(reply, type=Loaded)
        if loaded.error:
            raise TaskyardError(loaded.error.code, loaded.error.message)
        self.agents = loaded.agents
        return process

    async def _read(self, process: asyncio.subprocess.Process) -> bytes | str:
        """The worker's next reply, or if it has ended, words for what the code did."""
        assert process.stdout is not None
        line = await process.stdout.readline()
        if line.startswith(b"{"):
            return line
        stacks = (await process.stdout.read()).decode(errors="replace")
        status, self._process = await process.wait(), None
        if not line.startswith(b"Timeout"):
            return f"ends its process, with status {status}"
        frames = _FRAME.findall(stacks.rpartition("Thread 0x")[2])  # The main thread comes last.
        own = [frame for frame in frames if Path(frame[0]).parent == self.path.resolve().parent] or frames
        return "blocks past the time limit" + (f", at {Path(own[0][0]).name}, line {own[0][1]}" if own else "")

    async def _stop(self, *, at_once: bool) -> None:
        if process := self._process:
            assert process.stdin is not None
            process.stdin.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 0 if at_once else float(self._arguments[1]))
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
