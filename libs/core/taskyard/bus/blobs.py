"""Blobs: values too large or too secret for a message, stored in chunks under `taskyard.blob.<owner>.<run>.`."""

import hashlib
import re
from functools import partial

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import Payload
from taskyard.contract.result import BlobRef

INLINE_BYTES = 64 * 1024
_CHUNK_BYTES = 512 * 1024

MESH = "mesh"
"""The owner of blobs that only the mesh's own services may read."""
SCOPER = "scoper"
"""The owner of blobs that the scoper reads."""

REPLY = "reply"
"""Stands in for the run, for a large reply that is about no task. NATS erases such a blob after `REPLY_SECONDS`."""
REPLY_SECONDS = 3600
_REPLY_SUBJECT = re.compile(rf"taskyard\.blob\.[^.]+\.({REPLY}|hour\d+)\.")


def of_caller(caller: str) -> str:
    return f"caller-{caller}"


def of_agent(agent: str) -> str:
    return f"agent-{agent}"


def prefix(owner: str, run: str) -> str:
    return f"taskyard.blob.{owner}.{run}."


def is_reply(subject: str) -> bool:
    """Whether a chunk belongs to a reply about no task. The first release named those by the hour, with no expiry."""
    return _REPLY_SUBJECT.match(subject) is not None


async def write(bus: Bus, owner: str, run: str, value: bytes, *, wait_for_room: bool = True) -> BlobRef:
    """Store a blob. It is named by its content, so writing a value twice stores it once."""
    digest = hashlib.sha256(value).hexdigest()
    subject = prefix(owner, run) + digest[:32]
    size = min(_CHUNK_BYTES, bus.room(None) // 2)
    starts = range(0, len(value), size)
    headers = {jetstream.TIME_TO_LIVE: str(REPLY_SECONDS)} if run == REPLY else None
    for index, start in enumerate(starts):
        store = partial(jetstream.store, bus, f"{subject}.{index}", value[start : start + size], headers)
        await retry(store, wait_for_room=wait_for_room)
    return BlobRef(subject, len(starts), len(value), digest)


async def read(bus: Bus, ref: BlobRef) -> bytes:
    value = bytearray()
    for index in range(ref.chunks):
        value += await _read_chunk(bus, f"{ref.subject}.{index}")
        if len(value) > ref.size:
            break
    if hashlib.sha256(value).hexdigest() != ref.sha256 or len(value) != ref.size:
        raise TaskyardError("not_found", f"The stored value {ref.subject} does not match its checksum.")
    return bytes(value)


async def _read_chunk(bus: Bus, subject: str) -> bytes:
    async def get() -> bytes:
        if chunk := await retry(partial(jetstream.get_direct, bus, streams.BLOBS, subject)):
            return chunk.body
        raise TaskyardError("not_found", f"The stored value {subject} is gone. Its task may have expired.")

    # In a cluster, the server that answers may not have the chunk yet.
    return await retry(get, on=TaskyardError, pauses=(0.02, 0.05, 0.1, 0.2, 0.5, 1))


async def erase(bus: Bus, owner: str, run: str) -> None:
    """Erase a run's blobs. The owner may be `*`."""
    await retry(partial(jetstream.call, bus, f"STREAM.PURGE.{streams.BLOBS}", {"filter": prefix(owner, run) + ">"}))


async def pack(bus: Bus, owner: str, run: str, value: bytes) -> Payload:
    """A value for a message to carry: the value itself if it is small, or else a blob's reference."""
    if len(value) <= INLINE_BYTES:
        return Payload(json=msgspec.Raw(value))
    return Payload(ref=await write(bus, owner, run, value))


async def unpack(bus: Bus, payload: Payload) -> bytes:
    return await read(bus, payload.ref) if payload.ref else bytes(payload.json)
