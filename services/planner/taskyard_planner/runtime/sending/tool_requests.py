"""Answers a running tool that asks for a sub-task with `ctx.run`."""

import asyncio
import contextlib
import hashlib

import msgspec

from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import SubTaskReply, SubTaskRequest
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Result
from taskyard.contract.steps.needs import steps_in
from taskyard.journal.step_state import Phase, ToolStep
from taskyard.journal.store import NewerReleaseError
from taskyard_planner.adapters.ports import STEP_ENDED
from taskyard_planner.engine.commands import SendAttempt
from taskyard_planner.engine.inputs import SpawnRequested
from taskyard_planner.engine.steps import spawning
from taskyard_planner.runtime import subtasks
from taskyard_planner.runtime.running_task import RunningTask

_POLL_SECONDS = 2.0
"""A tool's request is answered within this time, so that it can tell a slow sub-task from a lost planner."""
_CATCH_UP_SECONDS = 5.0
"""A tool may call `ctx.run` from several coroutines. A new effect waits this long for the others to ask for theirs."""


async def answer(runner: RunningTask, send: SendAttempt, request: SubTaskRequest, inbox: str) -> None:
    """Reply with the sub-task's Result, or with nothing if it is still running. The tool then asks again."""
    running = runner.start(("tool", send.step, request.execution, request.key), _Call(runner, send, request).reply)
    await asyncio.wait([running], timeout=_POLL_SECONDS)
    reply = running.result() if running.done() and not running.cancelled() else None
    await runner.context.agents.answer(inbox, reply or SubTaskReply())


def _has_undo(body: bytes, settings: Settings) -> bool:
    with contextlib.suppress(TaskyardError):  # Such a task is rejected as it starts.
        return b"undo" in body.lower() and any(step.undo for step, _ in steps_in(parse_task(body, settings).steps))
    return False


class _Call:
    """One `ctx.run`, from the request to the sub-task's Result."""

    def __init__(self, runner: RunningTask, send: SendAttempt, request: SubTaskRequest) -> None:
        self._runner = runner
        self._agent = send.tool.agent
        self._body = bytes(request.task)
        written_key = f"{hashlib.sha256(self._body).hexdigest()[:32]}-{request.key.rpartition('-')[2]}"
        has_undo = _has_undo(self._body, runner.context.settings)
        self._asked = SpawnRequested(
            send.step, send.attempt, request.execution, request.key, written_key, has_undo=has_undo
        )

    async def reply(self) -> SubTaskReply:
        try:
            result = encode(await self._result())
        except NewerReleaseError:
            raise
        except TaskyardError as error:
            return SubTaskReply(error=error.error)
        run = self._runner.state.run
        return SubTaskReply(result=await self._runner.context.blobs.pack(self._agent, run, result))

    @property
    def _step(self) -> ToolStep:
        return self._runner.state.tool_steps[self._asked.step]

    def _unclaimed(self) -> list[str]:
        return spawning.unclaimed_effects(self._runner.state, self._step, self._asked.execution)

    async def _result(self) -> Result:
        """Run the sub-task. In a tool that runs again, it may write only once the earlier run's writes are matched.

        Only routing tells whether a task writes, so until then it is run with its writes refused.
        """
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
            raise TaskyardError(STEP_ENDED.code, STEP_ENDED.message)
        return await subtasks.run_spawned(self._runner, asked.step, subtask, self._body)
