"""Sends one task and stays with it until there is a Result, or the user gives up."""

import asyncio
import contextlib
import math
import signal
import sys

from taskyard import Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.config.task_text import RawTask
from taskyard.contract.result import Question
from taskyard_cli.client.concurrency import first_of
from taskyard_cli.client.pauses import get_sent
from taskyard_cli.client.questions import answer_question, can_ask
from taskyard_cli.client.watcher import Watcher
from taskyard_cli.display.rows import PlanRows
from taskyard_cli.display.waits import Address, describe_need
from taskyard_cli.interrupts import stop_requests

_CANCEL_SECONDS = 5.0


async def follow_on_screen(
    client: AdminClient, task: RawTask, task_id: str, *, as_json: bool, patience: float, url: str | None = None
) -> Result:
    """Send the task and give its Result. On a terminal, the plan is a live tree and questions are asked.

    It leaves a task that only waits, and may do so for over `patience` seconds. `url` is that of a temporary mesh,
    on which no task is left, since it ends with the command.
    """
    plan, tree = PlanRows(client.read), None
    if sys.stdout.isatty() and not as_json:
        from taskyard_cli.display.tree import PlanTree

        tree = PlanTree(task_id, plan)
    with tree or contextlib.nullcontext(), stop_requests() as requests:
        watcher = Watcher(client, task_id, Address(client.caller, url), plan, tree, math.inf if url else patience)
        follower = _Follower(client, task, task_id, watcher, requests)
        work = [asyncio.create_task(each) for each in (watcher.follow_events(), watcher.report_steps())]
        try:
            result = await follower.follow(asks=bool(tree and patience and can_ask()), is_temporary=bool(url))
            await watcher.catch_up(result)
        finally:
            for unfinished in work:
                unfinished.cancel()
            await asyncio.gather(*work, return_exceptions=True)
        if tree:
            tree.on_result(result)
        return result


class _Follower:
    def __init__(
        self, client: AdminClient, task: RawTask, task_id: str, watcher: Watcher, requests: asyncio.Queue[int]
    ) -> None:
        self._client = client
        self._task = task
        self._task_id = task_id
        self._watcher = watcher
        self._requests = requests

    async def follow(self, *, asks: bool, is_temporary: bool) -> Result:
        """Ctrl-C cancels the task, and a second Ctrl-C does not wait for that."""
        ended = await first_of(self._stay(asks), self._requests.get())
        if not isinstance(ended, Result):
            if ended != signal.SIGINT and self._watcher.plan.is_waiting and not is_temporary:
                # A closed terminal or a job's timeout must not undo days of waiting.
                return await self._client.get(self._task_id)
            return await self._cancel(is_temporary)
        if is_temporary and not ended.finished:
            # Nobody can decide it once the mesh is gone, so its undos run now or never.
            cancelled = await self._cancel(is_temporary)
            if cancelled.undone or not cancelled.finished:
                self._watcher.say(f"{describe_need(ended)} Its mesh ends with this command, so it was cancelled.")
                return cancelled
        return ended

    async def _long_pause(self) -> Result:
        """The Result once the task is paused for long, which `ask` does not report."""
        while True:
            await self._watcher.until(self._watcher.is_long_paused)
            with contextlib.suppress(TaskyardError):  # If the events are another task's, `ask` says so.
                if self._watcher.is_left_at(result := await get_sent(self._client, self._task, self._task_id)):
                    return result
            await asyncio.sleep(0.5)

    async def _stay(self, asks: bool) -> Result:
        watcher, asked = self._watcher, set[tuple[str, str]]()
        result = await first_of(self._client.ask(self._task), self._long_pause(), watcher.report_queue())
        while asks and result.questions:
            if question := next((each for each in result.questions if (each.task_id, each.step) not in asked), None):
                asked.add((question.task_id, question.step))
                if not await self._answer(question):
                    return await self._client.get(self._task_id)
            else:
                await asyncio.sleep(0.1)  # A parent hears a moment later that its sub-task has its answer.
            result = await first_of(watcher.next_result(), watcher.report_queue(answered=True))
        return result

    async def _answer(self, question: Question) -> bool:
        """Ask until the question is closed, here or elsewhere. False if the user leaves it open."""
        watcher = self._watcher

        def is_open() -> bool:
            return any((each.task_id, each.step) == (question.task_id, question.step) for each in watcher.plan.pauses)

        async def closed_elsewhere() -> None:
            await watcher.until(lambda: is_open() or watcher.has_finished)
            await watcher.until(lambda: not is_open() or watcher.has_finished)

        with watcher.aside():
            return await answer_question(self._client, question, self._task_id, closed_elsewhere)

    async def _cancel(self, is_temporary: bool) -> Result:
        if isinstance(ended := await first_of(self._cancelled(), self._unconfirmed(), self._requests.get()), Result):
            return ended
        if not self._watcher.plan.is_undoing:
            advice = f"To be sure, run: taskyard cancel {self._task_id}"
            raise TaskyardError("unavailable", f"The mesh did not confirm that the task is cancelled. {advice}")
        if is_temporary:
            message = "The temporary mesh ended before the task's undos did, so some of its effects may stand."
            raise TaskyardError("outcome_unknown", message)
        return await self._client.get(self._task_id)

    async def _cancelled(self) -> Result:
        result = await self._client.cancel(self._task_id)
        while not (result.finished or result.approvals):
            await asyncio.sleep(0.1)
            result = await self._watcher.next_result()
        return result

    async def _unconfirmed(self) -> None:
        """Return if the cancel has had no effect for a while. Undos get all the time that they need."""
        await asyncio.sleep(_CANCEL_SECONDS)
        if self._watcher.plan.is_undoing:
            self._watcher.say("Waiting for the undos... Ctrl-C does not wait.")
            await asyncio.Event().wait()
