"""The agent's side of `ctx.run`: asks the planner for a sub-task until it has the Result."""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from taskyard.bus import blobs
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import Attempt, StillOut, SubTaskReply, SubTaskRequest, encode
from taskyard.contract.result import Result
from taskyard.runtime.service import Node

_decode_canonical = msgspec.json.Decoder(
    float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n
).decode
"""Reads 10.0 as 10, since JSON has one kind of number."""


class SubTasks:
    """The sub-tasks of one call of a tool's function."""

    def __init__(self, node: Node, attempt: Attempt, reply_to: str) -> None:
        self.execution = ""
        """A random id that tells this call from others of the same step. It is set with the first sub-task."""
        self.conflict: Error | None = None
        """Set if the planner refused a sub-task that writes, because an earlier call asked for a different one."""
        self._node = node
        self._attempt = attempt
        self._reply_to = reply_to
        self._times_asked: Counter[str] = Counter()
        self._still_out: asyncio.Task[Error | None] | None = None

    async def run(self, task: str | Mapping[str, Any], check_running: Callable[[], None]) -> Result:
        """Run a sub-task, and give its Result. `check_running` raises once the attempt may start nothing more."""
        body = encode({"text": task} if isinstance(task, str) else dict(task))
        self.execution = self.execution or os.urandom(8).hex()
        request = encode(SubTaskRequest(key=self._key(body), task=msgspec.Raw(body), execution=self.execution))
        while True:
            check_running()
            try:
                answer = await self._node.bus.request(self._reply_to, request, timeout=3)
            except UnavailableError:
                await self._check_still_out()
                continue
            reply = msgspec.json.decode(answer.data, type=SubTaskReply)
            if reply.error is not None:
                if reply.error.code == "conflict":
                    self.conflict = reply.error
                raise TaskyardError(reply.error.code, reply.error.message)
            if reply.result is not None:
                return msgspec.json.decode(await blobs.unpack(self._node.bus, reply.result), type=Result)

    def _key(self, body: bytes) -> str:
        """A sub-task's key. It depends only on what is asked, so that a later call finds the same sub-task."""
        digest = hashlib.sha256(msgspec.json.encode(_decode_canonical(body), order="sorted")).hexdigest()[:32]
        self._times_asked[digest] += 1
        return f"{digest}-{self._times_asked[digest]}"

    async def _check_still_out(self) -> None:
        """Raise if the step has ended. A planner reads the whole journal to tell, so sub-tasks share one question."""
        if self._still_out is None or self._still_out.done():
            self._still_out = asyncio.create_task(self._ask_if_still_out())
        if error := await asyncio.shield(self._still_out):
            raise TaskyardError(error.code, error.message)

    async def _ask_if_still_out(self) -> Error | None:
        await asyncio.sleep(0.5)
        question = encode(msgspec.convert(self._attempt, StillOut, from_attributes=True))
        try:
            answer = await self._node.bus.request(subjects.still_out(self._node.name), question)
        except UnavailableError:
            return None
        return msgspec.json.decode(answer.data, type=SubTaskReply).error
