"""Claims: how a step that is not idempotent runs once, however often it is delivered."""

import asyncio
import time
import uuid
from collections.abc import Callable

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError, retry
from taskyard.contract.messages import encode

CLAIM_FORMAT = 1
_STREAM = streams.bucket_stream(streams.CLAIMS)


class _Record(msgspec.Struct, omit_defaults=True):
    format: int
    holder: str
    outcome: bytes | None = None
    tries: int = 0


class Claim:
    """One delivery's view of one step's claim. Every write is a compare-and-set."""

    def __init__(self, bus: Bus, agent: str, key: str, seconds: float) -> None:
        self._bus = bus
        self._subject = streams.bucket_subject(streams.CLAIMS, f"{agent}.{key}")
        self._seconds = seconds
        self._me = uuid.uuid4().hex
        self._revision = 0

    async def take(self) -> bool:
        """True if the step is ours to run, as of this moment."""
        while True:
            began = time.monotonic()
            if not await self._write(None):
                return False
            # After a freeze or an outage, the claim may have lapsed since it was written.
            if time.monotonic() - began < self._seconds / 3:
                return True

    async def renew(self, on_loss: Callable[[], object]) -> None:
        while True:
            await asyncio.sleep(self._seconds / 5)
            if not await self._write(None):
                on_loss()
                return

    async def store(self, outcome: bytes) -> bool:
        """False if another delivery closed the claim first."""
        return await self._write(outcome)

    async def wait(self, lapsed: bytes) -> bytes:
        """The holder's outcome. If the holder stops renewing, the claim is closed with `lapsed`."""
        seen, since = None, 0.0
        while True:
            asked = time.monotonic()
            try:
                revision, record = await self._read()
                if record is not None and record.outcome is not None:
                    return record.outcome
                # Only time in which the holder could have renewed counts against it.
                now = time.monotonic()
                if seen != (revision, self._bus.reconnects) or now - asked > self._seconds / 5:
                    seen, since = (revision, self._bus.reconnects), now
                elif now - since >= self._seconds:
                    body = encode(_Record(CLAIM_FORMAT, self._me, lapsed))
                    await jetstream.store(self._bus, self._subject, body, after=revision)
                    return lapsed
            except (UnavailableError, jetstream.ConflictError):
                seen = None
            await asyncio.sleep(min(0.25, self._seconds / 10))

    async def tries(self) -> int:
        """A count that outlives this process, for a message that may be what keeps crashing it."""
        _, record = await retry(self._read)
        return record.tries if record else 0

    async def set_tries(self, tries: int, *, patient: bool = True) -> None:
        body = encode(_Record(CLAIM_FORMAT, self._me, tries=tries))
        await jetstream.store_with_retries(self._bus, self._subject, body, patient=patient)

    async def count_try(self, change: int) -> int:
        await self.set_tries(tries := await self.tries() + change)
        return tries

    async def _read(self) -> tuple[int, _Record | None]:
        stored = await jetstream.get_direct(self._bus, _STREAM, self._subject)
        return (stored.sequence, msgspec.json.decode(stored.body, type=_Record)) if stored else (0, None)

    async def _write(self, outcome: bytes | None) -> bool:
        body = encode(_Record(CLAIM_FORMAT, self._me, outcome))
        while True:
            try:
                self._revision = await retry(
                    lambda: jetstream.store(self._bus, self._subject, body, after=self._revision)
                )
                return True
            except jetstream.ConflictError:
                revision, record = await retry(self._read)
            if record is not None and record.holder != self._me:
                return False
            if revision <= self._revision:
                await asyncio.sleep(0.05)  # A replica that lags gave the answer.
            # A write of ours had landed though its acknowledgement was lost.
            self._revision = max(revision, self._revision)
