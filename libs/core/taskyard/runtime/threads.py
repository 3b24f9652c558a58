"""Runs blocking code off the event loop."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Any

started: contextvars.ContextVar[list[threading.Event] | None] = contextvars.ContextVar("started", default=None)
"""If it is set, each call adds an event to it, which is set when the call ends. A thread outlives a cancel."""


async def in_daemon_thread(call: Callable[[], Any]) -> Any:
    """Call a function in a new thread. In a pool, one that never returns would block later calls and the exit."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    ended = threading.Event()
    if (watched := started.get()) is not None:
        watched.append(ended)

    def settle(result: tuple[Any, BaseException | None]) -> None:
        if not done.done():
            done.set_result(result)

    def run() -> None:
        result: tuple[Any, BaseException | None]
        try:
            result = (call(), None)
        except BaseException as error:
            result = (None, error)
        ended.set()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(settle, result)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    output, error = await done
    if error is not None:
        raise error
    return output
