"""Reads one partition in order, so that one acknowledgement can stand for a whole block.

That is safe only if every earlier message came to this reader. NATS numbers its deliveries, so one that was lost, or
went to another replica, leaves a gap. The reader then takes nothing more, waits until what it has is sealed, and
starts again from the first message that is not acknowledged.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import nats.errors
from nats.aio.msg import Msg

from taskyard.bus.connection import header
from taskyard.bus.retry import backoff
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard_auditor.chain.records import JournalMessage
from taskyard_auditor.intake.consumer import CONSUMER, GROUP, Consumer

log = logging.getLogger(__name__)

_PULL = 128
_LONGEST_PULL_SECONDS = 5.0
_PAUSE_SECONDS = 0.1


class Delivery(NamedTuple):
    reader: "Reader"
    message: JournalMessage
    raw: Msg
    received: float


class Reader:
    def __init__(
        self, node: Node, consumer: Consumer, take: Callable[[Delivery], None], has_room: asyncio.Event
    ) -> None:
        """It starts at once. What it gives to `take` must be sealed in that order, and none of it left out."""
        self.problem: str | None = None
        """Why it cannot read."""
        self.has_tried = asyncio.Event()
        """Set once it has claimed the consumer, or failed to."""
        self._bus = node.bus
        self._consumer = consumer
        self._take = take
        self._has_room = has_room
        self._pull_seconds = min(node.settings.lease_seconds / 4, _LONGEST_PULL_SECONDS)
        self._expected: int | None = None
        """The number of the next delivery. None after a gap."""
        self._wanted = 0
        self._pull_ended = asyncio.Event()
        self._unsealed = 0
        self._all_sealed = asyncio.Event()
        self._bus.on_reconnect.add(self._lose_place)
        self._reading = asyncio.create_task(self._read_forever())

    async def stop(self) -> None:
        """Take no more. What it has taken can still be acknowledged."""
        self._bus.on_reconnect.discard(self._lose_place)
        while self._reading.cancel():  # nats-py waits with `wait_for`, which can swallow a cancellation.
            await asyncio.wait([self._reading], timeout=_PAUSE_SECONDS)

    async def acknowledge(self, sealed: list[Delivery]) -> None:
        """If this fails they are delivered again, and the store skips them."""
        with contextlib.suppress(TaskyardError, nats.errors.Error):
            # A reader that claims the consumer numbers the deliveries afresh, which could hide a gap from this one.
            if self._bus.nats.is_connected and await self._consumer.is_claimed():
                await self._bus.publish(sealed[-1].raw.reply)
            else:
                self._lose_place()
        self._unsealed -= len(sealed)
        if not self._unsealed:
            self._all_sealed.set()

    async def _read_forever(self) -> None:
        pauses = backoff(_PAUSE_SECONDS, self._pull_seconds)
        while True:
            if self._unsealed:
                self._all_sealed.clear()
                await self._all_sealed.wait()
            try:
                await self._read_until_gap()
            except (TaskyardError, nats.errors.Error) as error:
                if self.problem != str(error):
                    self.problem = str(error)
                    log.warning("Cannot read %s. %s", self._consumer.stream, error)
                self.has_tried.set()
            if not self.problem:
                pauses = backoff(_PAUSE_SECONDS, self._pull_seconds)
            await asyncio.sleep(next(pauses))

    async def _read_until_gap(self) -> None:
        self._expected = await self._consumer.claim()
        self.problem = None
        self.has_tried.set()
        inbox = await self._bus.subscribe(self._bus.new_inbox(), self._receive)
        try:
            while await self._has_room.wait() and self._expected:
                await self._pull(inbox.subject)
        finally:
            self._lose_place()
            with contextlib.suppress(nats.errors.Error):
                await inbox.unsubscribe()

    async def _pull(self, inbox: str) -> None:
        self._wanted = _PULL
        self._pull_ended.clear()
        request = b'{"batch": %d, "expires": %d, "group": "%b"}' % (_PULL, self._pull_seconds * 1e9, GROUP.encode())
        await self._bus.publish(f"$JS.API.CONSUMER.MSG.NEXT.{self._consumer.stream}.{CONSUMER}", request, reply=inbox)
        try:
            async with asyncio.timeout(self._pull_seconds + 1):
                await self._pull_ended.wait()
        except TimeoutError:  # A pull from a missing consumer may get no reply at all.
            self._lose_place()

    def _lose_place(self) -> None:
        self._expected = None
        self._pull_ended.set()

    def _receive(self, raw: Msg) -> None:
        if not raw.reply:  # A status, which ends the pull. 408 only says that it has expired.
            self._pull_ended.set()
            if header(raw, "Status") != "408":
                self._lose_place()
            return
        # The server packs a delivery's details into the subject to which its acknowledgement goes.
        tokens = raw.reply.split(".")
        count, sequence, number, nanoseconds = tokens[4:8] if len(tokens) == 9 else tokens[6:10]
        if int(number) != self._expected or count != "1":
            self._lose_place()
            return
        caller, _, task = raw.subject.removeprefix(subjects.JOURNAL_PREFIX).partition(".")
        name = f"{self._consumer.stream}:{sequence}:{nanoseconds}"
        message = JournalMessage(name, caller, subjects.decode_id(task), int(nanoseconds) / 1e9, raw.data)
        self._take(Delivery(self, message, raw, time.monotonic()))
        self._expected = int(number) + 1
        self._unsealed += 1
        self._wanted -= 1
        if not self._wanted:
            self._pull_ended.set()
