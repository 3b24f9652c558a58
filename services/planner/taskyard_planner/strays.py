"""After a crash, NATS 2.9 can bring back queued messages that its consumer counts as done.

Nobody is ever given such a stray. It counts against its caller's queue for good, and a stray step looks like one that
is still running, so its task would wait for a reply that was lost. A new consumer delivers everything again, which
the journal and the claims make harmless.
"""

import asyncio
import logging
from collections import Counter

from taskyard import subjects
from taskyard.bus import jetstream, streams
from taskyard.errors import TaskyardError
from taskyard_planner.desk import Desk

log = logging.getLogger(__name__)

_SIGHTINGS = 3
"""A stream and its consumer are counted a moment apart, so one difference proves nothing."""


async def sweep(desk: Desk) -> None:
    sightings: Counter[tuple[str, str]] = Counter()
    while True:
        await asyncio.sleep(desk.settings.lease_seconds / 2)
        version = desk.bus.nats.connected_server_version
        if (version.major, version.minor) != (2, 9):
            continue
        try:
            queues = {(stream, desk.node.name): ">" for stream in (streams.TASKS, streams.WAKE)}
            for agent in {tool.agent for tool in await desk.catalog.tools()}:
                queues[streams.STEPS, agent] = subjects.step(agent, "*", "*")
            for (stream, consumer), subject in queues.items():
                if not await _has_strays(desk, stream, consumer, subject):
                    sightings[stream, consumer] = 0
                elif (seen := sightings[stream, consumer] + 1) < _SIGHTINGS:
                    sightings[stream, consumer] = seen
                else:
                    log.warning(
                        "%s holds messages that %s will never get, so its consumer starts afresh.", stream, consumer
                    )
                    sightings[stream, consumer] = 0
                    await jetstream.call(desk.bus, f"CONSUMER.DELETE.{stream}.{consumer}")  # It comes back by itself.
        except TaskyardError as error:
            log.debug("No sweep for now: %s", error)


async def _has_strays(desk: Desk, stream: str, consumer: str, subject: str) -> bool:
    before = (await jetstream.call(desk.bus, f"STREAM.INFO.{stream}"))["state"]
    if not before["messages"]:
        return False
    known = await jetstream.call(desk.bus, f"CONSUMER.INFO.{stream}.{consumer}")
    after = (await jetstream.call(desk.bus, f"STREAM.INFO.{stream}", {"subjects_filter": subject}))["state"]
    arrived = after["last_seq"] - before["last_seq"]
    return bool(sum(after.get("subjects", {}).values()) > known["num_pending"] + known["num_ack_pending"] + arrived)
