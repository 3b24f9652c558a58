"""Answers the questions that an agent may put to any planner, about what its own account cannot read."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from nats.aio.msg import Msg

from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import StillOut, SubTaskReply
from taskyard.contract.task import MAX_ID_CHARS
from taskyard.journal.step_state import Phase
from taskyard.journal.store import Journal
from taskyard.runtime.service import Node
from taskyard_planner.adapters.agents.inbox import is_inbox_of
from taskyard_planner.adapters.ports import STEP_ENDED


async def serve(node: Node, catalog: Catalog) -> None:
    being_read: set[str] = set()

    async def still_out(_: str, body: bytes) -> SubTaskReply | None:
        """Whether a planner still waits for the reply to an attempt."""
        asked = msgspec.json.decode(body, type=StillOut)
        if not (subjects.is_caller(asked.caller) and 0 < len(asked.task_id) <= MAX_ID_CHARS):
            return None
        journal = Journal(node.bus, asked.caller, asked.task_id)
        # A planner that is already slow must not be buried in reads of one journal. The agent asks again.
        if journal.subject in being_read:
            return None
        being_read.add(journal.subject)
        try:
            await journal.read()
        finally:
            being_read.discard(journal.subject)
        state = journal.state()
        step = state.steps.get(asked.step) if state and state.run == asked.run else None
        is_out = step is not None and step.phase is Phase.RUNNING and step.attempt == asked.attempt
        return SubTaskReply(error=None if is_out else STEP_ENDED)

    async def kept_out(agent: str, _: bytes) -> object:
        await catalog.tools()
        return catalog.kept_out_of(agent)

    async def tool_names(*_: object) -> list[str]:
        return sorted({name for tool in await catalog.tools() for name in (tool.name, *tool.capabilities)})

    async def reply(answer: Callable[[str, bytes], Awaitable[object]], message: Msg) -> None:
        agent = message.subject.split(".")[2]
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, UnavailableError):
            if is_inbox_of(agent, message.reply) and (found := await answer(agent, message.data)) is not None:
                await node.bus.publish(message.reply, encode(found))

    await node.listen(subjects.still_out("*"), partial(reply, still_out))
    await node.listen(subjects.kept_out("*"), partial(reply, kept_out))
    await node.listen(subjects.tool_names("*"), partial(reply, tool_names))
