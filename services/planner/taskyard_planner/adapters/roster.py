"""The roster: the planners that have started and not yet left, and the subject on which each says what it holds."""

import contextlib
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.runtime.service import Node
from taskyard_planner.adapters.clock import monotonic

_JUST_SECONDS = 5.0
_KEY = "planner.roster."
_STREAM = streams.bucket_stream(streams.CLAIMS)
_PREFIX = streams.bucket_subject(streams.CLAIMS, _KEY)

Held = Mapping[str, Callable[[], list[int]]]
"""By stream: what gives the sequences of the messages that this planner holds."""


class _Member(msgspec.Struct):
    format: int
    replica: str


class _Question(msgspec.Struct):
    """Which of these messages of a queue do you hold? With none, it only asks for a sign of life."""

    stream: str = ""
    sequences: Sequence[int] = ()


class Roster:
    """No call waits out an outage. Each raises `UnavailableError`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._bus = node.bus
        self._bucket = Bucket(node.bus, streams.CLAIMS, _Member)
        self._changed_at = -math.inf

    @property
    def has_just_changed(self) -> bool:
        """Whether a planner has joined, left or been found dead in the last few seconds."""
        return monotonic() - self._changed_at < _JUST_SECONDS

    async def read(self) -> dict[str, int]:
        """Each planner's instance with the revision of its entry, in the order in which they joined."""
        members, revision = {}, 0
        while stored := await jetstream.get_next(self._bus, _STREAM, f"{_PREFIX}*", revision):
            members[stored.subject.removeprefix(_PREFIX)] = revision = stored.sequence
        return members

    async def join(self) -> int:
        """Add this planner, and give the revision of its entry."""
        revision = await self._bucket.put(_KEY + self._node.instance, _Member(1, self._node.replica))
        await self._bus.publish(subjects.ROSTER_CHANGED)
        return revision

    async def remove(self, revision: int) -> None:
        await self._bucket.delete(revision)
        await self._bus.publish(subjects.ROSTER_CHANGED)

    async def ask(
        self, planner: str, stream: str = "", sequences: Sequence[int] = (), *, seconds: float
    ) -> list[int] | None:
        """Those of a queue's messages that a planner holds. None if NATS says that it is not connected."""
        question = encode(_Question(stream, sequences))
        try:
            reply = await self._bus.request(subjects.planner(planner), question, timeout=seconds)
        except UnavailableError as error:
            if error.no_responders:
                return None
            raise
        return msgspec.json.decode(reply.data, type=list[int])

    @contextlib.asynccontextmanager
    async def answering(self, held: Held, on_change: Callable[[], None]) -> AsyncIterator[None]:
        """Tell other planners what this one holds, and hear of changes to the roster. A notice can be lost."""

        def answer(message: Msg) -> None:
            with contextlib.suppress(msgspec.DecodeError):
                asked = msgspec.json.decode(message.data, type=_Question)
                found = set(asked.sequences).intersection(held[asked.stream]()) if asked.stream in held else ()
                self._node.spawn(self._bus.publish(message.reply, encode(sorted(found))))

        def note_change(_: Msg) -> None:
            self._changed_at = monotonic()
            on_change()

        subscriptions = [
            await self._bus.subscribe(subjects.planner(self._node.instance), answer),
            await self._bus.subscribe(subjects.ROSTER_CHANGED, note_change),
        ]
        try:
            yield
        finally:
            for subscription in subscriptions:
                await self._bus.unsubscribe(subscription)
