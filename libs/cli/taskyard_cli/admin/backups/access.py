"""How a backup reaches the streams: as the planner, the one user that may read and write them all."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import nats

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.login import load_login
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard_cli.admin.backups.archive import Message

AT_ONCE = 16
"""Messages that are read or written in one round trip."""
_ADVICE = "Set NATS_CREDS to the planner's credentials, or to a folder that holds them."


@contextlib.asynccontextmanager
async def as_planner(settings: Settings) -> AsyncIterator[Bus]:
    bus = Bus(settings.nats_url, subjects.service_inbox("planner"))
    options = bus.options(wait=False) | load_login(settings, "planner").options()
    try:
        connection = await nats.connect(**options)
    except (OSError, nats.errors.Error) as error:
        refusal = bus.cannot_connect(error)
        if refusal.code == "denied":
            refusal = TaskyardError("denied", f"NATS at {bus.address} wants other credentials. {_ADVICE}")
        raise refusal from None
    try:
        await bus.attach(connection)
        if not bus.has_jetstream:
            raise TaskyardError("unavailable", f"NATS at {bus.address} has no JetStream. Start it with -js.")
        try:
            await jetstream.call(bus, "INFO")
        except UnavailableError as error:
            raise TaskyardError("denied", f"{error} {_ADVICE}") if error.no_responders else error from None
        yield bus
    finally:
        await connection.close()


async def stream_infos(bus: Bus) -> dict[str, dict[str, Any]]:
    """The mesh's streams and buckets, and none of anyone else's in the same account."""
    found: list[dict[str, Any]] = []
    while True:
        page = await jetstream.call(bus, "STREAM.LIST", {"offset": len(found)})
        found += page["streams"] or ()
        if page.get("missing"):
            raise UnavailableError(f"JetStream cannot reach {', '.join(page['missing'])}.")
        if not page["streams"] or len(found) >= page["total"]:
            named = {info["config"]["name"]: info for info in found}
            return {name: info for name, info in named.items() if name.startswith(("TASKYARD_", "KV_taskyard_"))}


async def consumer_infos(bus: Bus, stream: str) -> list[dict[str, Any]]:
    names = (await jetstream.call(bus, f"CONSUMER.NAMES.{stream}"))["consumers"] or ()
    return [await jetstream.call(bus, f"CONSUMER.INFO.{stream}.{name}") for name in names]


async def get_message(bus: Bus, stream: str, sequence: int, or_next_on: str | None = None) -> Message | None:
    """The message at a sequence. With a subject, the first on it from there."""
    if or_next_on:
        stored = await jetstream.get_next(bus, stream, or_next_on, after=sequence - 1)
    else:
        stored = await jetstream.get_at(bus, stream, sequence)
    if stored is None:
        return None
    # NATS's own headers were conditions on that one write.
    headers = {name: value for name, value in stored.headers.items() if not name.lower().startswith("nats-")}
    return Message(f"{stream}:{stored.sequence}:{stored.nanoseconds}", stored.subject, stored.body, headers)
