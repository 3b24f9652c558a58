"""Keeps one replica's version in the catalog, for as long as the replica takes steps."""

import asyncio
import contextlib
import logging

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from taskyard.bus import catalog
from taskyard.bus.connection import UnavailableError
from taskyard.bus.retry import backoff, retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import CATALOG_FORMAT, CatalogEntry, Manifest
from taskyard.contract.messages.replicas import Joined
from taskyard.contract.versions import version_id
from taskyard.runtime.service import Node

log = logging.getLogger(__name__)

_JOIN_SECONDS = 3.0
"""How long a start waits for a planner that is connected and does not answer."""


class Membership:
    def __init__(self, node: Node, version: str) -> None:
        node.version = version
        self._node = node
        self._wanted = self._stored = b""
        """The entry with the tools that the replica has now, and the last that it stored."""
        self._subscription: Subscription | None = None
        self._lock = asyncio.Lock()
        self._is_joining_again = False

    async def offer(self, tools: list[Manifest]) -> None:
        """Become the version that has these tools, and put it in the catalog."""
        node, bus = self._node, self._node.bus
        # Before anything else, since the tools have already changed, and a step for the last version may come.
        node.version_id = version_id(node.version, tools)
        entry = CatalogEntry(CATALOG_FORMAT, tools, node.version_id, node.version)
        self._wanted = catalog.encode_entry(bus, node.name, entry)
        async with self._lock:
            if (body := self._wanted) == self._stored:
                return
            self._stored = b""
            await self._stop_listening()
            self._subscription = await bus.subscribe(subjects.version(node.name, node.version_id), self._hear)
            bus.on_reconnect.add(self._join_again)
            try:
                # A planner goes first, to keep the entry that this one is about to overwrite.
                await self._join(body)
            except UnavailableError:
                self._join_again()
            await catalog.store_entry(bus, node.name, body)
            self._stored = body
        node.spawn(catalog.warn_if_kept_out(bus, node.name))

    async def leave(self) -> None:
        """Stop answering for the version. Its tools stay in the catalog, unless another version is up."""
        self._node.bus.on_reconnect.discard(self._join_again)
        await self._stop_listening()

    async def _stop_listening(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            await self._node.bus.unsubscribe(subscription)

    async def _join(self, body: bytes) -> None:
        name = self._node.name
        reply = await self._node.bus.request_any(subjects.join(name), body, timeout=_JOIN_SECONDS)
        if error := msgspec.json.decode(reply.data, type=Joined).error:
            message = f"{name} cannot join the catalog. {error.message}"
            raise UnavailableError(message) if error.code == "unavailable" else TaskyardError(error.code, message)

    def _hear(self, message: Msg) -> None:
        """A planner asks whether the version is up, or says that it has retired it, as after a freeze."""
        if message.reply:
            self._node.spawn(self._answer(message.reply))
        else:
            self._join_again()

    async def _answer(self, inbox: str) -> None:
        with contextlib.suppress(UnavailableError):
            await self._node.bus.publish(inbox)

    def _join_again(self) -> None:
        if not self._is_joining_again:
            self._is_joining_again = True
            self._node.spawn(self._join_when_possible())

    async def _join_when_possible(self) -> None:
        async def join() -> None:
            async with self._lock:
                if self._subscription is not None:
                    await self._join(self._stored)

        try:
            await retry(join, pauses=backoff(0.1, self._node.settings.lease_seconds / 4))
        except TaskyardError as error:
            log.warning("%s", error.message)
        finally:
            self._is_joining_again = False
