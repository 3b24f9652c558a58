"""Keeps all of an agent's replicas together within a number of requests in flight."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator

import msgspec

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.runtime.service import current_node

log = logging.getLogger(__name__)

FORMAT = 1
_LONGEST_WAIT = 20.0
_LEASE_SECONDS = 10.0
"""How long a replica that has died keeps its places."""
_RENEW_SECONDS = 2.0
_SHARING_SECONDS = 5.0
_POLL_SECONDS = 0.05


class _Queue(msgspec.Struct, frozen=True):
    format: int = FORMAT
    tickets: dict[str, float] = {}
    """When each ticket's lease ends, in the order that they came. The first few are in flight."""


class ConcurrencyLimit:
    """The most requests that may be in flight at once, for all replicas and all providers that are given this.

    Make it in the agent's lifespan.

    Args:
        name: The service's name, for messages. It also names the limit among the agent's replicas.
        most: How many requests.
    """

    def __init__(self, name: str, most: int) -> None:
        if most < 1:
            raise ValueError(f"A limit of {most} requests at once would allow none.")
        self._name = name
        self._most = most
        self._node = current_node.get()
        self._own_share = asyncio.Semaphore(most)
        self._lock = asyncio.Lock()
        self._keepers: set[asyncio.Task[None]] = set()
        self._alone = False

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Hold one of the places, or raise `rate_limited` if none comes free in time."""
        granted, done = asyncio.Event(), asyncio.Event()
        # A task of its own, so that the place is given back though this one is cancelled.
        self._keepers.add(keeper := asyncio.create_task(self._keep(granted, done)))
        keeper.add_done_callback(self._keepers.discard)
        try:
            if not await _is_set_within(granted, _LONGEST_WAIT):
                message = f"{self._name} takes {self._most} requests at once, and too many are waiting. Try again."
                raise ToolError("rate_limited", message, retry_after=1)
            yield
        finally:
            done.set()

    async def _keep(self, granted: asyncio.Event, done: asyncio.Event) -> None:
        ticket = uuid.uuid4().hex
        async with self._own_share:
            if done.is_set():
                return
            while not done.is_set():
                if await self._place_of(ticket, stays=True) < self._most:
                    granted.set()
                await _is_set_within(done, _RENEW_SECONDS if granted.is_set() else _POLL_SECONDS)
            await self._place_of(ticket, stays=False)

    async def _place_of(self, ticket: str, *, stays: bool) -> int:
        """Join the shared queue, stay in it or leave it. The place is 0 if there is none, or it cannot be reached."""
        if self._node is None:
            return 0

        async def change(stored: _Queue | None) -> _Queue | None:
            queue, now = stored or _Queue(), time.time()
            if queue.format != FORMAT:
                raise TaskyardError("conflict", f"Other replicas write format {queue.format}, and it reads {FORMAT}.")
            tickets = {each: end for each, end in queue.tickets.items() if end > now and (stays or each != ticket)}
            if stays and tickets.get(ticket, 0) <= now + _LEASE_SECONDS - _RENEW_SECONDS:
                tickets[ticket] = now + _LEASE_SECONDS
            return None if tickets == queue.tickets else _Queue(tickets=tickets)

        bucket = Bucket(self._node.bus, streams.PACES, _Queue, direct=True)
        key = f"{self._node.name}.{subjects.encode_id(f'{self._name.lower()} in flight')}"
        try:
            async with asyncio.timeout(_SHARING_SECONDS), self._lock:
                _, entry = await bucket.update(key, change)
        except (TaskyardError, TimeoutError, msgspec.DecodeError) as error:
            if not self._alone:
                cause = str(error) or "NATS was too slow."
                log.warning("This replica counts its requests to %s alone for now. %s", self._name, cause)
            self._alone = True
            return 0
        self._alone = False
        return list(entry.value.tickets).index(ticket) if stays and entry.value else 0


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
