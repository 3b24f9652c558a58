"""The agent's side of `ctx.run`: asks the planner for a sub-task until it has the Result."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from taskyard.agent.planner_line import PlannerLine
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import SubTaskReply, SubTaskRequest
from taskyard.contract.result import Result

_decode_canonical = msgspec.json.Decoder(
    float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n
).decode
"""Reads 10.0 as 10, since JSON has one kind of number."""


class SubTasks:
    """The sub-tasks of one call of a tool's function."""

    def __init__(self, line: PlannerLine) -> None:
        self.execution = ""
        """A random id that tells this call from others of the same step. It is set with the first sub-task."""
        self.conflict: Error | None = None
        """Set if the planner refused a sub-task that writes, because an earlier call asked for a different one."""
        self._line = line
        self._times_asked: Counter[str] = Counter()

    async def run(self, task: str | Mapping[str, Any], check_running: Callable[[], None]) -> Result:
        """Run a sub-task, and give its Result. `check_running` raises once the attempt may start nothing more."""
        body = encode({"text": task} if isinstance(task, str) else dict(task))
        self.execution = self.execution or os.urandom(8).hex()
        request = SubTaskRequest(key=self._key(body), task=msgspec.Raw(body), execution=self.execution)
        while True:
            reply = await self._line.ask(request, SubTaskReply, check_running)
            if reply.error is not None:
                if reply.error.code == "conflict":
                    self.conflict = reply.error
                raise TaskyardError(reply.error.code, reply.error.message)
            if reply.result is not None:
                return msgspec.json.decode(await self._line.unpack(reply.result), type=Result)

    def _key(self, body: bytes) -> str:
        """A sub-task's key. It depends only on what is asked, so that a later call finds the same sub-task."""
        digest = hashlib.sha256(msgspec.json.encode(_decode_canonical(body), order="sorted")).hexdigest()[:32]
        self._times_asked[digest] += 1
        return f"{digest}-{self._times_asked[digest]}"
