"""Runs a stdio MCP server. The SDK's own transport would let it outlive a killed bridge, and log its secrets."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import IO, Any

import anyio
from mcp.shared.message import SessionMessage

from taskyard_bridge.config.entries import Entry
from taskyard_bridge.mcp_servers.replies import Replies
from taskyard_bridge.wire import MESSAGE_BYTES, decoded

log = logging.getLogger(__name__)

# This shell leads the server's process group. Its input closes however the bridge ends, and it then ends the group.
_WATCHDOG = 'trap "" HUP INT TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0'
_EXIT_SECONDS = 1.0


class Child:
    def __init__(
        self, entry: Entry, replies: Replies, safe_text: Callable[[str], str], ended: Callable[[], None]
    ) -> None:
        self.ending: str | None = None
        """How it ended, if it did so by itself."""
        self._entry = entry
        self._replies = replies
        self._safe_text = safe_text
        self._ended = ended
        self._last_lines: deque[str] = deque(maxlen=3)

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """A transport for `mcp.Client`."""
        incoming, received = anyio.create_memory_object_stream[SessionMessage | Exception](0)
        to_send, outgoing = anyio.create_memory_object_stream[SessionMessage](0)
        async with self._process() as process, incoming, received, to_send, outgoing, contextlib.AsyncExitStack() as io:
            stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, process.stdin)
            io.callback(stdin.close)
            stdout = await io.enter_async_context(_reader(process.stdout))
            stderr = await io.enter_async_context(_reader(process.stderr))

            async def write() -> None:
                async for sent in outgoing:
                    if not stdin.is_closing():
                        stdin.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

            async def read() -> None:
                with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    try:
                        while line := await stdout.readline():
                            if message := self._parse(line):
                                await incoming.send(message)
                    except ValueError:
                        self.ending = f"it sent a message of over {MESSAGE_BYTES:,} bytes"

            async def watch() -> None:
                # What it started may hold the pipes open after it has gone.
                while not reading.done() and process.poll() is None:
                    await asyncio.wait([reading], timeout=1)
                self._ended()
                await asyncio.wait([reading, reading_stderr], timeout=0.2)
                await _exits_within(process, 0.2)
                how = "closed its output" if process.returncode is None else f"exited with code {process.returncode}"
                said = f", after it said: {' '.join(self._last_lines)}" if self._last_lines else ""
                self.ending = self.ending or f"it {how}{said}"
                incoming.close()

            reading, reading_stderr = asyncio.create_task(read()), asyncio.create_task(self._read_stderr(stderr))
            for task in (reading, reading_stderr, asyncio.create_task(write()), asyncio.create_task(watch())):
                io.callback(task.cancel)
            yield received, to_send

    @contextlib.asynccontextmanager
    async def _process(self) -> AsyncIterator[subprocess.Popen[bytes]]:
        entry, pipe, nowhere = self._entry, subprocess.PIPE, subprocess.DEVNULL
        # Not asyncio's, since uvloop cannot put a child in another's group.
        watchdog = subprocess.Popen(  # noqa: ASYNC220
            ["/bin/sh", "-c", _WATCHDOG], stdin=pipe, stdout=nowhere, stderr=nowhere, env={}, process_group=0
        )
        process = None
        try:
            process = subprocess.Popen(  # noqa: ASYNC220
                [entry.command, *entry.args],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=entry.environment,
                cwd=entry.cwd,
                process_group=watchdog.pid,
            )
            yield process
        finally:
            try:
                # Its input is closed by now, which is how MCP asks a server to stop.
                with anyio.CancelScope(shield=True):
                    if process and not await _exits_within(process, _EXIT_SECONDS):
                        os.killpg(watchdog.pid, signal.SIGTERM)
                        await _exits_within(process, _EXIT_SECONDS)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(watchdog.pid, signal.SIGKILL)
                watchdog.communicate()
                if process:
                    process.kill()
                    process.wait()

    def _parse(self, line: bytes) -> SessionMessage | None:
        if message := self._replies.read(text := decoded(line)):
            return SessionMessage(message)
        self._log_line(text)  # A banner, or a stray print.
        return None

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while not stderr.at_eof():
            with contextlib.suppress(ValueError):
                self._log_line((await stderr.readline()).decode(errors="replace"))

    def _log_line(self, text: str) -> None:
        if line := self._safe_text(text):
            self._last_lines.append(line[:150])
            log.debug("%s: %s", self._entry.name, line)


@contextlib.asynccontextmanager
async def _reader(pipe: IO[bytes] | None) -> AsyncIterator[asyncio.StreamReader]:
    reader = asyncio.StreamReader(limit=MESSAGE_BYTES)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    with contextlib.closing(transport):
        yield reader


async def _exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    for _ in range(round(seconds / 0.01)):
        if process.poll() is not None:
            return True
        await asyncio.sleep(0.01)
    return False
