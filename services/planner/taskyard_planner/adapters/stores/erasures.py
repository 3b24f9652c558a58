"""The erasures that have been asked for and are not complete. Any planner may see one through."""

import contextlib
from collections.abc import AsyncIterator

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.contract.messages.erasure import Holders

_FORMAT = 1


class Order(msgspec.Struct, kw_only=True):
    """It covers the task with `task_id`, or else those with `labels`, or else `holders`."""

    format: int = _FORMAT
    id: str
    by: str
    owner: str | None
    task_id: str | None = None
    labels: dict[str, str] = {}
    sees_all: bool = False
    """Whether its report may name other callers' tasks."""
    holders: Holders | None = None
    """Set if a tool asked. Then every task that took the content from one of these, or gave it, is erased too."""
    before: float
    asked_at: float
    due: float = 0.0
    """Until then a planner is at it, or it pauses after a try."""


class ErasureStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._bucket = Bucket(bus, streams.ERASURES, Order)

    async def put(self, order: Order, revision: int | None = None) -> int | None:
        """The order's new revision, or None if it no longer has the one given."""
        try:
            return await self._bucket.put(order.id, order, revision)
        except jetstream.ConflictError:
            return None

    async def remove(self, order: Order) -> None:
        subject = streams.bucket_subject(streams.ERASURES, order.id)
        await jetstream.call(self._bus, f"STREAM.PURGE.{streams.bucket_stream(streams.ERASURES)}", {"filter": subject})

    async def all(self) -> AsyncIterator[tuple[Order, int]]:
        """Each order with its revision. One from a newer release is left for that."""
        stream, subject = streams.bucket_stream(streams.ERASURES), streams.bucket_subject(streams.ERASURES, "*")
        found, sequence = [], 0
        while stored := await jetstream.get_next(self._bus, stream, subject, sequence):
            found.append(stored)
            sequence = stored.sequence
        for stored in found:
            with contextlib.suppress(msgspec.DecodeError):
                if (order := msgspec.json.decode(stored.body, type=Order)).format <= _FORMAT:
                    yield order, stored.sequence
