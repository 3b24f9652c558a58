"""The auditor's consumer of one partition. An acknowledgement on it covers every earlier message too.

If the audit is new, or an auditor with another key has run meanwhile, the partition is read again from its start.
"""

import asyncio
import random
import time
import uuid
from typing import Any

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard_auditor.storage.postgres import SETTING

CONSUMER = "auditor"
GROUP = "blocks"
"""Every pull must name it. That shuts out an auditor of an earlier release, which acknowledges in any order."""

_NO_CONSUMER = 10014
_LOOK_AGAIN_SECONDS = 0.5
_AUDIT_KEY = "taskyard.audit"
"""A key in the consumer's metadata. Its value is the key fingerprint of the audit that the consumer feeds."""
_CLAIM_KEY = "taskyard.claim"
"""Another, which changes each time that a reader starts."""


class Consumer:
    def __init__(self, node: Node, stream: str, fingerprint: str) -> None:
        self.stream = stream
        self._node = node
        self._fingerprint = fingerprint
        self._claim = ""

    async def info(self) -> dict[str, Any]:
        """What the server says of it, which is nothing if it does not exist."""
        return await self._call("INFO")

    async def is_claimed(self) -> bool:
        """Whether it is still as `claim` left it: it was not made again, and no other reader has claimed it."""
        return _metadata(await self.info()).get(_CLAIM_KEY) == self._claim

    async def claim(self) -> int:
        """Have it deliver from the first message that is not acknowledged, and give the number of that delivery."""
        self._claim = uuid.uuid4().hex
        info = await self.info()
        if self._feeds_another_audit(info):
            await self._replace(after=0)
        elif info and info["config"]["ack_policy"] != "all":
            await self._replace(after=info["ack_floor"]["stream_seq"])  # NATS cannot change a consumer's policy.
        else:
            await self._create(after=info.get("config", {}).get("opt_start_seq", 1) - 1)
            if info and info["num_ack_pending"]:
                await self._rewind(info["ack_floor"]["stream_seq"])
        info = await self.info()
        if _metadata(info).get(_CLAIM_KEY) != self._claim or info["num_ack_pending"]:
            raise UnavailableError("Another auditor is reading it.")
        return int(info["delivered"]["consumer_seq"]) + 1

    async def prepare(self, *, is_audit_new: bool) -> None:
        """Delete it, if this database must get what was acknowledged for another."""
        if is_audit_new or self._feeds_another_audit(await retry(self.info)):
            # The server may fail over the files of a consumer that another replica is deleting or making.
            pauses = [random.uniform(0, 0.2) for _ in range(4)]
            await retry(lambda: retry(lambda: self._call("DELETE")), on=jetstream.RefusedError, pauses=pauses)

    async def wait_until_unused(self) -> None:
        """Refuse to share the journal with an auditor on another folder, since each would seal only a part of it."""
        give_up = time.monotonic() + self._node.settings.lease_seconds
        before = None
        while info := await retry(self.info):
            # A busy auditor may have no pull open. A dead one may still hold messages, but is given no more.
            delivered = info["delivered"]["consumer_seq"]
            if not info["num_waiting"] and (delivered == before or not info["num_ack_pending"]):
                return
            if before is not None and time.monotonic() > give_up:
                problem = "Another auditor, with another database, is reading this mesh's journal."
                way_out = f"Stop that one first. For several replicas, set {SETTING} to a PostgreSQL URL."
                raise TaskyardError("conflict", f"{problem} {way_out}")
            before = delivered
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def _feeds_another_audit(self, info: dict[str, Any]) -> bool:
        return _metadata(info).get(_AUDIT_KEY, self._fingerprint) != self._fingerprint

    async def _rewind(self, floor: int) -> None:
        try:
            await jetstream.call(self._node.bus, f"CONSUMER.RESET.{self.stream}.{CONSUMER}")
        except UnavailableError as error:
            if not error.no_responders:
                raise
            await self._replace(after=floor)  # The accounts that an earlier release wrote do not allow a reset.

    async def _replace(self, after: int) -> None:
        """If this is cut short, the partition is read from its start. That costs time, and loses nothing."""
        await self._call("DELETE")
        await self._create(after)

    async def _create(self, after: int) -> None:
        """Create it, or bring it up to date."""
        options: dict[str, Any] = {"ack_policy": "all", "priority_policy": "overflow", "priority_groups": [GROUP]}
        options["metadata"] = {_AUDIT_KEY: self._fingerprint, _CLAIM_KEY: self._claim}
        if after:
            options |= {"deliver_policy": "by_start_sequence", "opt_start_seq": after + 1}
        # A grant cannot name the streams that a mesh has yet to grow, so for those it names the subjects.
        subject = "" if self.stream == streams.JOURNAL else subjects.JOURNALS
        await streams.create_consumer(
            self._node.bus, self._node.settings, self.stream, CONSUMER, subject, options, by_subject=bool(subject)
        )

    async def _call(self, verb: str) -> dict[str, Any]:
        try:
            return await jetstream.call(self._node.bus, f"CONSUMER.{verb}.{self.stream}.{CONSUMER}")
        except jetstream.RefusedError as error:
            if error.number != _NO_CONSUMER:
                raise
            return {}


def _metadata(info: dict[str, Any]) -> dict[str, str]:
    return info.get("config", {}).get("metadata") or {}
