"""The JetStream calls that Taskyard makes, and their errors. Unlike nats-py's, they work across accounts."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from taskyard.bus import nats_internals
from taskyard.bus.connection import Bus, Headers, UnavailableError
from taskyard.contract.errors import TaskyardError

EXPECTED_SEQUENCE = "Nats-Expected-Last-Subject-Sequence"
TIME_TO_LIVE = "Nats-TTL"

_ALWAYS_REFUSED = {"Nats-Expected-Stream": "none"}
# The server's error numbers.
_WRONG_STREAM = 10060
_WRONG_SEQUENCE = (10071, 10164)
_NO_MESSAGE = (10037, 10043, 10057)
_NO_STREAM = 10059
_NOT_ENABLED = (10039, 10076)
_FULL = (10002, 10023, 10028, 10047, 10077)


class _ApiError(msgspec.Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class _Ack(msgspec.Struct):
    stream: str = ""
    seq: int = 0
    error: _ApiError | None = None


_decode_ack = msgspec.json.Decoder(_Ack).decode


class ConflictError(Exception):
    """The subject's last sequence was not the expected one."""


class FullError(UnavailableError):
    """A queue, the store or the disk is full, so the message was not stored."""


class DiskError(FullError):
    """The server could not write to its disk, which is most often full. It must be restarted once there is room."""

    def __init__(self) -> None:
        super().__init__("NATS cannot write to its disk, which may be full.")


class NoStreamError(UnavailableError):
    """The stream has not been created yet, or was in memory when its server stopped."""


class NotEnabledError(UnavailableError):
    """The server or the account has no JetStream."""


class NoRoomError(TaskyardError):
    """The store is full, and the writer chose not to wait."""

    def __init__(self, full: FullError) -> None:
        super().__init__("overloaded", f"{full} An operator must free some space.")


class RefusedError(TaskyardError):
    """The server refused a call, and would refuse it again."""

    def __init__(self, error: _ApiError) -> None:
        super().__init__("unavailable", f"NATS refused a JetStream call: {error.description}.")
        self.number = error.err_code


class Stored(NamedTuple):
    """A message in a stream. A direct read gives only the first three fields."""

    subject: str
    sequence: int
    body: bytes
    headers: Headers = {}  # noqa: RUF012
    nanoseconds: int = 0
    """When it was stored."""


class _Got(msgspec.Struct):
    subject: str
    seq: int
    time: str
    data: bytes = b""
    hdrs: bytes = b""


def _failure(error: _ApiError) -> Exception:
    if error.err_code in _WRONG_SEQUENCE:
        return ConflictError(error.description)
    if "no space left" in error.description:  # These are the operating system's words, under any of several numbers.
        return DiskError()
    if error.err_code in _FULL:
        return FullError(f"NATS has no room: {error.description}.")
    not_ready = f"JetStream is not ready: {error.description}."
    if error.err_code == _NO_STREAM:
        return NoStreamError(not_ready)
    if error.err_code in _NOT_ENABLED:
        return NotEnabledError(not_ready)
    if error.code in (429, 503):
        return UnavailableError(not_ready)
    return RefusedError(error)


async def store(
    bus: Bus, subject: str, body: bytes, headers: Headers | None = None, *, after: int | None = None
) -> int:
    """Store a message and return its sequence. With `after`, only if that is still the subject's last sequence."""
    if after is not None:
        headers = {**(headers or {}), EXPECTED_SEQUENCE: str(after)}
    return (await store_anywhere(bus, subject, body, headers))[1]


async def store_anywhere(bus: Bus, subject: str, body: bytes, headers: Headers | None) -> tuple[str, int]:
    """Store a message, and return its stream and sequence. A subject mapping in NATS may choose the stream."""
    # A server whose disk has failed drops a message and says nothing. So a slow write is followed by a message that is
    # always refused: one server answers in order, and if that refusal comes first, the write was dropped. In a cluster,
    # the refusal could overtake the acknowledgement.
    follow_up = None if bus.is_clustered else _ALWAYS_REFUSED
    ack = _decode_ack((await bus.request(subject, body, headers, follow_up=follow_up)).data)
    if ack.error is not None:
        raise DiskError() if ack.error.err_code == _WRONG_STREAM else _failure(ack.error)
    return ack.stream, ack.seq


async def call(bus: Bus, endpoint: str, request: dict[str, Any] | None = None) -> dict[str, Any]:
    """Call JetStream's API, at an endpoint such as `STREAM.INFO.<name>`."""
    reply = await bus.request(f"$JS.API.{endpoint}", msgspec.json.encode(request) if request else b"")
    answer: dict[str, Any] = msgspec.json.decode(reply.data)
    if "error" in answer:
        raise _failure(msgspec.convert(answer["error"], _ApiError))
    return answer


async def _get(bus: Bus, stream: str, request: dict[str, Any]) -> Stored | None:
    """Read a message from the stream's leader, so that it is never stale."""
    try:
        got = msgspec.convert((await call(bus, f"STREAM.MSG.GET.{stream}", request))["message"], _Got)
    except RefusedError as error:
        if error.number in _NO_MESSAGE:
            return None
        raise
    seconds, _, fraction = got.time.removesuffix("Z").partition(".")
    nanoseconds = int(datetime.fromisoformat(f"{seconds}Z").timestamp()) * 10**9 + int(fraction.ljust(9, "0"))
    return Stored(got.subject, got.seq, got.data, nats_internals.read_headers(got.hdrs) or {}, nanoseconds)


async def get_at(bus: Bus, stream: str, sequence: int) -> Stored | None:
    return await _get(bus, stream, {"seq": sequence})


async def get_next(bus: Bus, stream: str, subject: str, after: int) -> Stored | None:
    """The first message on a subject after a sequence."""
    return await _get(bus, stream, {"seq": after + 1, "next_by_subj": subject})


async def get_last(bus: Bus, stream: str, subject: str) -> Stored | None:
    return await _get(bus, stream, {"last_by_subj": subject})


async def get_direct(bus: Bus, stream: str, subject: str) -> Stored | None:
    """A subject's last message, by a call that can be exported for that subject alone. In a cluster it may be stale."""
    address = f"$JS.API.DIRECT.GET.{stream}.{subject}"
    # A cluster goes on sending a frozen server its share of these for over a minute.
    reply = await (bus.request_any(address, b"", pause=0.2, timeout=3) if bus.is_clustered else bus.request(address))
    headers = reply.headers or {}
    if headers.get("Status") == "404":
        return None
    if "Nats-Sequence" not in headers:
        raise UnavailableError(f"JetStream could not read {subject}: {headers.get('Description', 'no reason given')}.")
    return Stored(subject, int(headers["Nats-Sequence"]), reply.data)


async def delete(bus: Bus, stream: str, sequence: int) -> None:
    """Delete a message, if it is still there."""
    try:
        await call(bus, f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True})
    except RefusedError as error:
        if error.number not in _NO_MESSAGE:
            raise
