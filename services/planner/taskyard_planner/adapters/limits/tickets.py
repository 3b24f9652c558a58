"""Keeps the tickets of the steps that queue. The planner that holds a task writes them, and the limiter reads them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import limits, subjects
from taskyard.contract.errors import TaskyardError
from taskyard.journal import step_input
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard_planner import schemas
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.stores.catalog import IndexedCatalog
from taskyard_planner.engine.lines import Ticket

_STREAM = streams.bucket_stream(streams.LIMITS)
_TICKETS = streams.bucket_subject(streams.LIMITS, "ticket.*")
_LEASE_KEY = "planner.limiter"


class _Lease(msgspec.Struct):
    format: int
    holder: str
    until: float


class TicketStore:
    def __init__(self, bus: Bus, catalog: IndexedCatalog, max_value_bytes: int) -> None:
        self._bus = bus
        self._catalog = catalog
        self._max_value_bytes = max_value_bytes
        self._bucket = Bucket(bus, streams.LIMITS, Ticket)
        self._leases = Bucket(bus, streams.CLAIMS, _Lease)

    async def ticket_of(self, state: State, step: ToolStep) -> Ticket:
        """The ticket that a step with a place should have now."""
        index, place = await self._catalog.index(), step.place
        assert place is not None
        queued, key = place.queued, ""
        waits, holds_key = step.is_queued, place.holds_key and step.outcome is None
        tool = next(iter(index.by_name.get((queued.agent, queued.tool), ())), None)
        if tool and tool.exclusive and (waits or holds_key):
            with contextlib.suppress(TaskyardError):  # An input that cannot be filled in fails its step after the turn.
                given = step_input.filled_input(state, step, self._max_value_bytes)
                value = schemas.with_defaults(given, tool.input_schema).get(tool.exclusive)
                key = limits.exclusive_key(tool.name, value)
        return Ticket(
            format=limits.LIMITS_FORMAT,
            id=f"{state.start.run}-{step.index}",
            caller=state.caller,
            task_id=state.task_id,
            step=step.id,
            agent=queued.agent,
            tool=queued.tool,
            number=place.number,
            arrived_at=place.arrived_at,
            index=step.index,
            is_first=place.arrived_at == state.start.queued_at,
            priority=state.start.priority,
            key=key,
            waits=waits,
            holds_key=holds_key,
            reason=queued.reason,
            not_before=queued.not_before,
        )

    async def put(self, ticket: Ticket, revision: int | None = None) -> None:
        """With `revision`, it does nothing if the ticket has been written since."""
        with contextlib.suppress(jetstream.ConflictError):
            await retry(partial(self._bucket.put, f"ticket.{ticket.id}", ticket, revision))

    async def read(self, after: int) -> AsyncIterator[tuple[int, Ticket | None]]:
        """Each ticket that was written after a revision, with its own. It is None if this release cannot read it."""
        while stored := await jetstream.get_next(self._bus, _STREAM, _TICKETS, after):
            after, ticket = stored.sequence, None
            with contextlib.suppress(msgspec.DecodeError):
                ticket = msgspec.json.decode(stored.body, type=Ticket)
            yield after, ticket if ticket and ticket.is_known else None

    async def has_any(self) -> bool:
        return await jetstream.get_next(self._bus, _STREAM, _TICKETS, 0) is not None

    async def delete(self, revision: int) -> None:
        await self._bucket.delete(revision)

    async def on_change(self, listener: Callable[[], None]) -> None:
        """Call back when a ticket or a pause is written. A notice can be lost."""
        await self._bus.subscribe(f"{subjects.LIMITS_CHANGED}.>", lambda _: listener())

    async def lease(self, holder: str, seconds: float) -> bool:
        """Be the limiter for this long from now. False if another planner is."""

        async def unless_held(lease: _Lease | None) -> _Lease | None:
            if lease and lease.holder != holder and lease.until > now():
                return None
            return _Lease(limits.LIMITS_FORMAT, holder, now() + seconds)

        before, after = await retry(partial(self._leases.update, _LEASE_KEY, unless_held))
        return after is not before

    async def end_lease(self, holder: str) -> None:
        """If this planner is the limiter, let another be. It tries once."""
        lease, revision = await self._leases.get(_LEASE_KEY)
        if lease and lease.holder == holder:
            await self._leases.delete(revision)
