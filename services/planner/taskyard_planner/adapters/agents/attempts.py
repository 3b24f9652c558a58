"""The `Agents` port, over NATS."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream
from taskyard.bus.catalog import Catalog
from taskyard.bus.claims import Claim
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply, CancelRun, SubTaskReply, SubTaskRequest
from taskyard.contract.messages.erasure import ToolErasure, ToolErasureReply
from taskyard.contract.messages.workflows import WorkflowReply, WorkflowRequest
from taskyard_planner.adapters.agents.inbox import Inbox, is_inbox_of
from taskyard_planner.adapters.agents.roll_call import RollCalls
from taskyard_planner.adapters.ports import AttemptId, FromAgent, Listener

_decode = msgspec.json.Decoder(FromAgent).decode


class NatsAgents:
    def __init__(self, bus: Bus, inbox: Inbox, catalog: Catalog, roll_calls: RollCalls, claim_seconds: float) -> None:
        self._bus = bus
        self._inbox = inbox
        self._catalog = catalog
        self._roll_calls = roll_calls
        self._claim_seconds = claim_seconds

    async def send(self, which: AttemptId, attempt: Attempt, headers: dict[str, str]) -> bool:
        headers = {subjects.REPLY_TO: _reply_subject(which, self._inbox.id), **headers}
        try:
            queue = await self._catalog.step_queue(which.agent)
            await jetstream.store(self._bus, queue.address(subjects.step(*which)), encode(attempt), headers)
        except UnavailableError:
            await asyncio.sleep(0.25)
            return await self.is_queued(which)
        return True

    async def is_queued(self, which: AttemptId) -> bool:
        return await retry(partial(self._find, which)) is not None

    async def withdraw(self, which: AttemptId) -> None:
        await retry(partial(self._delete, which.agent, subjects.step(*which)))

    async def cancel_run(self, run: str, agents: Sequence[str]) -> None:
        for agent in agents:
            await self._bus.publish(subjects.cancel(agent), encode(CancelRun(run=run)))
        for agent in agents:
            await retry(partial(self._delete, agent, subjects.step(agent, run, "*")))

    def listen(self, which: AttemptId, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return self._inbox.listen(which.agent, f"{which.run}-{which.key}", partial(_pass_on, which.agent, listener))

    @contextlib.asynccontextmanager
    async def overhear(self, which: AttemptId, listener: Listener) -> AsyncIterator[None]:
        def receive(message: Msg) -> None:
            if message.subject != _reply_subject(which, self._inbox.id):
                _pass_on(which.agent, listener, message)

        subscription = await self._bus.subscribe(_reply_subject(which, "*"), receive)
        try:
            yield
        finally:
            await self._bus.unsubscribe(subscription)

    async def answer(self, inbox: str, reply: SubTaskReply | ToolErasureReply | WorkflowReply) -> None:
        await self._bus.publish(inbox, encode(reply))

    async def is_removed(self, agent: str) -> bool:
        try:
            # An agent that is running may offer no tools for a while.
            if agent in await self._catalog.agents() or await self._roll_calls.has_replica(agent):
                return False
            return agent not in await self._catalog.agents()  # It may have joined during the roll call.
        except UnavailableError:
            return False

    async def close_claim(self, agent: str, key: str, unstarted: AttemptReply, unknown: AttemptReply) -> AttemptReply:
        claim = Claim(self._bus, agent, key, self._claim_seconds)
        if await claim.store(encode(unstarted)):
            return unstarted
        try:
            return msgspec.json.decode(await claim.wait(encode(unknown)), type=AttemptReply)
        except (msgspec.DecodeError, RecursionError):
            return unknown

    async def _find(self, which: AttemptId) -> jetstream.Stored | None:
        queue = await self._catalog.step_queue(which.agent)
        return await jetstream.get_last(self._bus, queue.stream, subjects.step(*which))

    async def _delete(self, agent: str, subject: str) -> None:
        """Delete the queued steps on a subject. A retry starts over, since the agent's queue may have moved."""
        queue, sequence = await self._catalog.step_queue(agent), 0
        while queued := await jetstream.get_next(self._bus, queue.stream, subject, sequence):
            sequence = queued.sequence
            await jetstream.delete(self._bus, queue.stream, sequence)


def _reply_subject(which: AttemptId, inbox: str) -> str:
    return subjects.reply(which.agent, inbox, f"{which.run}-{which.key}")


def _pass_on(agent: str, listener: Listener, message: Msg) -> None:
    try:
        sent = _decode(message.data)
    except (msgspec.DecodeError, RecursionError) as error:
        sent = AttemptReply(error=Error("tool_failed", f"{agent} sent a reply that is not valid: {error}"))
    if not isinstance(sent, SubTaskRequest | ToolErasure | WorkflowRequest) or is_inbox_of(agent, message.reply):
        listener(sent, message.reply)
