"""Runs a file's parser in a child process, so that no file can hang the agent, crash it or fill its memory."""

import contextlib
import gc
import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

import psutil

from taskyard import TaskyardError, ToolError

P = ParamSpec("P")
T = TypeVar("T")

_MIB = 1024**2
_POLL_SECONDS = 0.02
_SLOWEST = 5
"""The limit counts CPU time, so a busy machine refuses no file. By the clock, a call may take this many times more."""
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class BoundedProcess:
    """A child process for calls with a limit of time and memory each. It starts at the first, and again if one ends it.

    Use it in `with`, from one thread at a time.
    """

    def __init__(self, *, seconds: float = 20, mib: int = 512) -> None:
        self._seconds = seconds
        self._mib = mib
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a module's function in the child. Its arguments and its result are pickled.

        Raises:
            ToolError: `too_large` past a limit, `tool_failed` for a crash or an exception, and `unavailable` if the
                fault is not the file's. A TaskyardError of the function's own keeps its code and message.
        """
        try:
            code, value = self._exchange(pickle.dumps((self._seconds, function, args, kwargs)))
        except BaseException:
            self._stop()
            raise
        if code:
            raise ToolError(code, value)
        result: T = value
        return result

    def _exchange(self, request: bytes) -> tuple[Any, Any]:
        # Memory that an earlier file left in use must not count against this one.
        if self._child and (self._child.poll() is not None or _resident(self._child) > self._mib * _MIB / 3):
            self._stop()
        child = self._child = self._child or _start()
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(request)
            child.stdin.flush()
            self._watch(child)
            reply: tuple[Any, Any] = pickle.load(child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            if child.wait() == -signal.SIGPROF:
                raise self._too_slow() from None
            if child.returncode in (-signal.SIGTERM, -signal.SIGINT):
                raise ToolError("unavailable", "The process that read it was stopped.") from None
            raise ToolError("tool_failed", "It is damaged or too large: the process that read it crashed.") from None
        return reply

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        """Wait for the reply. Memory is polled, since macOS does not enforce RLIMIT_AS."""
        assert child.stdout
        until = time.monotonic() + self._seconds * _SLOWEST + 30
        with selectors.DefaultSelector() as selector:
            selector.register(child.stdout, selectors.EVENT_READ)
            while not selector.select(_POLL_SECONDS):
                if _resident(child) > self._mib * _MIB:
                    raise ToolError("too_large", f"It takes over {self._mib:,} MiB of memory to read.")
                if time.monotonic() > until:
                    raise self._too_slow()

    def _too_slow(self) -> ToolError:
        return ToolError("too_large", f"It takes over {self._seconds:g} s to read.")

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


def _start() -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [sys.executable, "-c", _CHILD, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Parsers print warnings, which would break a log of JSON lines.
        )
    except OSError as error:
        raise ToolError("unavailable", f"No process could be started to read it: {error.strerror}.") from None


def _resident(child: subprocess.Popen[bytes]) -> int:
    try:
        return psutil.Process(child.pid).memory_info().rss
    except psutil.Error:
        return 0


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve() -> None:
    """The child's side: answer calls until the parent closes the pipe."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a parser prints must not reach the pipe.
    gc.set_threshold(100_000)  # Parsers make millions of objects, and the default spends half their time on them.
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    while requests.peek(1):
        seconds, function, args, kwargs = pickle.load(requests)
        # The signal ends the process even in native code, and even if the parent has died.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            reply = pickle.dumps((None, function(*args, **kwargs)))
        except TaskyardError as error:
            reply = pickle.dumps(("invalid_input" if error.code == "invalid_task" else error.code, error.message))
        except BaseException as error:  # A panic in a Rust library is no Exception.
            cause = getattr(error, "strerror", None) or f"It is damaged: {str(error)[:200] or type(error).__name__}"
            reply = pickle.dumps(("tool_failed", f"{cause.rstrip('.')}."))
        signal.setitimer(signal.ITIMER_PROF, 0)
        replies.write(reply)
        replies.flush()
