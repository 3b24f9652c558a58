"""Answers to callers, and the record of a rejection for a caller who left no inbox."""

import logging
import re
from functools import partial
from typing import Any

import msgspec

from taskyard.bus import blobs, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.result import BlobRef, Result
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard.runtime.service import current_node

log = logging.getLogger(__name__)

_INBOX = re.compile(r"(?!\$|taskyard\.|_TASKYARD\.)[^\s.*>]+(\.[^\s.*>]+)*")
_SMALL_FIELDS = ("task_id", "status", "error", "trace_id", "trace_url")


class _Rejection(msgspec.Struct):
    format: int
    result: Result


def linked(result: Result) -> Result:
    """The link is added on the way out, and never stored, so it follows Jaeger to a new address."""
    node = current_node.get()
    if node is None or not node.settings.jaeger_url or not result.trace_id:
        return result
    return msgspec.structs.replace(result, trace_url=f"{node.settings.jaeger_url.rstrip('/')}/trace/{result.trace_id}")


async def reply(
    bus: Bus, caller: str, inbox: str | None, correlation_id: str | None, answer: Any, about: State | None = None
) -> None:
    """Send an answer, by reference if it is too large. Its blob lasts as long as its task, or else an hour."""
    if not inbox:
        return
    # NATS does not check a reply address, so a caller could otherwise have us write into anyone's inbox.
    own = not bus.secure or inbox.startswith(f"{subjects.caller_inbox(caller)}.")
    if not own or len(inbox) > 512 or not _INBOX.fullmatch(inbox):
        log.warning("%s asked for a reply on %r, which is not an inbox of its own.", caller, inbox[:100])
        return
    headers = {subjects.CORRELATION_ID: correlation_id} if correlation_id else None
    body = encode(linked(answer) if isinstance(answer, Result) else answer)
    if len(body) > bus.room(headers):
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        ref = await _store(bus, blobs.of_caller(caller), body, about)
        body = encode({name: fields[name] for name in _SMALL_FIELDS if name in fields} | {"ref": ref})
    await bus.publish(inbox, body, headers)


async def _store(bus: Bus, owner: str, body: bytes, about: State | None) -> BlobRef:
    if about is None:
        return await blobs.write(bus, owner, blobs.REPLY, body)
    run = about.start.run
    ref = await blobs.write(bus, owner, run, body)
    # The task may have expired since it was read, and then nothing else would ever erase this copy of it.
    last = await Journal(bus, about.caller, about.task_id).last_event()
    if last is None or last.run != run:
        await blobs.erase(bus, owner, run)
    return ref


def _rejections(bus: Bus) -> Bucket[_Rejection]:
    return Bucket(bus, streams.REJECTIONS, _Rejection)


async def keep_rejection(bus: Bus, caller: str, result: Result) -> None:
    key = f"{caller}.{subjects.encode_id(result.task_id)}"
    await retry(partial(_rejections(bus).put, key, _Rejection(1, result)))


async def find_rejection(bus: Bus, caller: str, task_id: str) -> Result | None:
    rejection, _ = await retry(partial(_rejections(bus).get, f"{caller}.{subjects.encode_id(task_id)}"))
    return rejection.result if rejection else None
