"""The running auditor's own check of its chain. One runs at a time, on a thread, and only when someone asks.

After a check it rests for a minute, or for twenty times as long as the check took, and repeats that verdict meanwhile.
"""

import asyncio
import time

from msgspec import Struct
from msgspec.structs import replace

from taskyard_auditor import times
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.storage import database
from taskyard_auditor.storage.store import Store
from taskyard_auditor.storage.verify import verify_database

_REST_SECONDS = 60
_REST_PER_WALK = 20
"""The pause after a check is this many times its length, so that checks take under a twentieth of the time."""
_WAIT_SECONDS = 0.8


class Verdict(Struct, kw_only=True):
    verified: bool | None = None
    """None until the first walk has ended."""
    checked_at: str | None = None
    """When that walk began, which is the moment that it speaks for."""
    events: int = 0
    """How many it went through."""
    problem: str | None = None
    sealed: int = 0
    """How many events there are now."""
    checking: int | None = None
    """How far a walk that is under way has come."""

    def despite(self, problem: str) -> "Verdict":
        """The verdict while events do not reach the chain, which is then not verified even if it is unbroken."""
        checked_at = self.checked_at or times.rfc3339(times.now())
        return replace(self, verified=False, problem=self.problem or problem, checked_at=checked_at)


class _StoppedError(Exception):
    pass


class ChainCheck:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last = Verdict()
        self._walk: asyncio.Task[None] | None = None
        self._due = 0.0
        self._reached = 0
        self._stopping = False

    async def verdict(self, *, again: bool = False) -> Verdict:
        if (self._walk is None or self._walk.done()) and (again or time.monotonic() >= self._due):
            self._reached = 0
            self._walk = asyncio.create_task(asyncio.to_thread(self._verify))
        assert self._walk
        ended, _ = await asyncio.wait([self._walk], timeout=_WAIT_SECONDS)
        if ended:
            self._walk.result()  # A database that cannot be reached is an error, and no verdict.
        verdict = self._last
        verdict.sealed, verdict.checking = self._store.head.position, None if ended else self._reached
        return verdict

    async def stop(self) -> None:
        self._stopping = True
        if self._walk:
            await asyncio.gather(self._walk, return_exceptions=True)

    def _verify(self) -> None:
        store, began = self._store, time.monotonic()
        verdict = Verdict(checked_at=times.rfc3339(times.now()))
        try:
            with database.plain_errors(store.folder):
                verified = verify_database(store.engine, store.folder, store.public_key, self._on_progress)
            verdict.verified, verdict.events = True, verified.position
        except BrokenError as error:
            verdict.verified, verdict.problem = False, error.message
            verdict.events = self._reached
        finally:
            ended = time.monotonic()
            self._due = ended + max(_REST_SECONDS, _REST_PER_WALK * (ended - began))
        self._last = verdict

    def _on_progress(self, position: int) -> None:
        if self._stopping:
            raise _StoppedError
        self._reached = position
