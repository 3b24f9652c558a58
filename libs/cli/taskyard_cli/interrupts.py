"""Handles Ctrl-C, SIGTERM and SIGHUP, which ask a command to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator


def interrupt_on_stop() -> None:
    """Raise KeyboardInterrupt for any of them, so that `finally` blocks run."""
    for number in _interrupts():
        signal.signal(number, signal.default_int_handler)


@contextlib.contextmanager
def stop_requests() -> Iterator[asyncio.Queue[int]]:
    """Within a running loop, put them on a queue, and raise nothing."""
    loop = asyncio.get_running_loop()
    requests: asyncio.Queue[int] = asyncio.Queue()
    for number in _interrupts():
        loop.add_signal_handler(number, requests.put_nowait, number)
    try:
        yield requests
    finally:
        for number in _interrupts():
            loop.remove_signal_handler(number)
        interrupt_on_stop()


def _interrupts() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
