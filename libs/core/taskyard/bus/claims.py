"""Claims make a step that is not idempotent run once, however often it is delivered.

The first delivery takes the claim, renews it while the tool runs, and stores the reply in it. Any other waits for that.
"""

import asyncio
import uuid
from collections.abc import Callable
from functools import partial

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket, Entry
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry

CLAIM_FORMAT = 1


class _Record(msgspec.Struct, omit_defaults=True):
    format: int
    holder: str
    reply: bytes | None = msgspec.field(default=None, name="outcome")
    tries: int = 0


class Claim:
    """One delivery's view of one step's claim. Every write is a compare-and-set."""

    def __init__(self, bus: Bus, agent: str, key: str, seconds: float) -> None:
        self._bus = bus
        self._bucket = Bucket(bus, streams.CLAIMS, _Record, direct=True)
        self._key = f"{agent}.{key}"
        self._seconds = seconds
        self._me = uuid.uuid4().hex
        self._revision = 0

    async def take(self) -> bool:
        """Try to take the claim. True if this delivery holds it as of this moment, and so may run the step."""
        while True:
            began = self._bus.now()
            if not await self._write(None):
                return False
            # After a freeze or an outage, the claim may have lapsed since it was written.
            if self._bus.now() - began < self._seconds / 3:
                return True

    async def renew(self, on_loss: Callable[[], object]) -> None:
        """Keep the claim until cancelled. `on_loss` is called if another delivery has closed it."""
        while True:
            await asyncio.sleep(self._seconds / 5)
            if not await self._write(None):
                on_loss()
                return

    async def store(self, reply: bytes) -> bool:
        """Close the claim with the step's reply. False if another delivery closed it first."""
        return await self._write(reply)

    async def wait(self, lapsed: bytes) -> bytes:
        """Wait for the holder's reply. If it stops renewing, close the claim with `lapsed` as the reply."""
        seen, since = None, 0.0
        while True:
            asked = self._bus.now()
            try:
                record, revision = await self._bucket.get(self._key)
                if record is not None and record.reply is not None:
                    return record.reply
                # Only time in which the holder could have renewed counts against it.
                now = self._bus.now()
                if seen != (revision, self._bus.reconnects) or now - asked > self._seconds / 5:
                    seen, since = (revision, self._bus.reconnects), now
                elif now - since >= self._seconds:
                    await self._bucket.put(self._key, _Record(CLAIM_FORMAT, self._me, lapsed), revision)
                    return lapsed
            except (UnavailableError, jetstream.ConflictError):
                seen = None
            await asyncio.sleep(min(0.25, self._seconds / 10))

    async def tries(self) -> int:
        """How often a message has been tried. It is stored, since the message may be what crashes this process."""
        record, _ = await retry(partial(self._bucket.get, self._key))
        return record.tries if record else 0

    async def set_tries(self, tries: int, *, wait_for_room: bool = True) -> None:
        write = partial(self._bucket.put, self._key, _Record(CLAIM_FORMAT, self._me, tries=tries))
        await retry(write, wait_for_room=wait_for_room)

    async def count_try(self, change: int) -> int:
        await self.set_tries(tries := await self.tries() + change)
        return tries

    async def _write(self, reply: bytes | None) -> bool:
        """False if another delivery holds the claim."""

        async def unless_taken(record: _Record | None) -> _Record | None:
            # A record of ours is a write that landed though its acknowledgement was lost.
            return None if record and record.holder != self._me else _Record(CLAIM_FORMAT, self._me, reply)

        before, after = await retry(lambda: self._bucket.update(self._key, unless_taken, Entry(None, self._revision)))
        if after is before:
            return False
        self._revision = after.revision
        return True


async def replace_reply(bus: Bus, key: str, reply: bytes) -> None:
    """Close a claim with another reply, if it was ever taken. It stays, so that a late delivery still runs nothing."""
    bucket = Bucket(bus, streams.CLAIMS, msgspec.Raw)
    if (await bucket.get(key)).revision:
        await bucket.put(key, msgspec.Raw(msgspec.json.encode(_Record(CLAIM_FORMAT, "", reply))))
