"""How a running tool or workflow asks the planner that holds its task."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec

from taskyard.bus import blobs
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import Message, Payload, encode
from taskyard.contract.messages.attempts import Attempt, StillOut, SubTaskReply
from taskyard.contract.messages.workflows import POLL_SECONDS
from taskyard.runtime.service import Node

T = TypeVar("T")

_RESEND_SECONDS = POLL_SECONDS + 0.1
"""By then the planner would have answered. It may have died, and its successor has not heard the request."""
_SECONDS = 2 * _RESEND_SECONDS


class PlannerLine:
    def __init__(self, node: Node, attempt: Attempt, reply_to: str) -> None:
        self.replica = node.replica
        self.is_in_process = node.bus.is_in_process
        self._node = node
        self._attempt = attempt
        self._reply_to = reply_to
        self._still_out: asyncio.Task[Error | None] | None = None

    async def ask(self, request: Message, kind: type[T], check_running: Callable[[], None] = lambda: None) -> T:
        """Ask until a planner answers. It raises if the attempt is over, and so may `check_running`."""
        body = encode(request)
        while True:
            check_running()
            try:
                answer = await self._node.bus.request_any(self._reply_to, body, pause=_RESEND_SECONDS, timeout=_SECONDS)
            except UnavailableError:
                await self._check_still_out()
            else:
                return msgspec.json.decode(answer.data, type=kind)

    async def pack(self, value: bytes) -> Payload:
        return await blobs.pack(self._node.bus, blobs.of_agent(self._node.name), self._attempt.run, value)

    async def unpack(self, payload: Payload) -> bytes:
        return await blobs.unpack(self._node.bus, payload)

    async def _check_still_out(self) -> None:
        """Raise if the step has ended. A planner reads the whole journal to tell, so sub-tasks share one question."""
        question = self._still_out = self._still_out or asyncio.create_task(self._ask_if_still_out())
        # A slow answer must not keep it silent, or a planner that has taken over would take it for dead.
        await asyncio.wait([question], timeout=1)
        if question.done():
            if self._still_out is question:
                self._still_out = None
            if error := question.result():
                raise TaskyardError(error.code, error.message)

    async def _ask_if_still_out(self) -> Error | None:
        await asyncio.sleep(0.5)
        question = encode(msgspec.convert(self._attempt, StillOut, from_attributes=True))
        try:
            answer = await self._node.bus.request(subjects.still_out(self._node.name), question)
        except UnavailableError:
            return None
        return msgspec.json.decode(answer.data, type=SubTaskReply).error
