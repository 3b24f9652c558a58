"""Answers a running tool: its `ctx.run`, and its question whether its step is still out."""

import asyncio
import contextlib
import hashlib
from typing import TYPE_CHECKING

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import blobs
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import StillOut, SubTaskReply, SubTaskRequest, encode
from taskyard.contract.result import Result
from taskyard.contract.task import MAX_ID_CHARS
from taskyard.journal.step_state import Phase, StepState
from taskyard.journal.store import Journal
from taskyard_planner.engine.commands import SendAttempt
from taskyard_planner.engine.inputs import SpawnRequested
from taskyard_planner.engine.steps import spawning
from taskyard_planner.runtime import subtasks

if TYPE_CHECKING:
    from taskyard_planner.runtime.runner import TaskRunner

_POLL_SECONDS = 2.0
"""A tool's request is answered within this time, so that it can tell a slow sub-task from a lost planner."""
_CATCH_UP_SECONDS = 5.0
"""A tool may call `ctx.run` from several coroutines. A new effect waits this long for the others to ask for theirs."""
_ENDED = Error("skipped", "The step has ended, so it can start no sub-task.")
_being_read: set[str] = set()


def serve(runner: "TaskRunner", send: SendAttempt, request: SubTaskRequest, inbox: str) -> None:
    """Answer a running tool's `ctx.run`."""

    async def answer() -> None:
        running = runner.start(("tool", send.step, request.execution, request.key), _Call(runner, send, request).reply)
        await asyncio.wait([running], timeout=_POLL_SECONDS)
        reply = running.result() if running.done() and not running.cancelled() else None
        await runner.context.bus.publish(inbox, encode(reply or SubTaskReply()))

    if is_inbox_of(send.tool.agent, inbox):
        runner.context.node.spawn(answer())


class _Call:
    """One `ctx.run`, from the request to the sub-task's Result."""

    def __init__(self, runner: "TaskRunner", send: SendAttempt, request: SubTaskRequest) -> None:
        self._runner = runner
        self._agent = send.tool.agent
        self._body = bytes(request.task)
        written_key = f"{hashlib.sha256(self._body).hexdigest()[:32]}-{request.key.rpartition('-')[2]}"
        self._asked = SpawnRequested(send.step, send.attempt, request.execution, request.key, written_key)

    async def reply(self) -> SubTaskReply:
        try:
            result = encode(await self._result())
        except TaskyardError as error:
            return SubTaskReply(error=error.error)
        owner, run = blobs.of_agent(self._agent), self._runner.state.start.run
        return SubTaskReply(result=await blobs.pack(self._runner.context.bus, owner, run, result))

    @property
    def _step(self) -> StepState:
        return self._runner.state.steps[self._asked.step]

    def _unclaimed(self) -> list[str]:
        return spawning.unclaimed_effects(self._runner.state, self._step, self._asked.execution)

    async def _result(self) -> Result:
        """Only routing tells whether a task writes. So one that must not is run with its writes refused."""
        asked = self._asked
        reading = msgspec.structs.replace(asked, key=f"{asked.key}-read", written_key="", read_only=True)
        is_new = spawning.find(self._runner.state, self._step, asked) is None
        if is_new and (self._unclaimed() or reading.key in self._step.spawned_by_key):
            if not spawning.tried_to_write(result := await self._run(reading)):
                return result
            await self._until_caught_up()
        return await self._run(asked)

    async def _until_caught_up(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self._unclaimed():
                    await self._runner.changed()
        if unclaimed := self._unclaimed():
            conflict = spawning.other_effect(self._step, unclaimed)
            raise TaskyardError(conflict.code, conflict.message)

    async def _run(self, asked: SpawnRequested) -> Result:
        most = self._runner.context.settings.max_steps
        if len(self._step.spawned) >= most and spawning.find(self._runner.state, self._step, asked) is None:
            raise TaskyardError("over_budget", f"One step may start {most:,} sub-tasks (TASKYARD_MAX_STEPS).")
        await self._runner.store(asked)
        subtask = self._step.spawned_by_key.get(asked.key)
        if (
            subtask is None
            or self._step.phase is Phase.DONE
            or asked.execution not in self._step.spawned[subtask].executions
        ):
            raise TaskyardError(_ENDED.code, _ENDED.message)
        return await subtasks.run_spawned(self._runner, asked.step, subtask, self._body)


async def say_if_still_out(bus: Bus, message: Msg) -> None:
    agent = message.subject.split(".")[2]
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        asked = msgspec.json.decode(message.data, type=StillOut)
        if not (
            is_inbox_of(agent, message.reply)
            and subjects.is_caller(asked.caller)
            and 0 < len(asked.task_id) <= MAX_ID_CHARS
        ):
            return
        journal = Journal(bus, asked.caller, asked.task_id)
        # A planner that is already slow must not be buried in reads of one journal. The agent asks again.
        if journal.subject in _being_read:
            return
        _being_read.add(journal.subject)
        try:
            await journal.read()
        finally:
            _being_read.discard(journal.subject)
        state = journal.state()
        step = state.steps.get(asked.step) if state and state.start.run == asked.run else None
        out = step is not None and step.phase is Phase.SENT and step.attempt == asked.attempt
        await bus.publish(message.reply, encode(SubTaskReply(error=None if out else _ENDED)))


def is_inbox_of(agent: str, inbox: str) -> bool:
    return len(inbox) <= 512 and inbox.startswith(subjects.service_inbox(agent) + ".")
