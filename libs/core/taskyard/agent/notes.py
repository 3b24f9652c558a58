"""Sends a running tool's notes of progress to the planners, a few times a second at most.

Notes are stored nowhere. The latest is repeated each second, so a planner that has just started soon has it.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn

from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import NOTE_CHARS, Attempt, AttemptNote

_GAP_SECONDS = 0.2
_REPEAT_SECONDS = 1.0
"""Notes are stored nowhere, so a planner that has just started knows only those that are repeated."""
_MASKED_CHARS = 8 * NOTE_CHARS
"""A text is masked before it is cut, or a part of a secret could be left."""


class Noted(Coroutine[Any, Any, None]):
    """What `progress` gives. The note is taken already, so a plain function need not await it."""

    def __init__(self, *, gives_way: bool = False) -> None:
        self._gives_way = gives_way

    def __await__(self) -> Generator[Any, Any, None]:
        if self._gives_way:  # A tool that awaits nothing else would keep its own notes from being sent.
            yield from asyncio.sleep(0.002).__await__()

    def send(self, _: Any) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, value: Any = None, _: Any = None) -> NoReturn:
        raise value or error

    def close(self) -> None:
        pass


def checked_fraction(fraction: float | None) -> float | None:
    """It is rounded first, since a sum of tenths may come to a little over 1."""
    if fraction is not None and not 0 <= (fraction := round(float(fraction), 9)) <= 1:
        raise ValueError(f"fraction is {fraction}, and must be from 0 to 1.")
    return fraction


class Notes:
    """The latest note of one attempt, and of each of its local steps, by key. Any thread may `take` one."""

    def __init__(self, bus: Bus, agent: str, attempt: Attempt, mask: Callable[[str], str]) -> None:
        self._bus = bus
        self._subject = subjects.notes(agent)
        self._attempt = attempt
        self._mask = mask
        self._loop = asyncio.get_running_loop()
        self._latest: dict[str, tuple[str, float | None]] = {}
        self._sent: dict[str, tuple[str, float | None]] = {}
        self._has_news = False
        self._is_closed = False
        self._gave_way_at = 0.0
        self._woken = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    def take(self, text: str, fraction: float | None, key: str = "") -> Noted:
        self._latest[key] = text, fraction
        if not self._has_news:
            self._has_news = True
            with contextlib.suppress(RuntimeError):  # The loop has closed, and the tool's thread has not.
                self._loop.call_soon_threadsafe(self._wake)
        if gives_way := time.monotonic() - self._gave_way_at > _GAP_SECONDS / 2:
            self._gave_way_at = time.monotonic()
        return Noted(gives_way=gives_way)

    async def end(self, key: str = "") -> None:
        """Send the last note of a function that has ended, if that was held back."""
        note, sent = self._latest.pop(key, None), self._sent.pop(key, None)
        if note and note != sent:
            await self._send(key, *note)

    def close(self) -> None:
        self._is_closed = True
        if self._sender:
            self._sender.cancel()

    def _wake(self) -> None:
        self._woken.set()
        if self._sender is None and not self._is_closed:
            self._sender = asyncio.create_task(self._keep_sending())

    async def _keep_sending(self) -> None:
        repeat_at = time.monotonic() + _REPEAT_SECONDS
        while True:
            self._woken.clear()
            self._has_news = False
            if time.monotonic() >= repeat_at:
                repeat_at = time.monotonic() + _REPEAT_SECONDS
                self._sent.clear()
            for key in list(self._latest):
                if (note := self._latest.get(key)) and note != self._sent.get(key):
                    self._sent[key] = note
                    await self._send(key, *note)
            await asyncio.sleep(_GAP_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(repeat_at - time.monotonic()):
                    await self._woken.wait()

    async def _send(self, key: str, text: str, fraction: float | None) -> None:
        if not self._bus.nats.is_connected:
            return  # No reply should wait for a note.
        attempt, shown = self._attempt, self._mask(text[:_MASKED_CHARS])[:NOTE_CHARS]
        note = AttemptNote(
            run=attempt.run, step=attempt.step, attempt=attempt.attempt, key=key, text=shown, fraction=fraction
        )
        with contextlib.suppress(UnavailableError):
            await self._bus.publish(self._subject, encode(note))
