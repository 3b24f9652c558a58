"""The connection to one MCP server, A2A agent or NATS service. It reconnects, and keeps its list of tools fresh.

A call that could not be sent is `unavailable`, and is retried even if its tool is not idempotent, since nothing ran.
"""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx2
from prometheus_client import Counter, disable_created_metrics

from taskyard import Context, TaskyardError, ToolError
from taskyard.providers import mask, span
from taskyard_bridge.auth import Credentials, RefusedError
from taskyard_bridge.config.entries import Entry

log = logging.getLogger(__name__)
E = TypeVar("E", bound=BaseException)

CONNECT_SECONDS = 45.0
REFRESH_SECONDS = 60.0
"""How often tools are listed unasked: not every server announces a change, and a notice can be lost."""
_PROBE_SECONDS = 10.0
_SETTLE_SECONDS = 0.05
"""Gathers a burst of notices into one listing."""
NOT_REPEATED = "The tool is not idempotent, so it was not called again. Check whether it took effect."

disable_created_metrics()  # type: ignore[no-untyped-call]
_CALLS = Counter(
    "taskyard_bridge_calls",
    "Calls to the bridge's entries: `ok`, an error's code, or `stopped` by a cancel or the step's time limit.",
    ["entry", "outcome"],
)


@dataclass
class RemoteTool:
    """What a server or an agent says of one of its tools. None of it is checked yet."""

    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)
    read_only: bool = False
    destructive: bool = True
    idempotent: bool = False


class LostError(Exception):
    """The connection failed during a call. Unless `sent` is false, the call may have taken effect."""

    def __init__(self, *, sent: bool = True) -> None:
        self.sent = sent


class UnreadableError(Exception):
    """A call was answered, so it may have taken effect, but its reply cannot be read."""


class Remote(ABC):
    may_start_late = False
    """Whether the bridge starts without it, even if no other entry answers."""
    refresh_seconds: float | None = None
    """In place of `REFRESH_SECONDS`."""
    longest_pause = 30.0
    """Between two tries to connect."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.tools: list[RemoteTool] = []
        self.skills: dict[str, str] = {}
        """The text of each SKILL.md, by its address."""
        self.problem: str | None = None
        """Why it is not connected."""
        self.tried = asyncio.Event()
        """Set once the first try to connect has ended, either way."""
        self.stopping = False
        """Set before `stay_connected` is cancelled, since the MCP SDK can turn a cancel into an error."""
        self._credentials = Credentials(entry)
        self._settled = asyncio.Event()
        """Clear while calls must wait to learn whether it is connected."""
        self._stale = asyncio.Event()
        """Set to have the tools listed again."""
        self._calls = 0
        self._warned: set[str] = set()

    @abstractmethod
    def _connect(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    @abstractmethod
    async def _list(self) -> None:
        """Set `tools` and `skills`."""

    @abstractmethod
    async def _call(self, tool: str, input: dict[str, Any], ctx: Context) -> Any: ...

    def own_options(self, tool: RemoteTool, usual: dict[str, Any]) -> dict[str, Any]:
        """The options of one of its tools, given those that any remote's would have."""
        return usual

    async def stay_connected(self, changed: Callable[[], None]) -> None:
        """Stay connected until cancelled. `changed` is called after each listing and each failure."""
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                await self._hold_connection(changed)
            except Exception as error:
                if self.stopping:
                    return
                problem = self._explain(error)
            if problem != self.problem:
                log.warning("%s is not connected: %s. The bridge will try again.", self.entry.name, problem)
            lasted = self.problem is None and time.monotonic() - began > 2 * CONNECT_SECONDS
            pause = 0.0 if lasted else min(max(2 * pause, 0.25), self.longest_pause)
            was_connected, self.problem = self.problem is None, problem
            self.tried.set()
            changed()
            if was_connected and self._calls:
                continue  # They wait for a new connection.
            self._stale.clear()
            self._settled.set()
            await self._until_stale(pause)
            self._settled.clear()

    def relay(self, tool: str, *, idempotent: bool) -> Callable[..., Any]:
        """A tool's function that passes its input on to this remote's tool."""

        async def function(input: dict[str, Any], ctx: Context) -> Any:
            # In this span, the SDKs find none of the caller's baggage to send on.
            with span(f"call {self.entry.name}", {"gen_ai.tool.name": tool}):
                outcome = "stopped"
                try:
                    output = await self._relay(tool, input, ctx, idempotent=idempotent)
                    outcome = "ok"
                except ToolError as error:
                    outcome = error.code
                    raise
                finally:
                    _CALLS.labels(self.entry.name, outcome).inc()
                return output

        return function

    async def _relay(self, tool: str, input: dict[str, Any], ctx: Context, *, idempotent: bool) -> Any:
        name = self.entry.name
        self._calls += 1
        try:
            try:
                return await self._call_connected(tool, input, ctx)
            except LostError as loss:
                if loss.sent:
                    raise
            return await self._call_connected(tool, input, ctx)
        except LostError as loss:
            cause = self._explain(loss.__cause__ or loss)
            if idempotent or not loss.sent:
                raise ToolError("unavailable", f"{name} did not answer: {cause}.", ran=loss.sent) from None
            message = f"The connection to {name} failed during the call: {cause}. {NOT_REPEATED}"
            raise ToolError("outcome_unknown", message) from None
        except UnreadableError as error:
            message = f"The reply of {name} cannot be read: {self._explain(error)}."
            if idempotent:
                raise ToolError("tool_failed", message) from None
            raise ToolError("outcome_unknown", f"{message} {NOT_REPEATED}") from None
        finally:
            self._calls -= 1

    def warn(self, message: str) -> None:
        """Log a warning once, however often the tools are listed."""
        if message not in self._warned and len(self._warned) < 200:
            self._warned.add(message)
            log.warning("%s: %s", self.entry.name, self.safe_text(message))

    def safe_text(self, text: str, most: int = 500) -> str:
        """A remote's text, made safe for a log or an error: one printable line, with the entry's secrets masked."""
        return printable(" ".join(mask(text, tuple(self.entry.secrets)).split()), most)

    def _check_connection(self) -> None:
        """Hold calls back until a listing has shown that the connection works, or a new one is made."""
        self._settled.clear()
        self._stale.set()

    async def _hold_connection(self, changed: Callable[[], None]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            timer = await stack.enter_async_context(asyncio.timeout(CONNECT_SECONDS))
            await stack.enter_async_context(self._connect())
            stack.callback(self._settled.clear)
            self._stale.clear()
            await self._list()
            timer.reschedule(None)
            if self.problem:
                log.info("%s is connected.", self.entry.name)
            self.problem = None
            self._settled.set()
            self.tried.set()
            while True:
                changed()
                await self._until_stale(self.refresh_seconds or REFRESH_SECONDS)
                await self._refresh()

    async def _refresh(self) -> None:
        is_check = not self._settled.is_set()
        self._stale.clear()
        try:
            async with asyncio.timeout(_PROBE_SECONDS if is_check else CONNECT_SECONDS):
                await self._list()
        except Exception:
            # A server may be too busy with a call to list its tools, and a new connection would end that call.
            if is_check or not self._calls:
                raise
        if is_check:
            self._settled.set()

    async def _until_stale(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stale.wait()
        await asyncio.sleep(_SETTLE_SECONDS)

    async def _call_connected(self, tool: str, input: dict[str, Any], ctx: Context) -> Any:
        name = self.entry.name
        if self.problem:
            self._check_connection()
        await self._settled.wait()
        if self.problem:
            raise ToolError("unavailable", f"{name} is not connected: {self.problem}.", ran=False)
        try:
            # A server may repeat its key, in a dump of its environment or of a request.
            return mask(await self._call(tool, input, ctx), tuple(self.entry.credentials))
        except ToolError as error:
            message = self.safe_text(error.message, 1500)
            raise ToolError(error.code, message, retry_after=error.retry_after, ran=error.ran) from None
        except UnreadableError:
            raise
        except Exception as error:
            if refused := cause_of(error, RefusedError):
                message = f"{name} was not called: {self.safe_text(str(refused))}."
                raise ToolError(refused.code, message, retry_after=refused.retry_after) from None
            if isinstance(error, LostError):
                self._check_connection()
                raise
            raise ToolError("tool_failed", f"{name} failed: {self._explain(error)}.") from None

    def _explain(self, error: BaseException) -> str:
        if known := cause_of(error, RefusedError) or cause_of(error, TaskyardError):
            text = str(known)
        elif network := cause_of(error, httpx2.RequestError):
            text = f"{type(network).__name__}: {network}".removeprefix("RequestError: ")
        elif status := cause_of(error, httpx2.HTTPStatusError):
            text = f"HTTP {status.response.status_code}"
        else:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            text = "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
        return self.safe_text(text).rstrip(".: ") or type(error).__name__


def about_step(ctx: Context) -> dict[str, str]:
    """What a remote is told of the step that calls it, in MCP's `_meta` or an A2A message's metadata."""
    return {f"taskyard/{name}": getattr(ctx, name) for name in ("idempotency_key", "caller", "task_id", "step")}


async def cancel_all(*tasks: asyncio.Task[None]) -> None:
    """Cancel tasks and wait for them, cancelling again if a library swallows it."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=3)


def cause_of(error: BaseException | None, kind: type[E]) -> E | None:
    """The error of this kind, however the SDKs have wrapped or grouped it."""
    if error is None or isinstance(error, kind):
        return error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, (cause_of(each, kind) for each in inner)), None)


def as_lost(error: BaseException) -> LostError:
    return LostError(sent=not (cause_of(error, httpx2.ConnectError) or cause_of(error, httpx2.ConnectTimeout)))


def printable(text: str, most: int) -> str:
    """Text without control and invisible characters, which can hide words that only a model reads."""
    kept = "".join(char for char in text[: 2 * most] if char.isprintable() or char in "\n\t\xa0\u200c\u200d")
    return kept if len(kept) <= most else kept[: most - 1] + "…"
