"""Hands back orphans: the tasks and wakes that were delivered, are not acknowledged, and that no planner holds.

NATS does not say which messages are out, or with whom. But a work queue keeps only what is not acknowledged, so they
are those that it still has, up to the last one that it delivered.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.connection import Bus
from taskyard.contract.errors import TaskyardError
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.ports import FindUnheld

_CONSUMER = "planner"
_FIRST_RANGE = 8
_ASKED_AT_ONCE = 256


async def hand_back(bus: Bus, find_unheld: FindUnheld, timers_until: float) -> None:
    async def nak_unheld(stream: str, sequences: list[int], last_delivery: int) -> None:
        # Planners are asked just before, since one may have been given a message whose lease has run out.
        for sequence in await find_unheld(stream, sequences) if sequences else ():
            # The server goes by the message's sequence. The number of the delivery only has to be a recent one.
            await bus.publish(f"$JS.ACK.{stream}.{_CONSUMER}.1.{sequence}.{last_delivery}.0.0", b"-NAK")

    async def search(stream: str, after: int, last: int, last_delivery: int) -> None:
        found: list[int] = []
        while after < last and (stored := await jetstream.get_next(bus, stream, ">", after)):
            after = stored.sequence
            if after <= last and not (stream.startswith(streams.WAKE) and _is_timer_after(stored.body, timers_until)):
                found.append(after)
            if len(found) == _ASKED_AT_ONCE:
                await nak_unheld(stream, found, last_delivery)
                found = []
        await nak_unheld(stream, found, last_delivery)

    layout = await partitions.in_use(bus)
    try:
        async with asyncio.TaskGroup() as searches:
            for stream in (name for each in layout.partitions for name in (each.tasks, each.wakes)):
                info = await jetstream.call(bus, f"CONSUMER.INFO.{stream}.{_CONSUMER}")
                delivered = info["delivered"]
                for after, last in _ranges(info["ack_floor"]["stream_seq"], delivered["stream_seq"]):
                    searches.create_task(search(stream, after, last, delivered["consumer_seq"]))
    except ExceptionGroup as errors:  # Before Python 3.11.4, `except*` would wrap the error in a group again.
        _, unforeseen = errors.split(TaskyardError)
        raise (unforeseen or errors.exceptions[0]) from None


def _ranges(after: int, last: int) -> Iterator[tuple[int, int]]:
    """Ranges that grow towards the past, so that new messages do not wait behind the timers of many parked tasks."""
    size = _FIRST_RANGE
    while last > after:
        yield max(last - size, after), last
        last, size = last - size, size + size // 4


def _is_timer_after(body: bytes, moment: float) -> bool:
    with contextlib.suppress(TaskyardError, *wakes.UNREADABLE):
        return isinstance(wake := wakes.decode(body), wakes.Timer) and wake.at > moment
    return False
