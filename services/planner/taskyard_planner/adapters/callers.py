"""The `Callers` port, over NATS."""

import contextlib
import logging
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Words
from taskyard.contract.result import BlobRef, Result, StepNote
from taskyard.journal import tombstone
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
    """Add the link to the task's trace. It is never stored, so that it stays right if Jaeger moves."""
    node = current_node.get()
    if node is None or not node.settings.jaeger_url or not result.trace_id:
        return result
    return msgspec.structs.replace(result, trace_url=f"{node.settings.jaeger_url.rstrip('/')}/trace/{result.trace_id}")


class NatsCallers:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._rejections = Bucket(bus, streams.REJECTIONS, _Rejection)

    async def reply(
        self, caller: str, inbox: str | None, correlation_id: str | None, answer: Any, about: State | None = None
    ) -> None:
        """Send an answer, by reference if it is too large. Its blob lasts as long as its task, or else an hour."""
        if not inbox:
            return
        # NATS does not check a reply address, so a caller could otherwise have us write into anyone's inbox.
        own = not self._bus.secure or inbox.startswith(f"{subjects.caller_inbox(caller)}.")
        if not own or len(inbox) > 512 or not _INBOX.fullmatch(inbox):
            log.warning("%s asked for a reply on %r, which is not an inbox of its own.", caller, inbox[:100])
            return
        headers = {subjects.CORRELATION_ID: correlation_id} if correlation_id else None
        body = encode(linked(answer) if isinstance(answer, Result) else answer)
        if len(body) > self._bus.room(headers):
            fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
            ref = await self._store(blobs.of_caller(caller), body, about)
            body = encode({name: fields[name] for name in _SMALL_FIELDS if name in fields} | {"ref": ref})
        await self._bus.publish(inbox, body, headers)

    async def send_words(self, state: State, words: Words) -> None:
        subject = subjects.text(state.caller, state.task_id)
        await self._bus.publish(subject, words.text.encode(), {subjects.OFFSET: str(words.offset)})

    async def send_note(self, state: State, note: StepNote) -> None:
        with contextlib.suppress(UnavailableError):
            await self._bus.publish(subjects.progress(state.caller, state.task_id), encode(note))

    async def keep_rejection(self, caller: str, result: Result) -> None:
        key = f"{caller}.{subjects.encode_id(result.task_id)}"
        await retry(partial(self._rejections.put, key, _Rejection(1, result)))

    async def find_rejection(self, caller: str, task_id: str) -> Result | None:
        rejection, _ = await retry(partial(self._rejections.get, f"{caller}.{subjects.encode_id(task_id)}"))
        return rejection.result if rejection else None

    async def rejections(self, caller: str | None) -> AsyncIterator[tuple[str, Result, float]]:
        stream, prefix = streams.bucket_stream(streams.REJECTIONS), streams.bucket_subject(streams.REJECTIONS, "")
        sequence = 0
        while stored := await jetstream.get_next(self._bus, stream, f"{prefix}{caller or '*'}.*", sequence):
            sequence = stored.sequence
            if stored.body:
                rejection = msgspec.json.decode(stored.body, type=_Rejection)
                yield stored.subject.removeprefix(prefix).partition(".")[0], rejection.result, stored.nanoseconds / 1e9

    async def _store(self, owner: str, body: bytes, about: State | None) -> BlobRef:
        if about is None:
            return await blobs.write(self._bus, owner, blobs.REPLY, body)
        run = about.start.run
        ref = await blobs.write(self._bus, owner, run, body)
        # The task may have expired or been erased since it was read, and then nothing else would erase this copy.
        last = await Journal(self._bus, about.caller, about.task_id).last_event()
        if last is None or last.run != run or tombstone.is_erased(last):
            await blobs.erase(self._bus, owner, run)
        return ref
