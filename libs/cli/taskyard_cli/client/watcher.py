"""Follows a task's events, and says on standard error what the task waits for and how far its steps have come."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, NoReturn

from taskyard import Result, TaskyardError
from taskyard.bus.retry import retry
from taskyard.client.admin import AdminClient
from taskyard.contract.result import StepNote
from taskyard_cli.client.history import needs_events
from taskyard_cli.client.pauses import LOOK_RATIO, is_left, time_to_first_end
from taskyard_cli.display.output import say
from taskyard_cli.display.rows import PlanRows, top_step
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.display.waits import MOST_SHOWN, Address, describe_pause, is_brief, is_paused

if TYPE_CHECKING:
    from taskyard_cli.display.tree import PlanTree

_TICK_SECONDS = 0.25
_POLL_SECONDS = 2.0
_PROGRESS_SECONDS = 10.0
_CATCH_UP_SECONDS = 10.0
_MOST_CALLS = 3


class Watcher:
    def __init__(
        self,
        client: AdminClient,
        task_id: str,
        address: Address,
        plan: PlanRows,
        tree: "PlanTree | None",
        patience: float,
    ) -> None:
        self._patience = patience
        self.plan = plan
        self._client = client
        self._task_id = task_id
        self._address = address
        self._tree = tree
        self._seen = 0
        self._last_event_at = 0.0
        self.has_finished = False
        self._changed = asyncio.Event()
        self._said: set[tuple[str, str | None, str | None]] = set()
        """The plan's steps whose pause has been announced, each with its signal, or what differs in its code."""
        self._has_advised = False

    def aside(self) -> contextlib.AbstractContextManager[None]:
        """Clear the screen for a message or a question."""
        return self._tree.hidden() if self._tree else contextlib.nullcontext()

    def say(self, message: str) -> None:
        with self.aside():
            say(message)

    def is_long_paused(self) -> bool:
        """Whether the task only waits, and may do so for longer than the command stays."""
        if not self._patience:
            return self.plan.is_waiting
        return self.plan.is_paused and time_to_first_end(self.plan.pauses) >= self._patience

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for the events that make it true."""
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def next_result(self) -> Result:
        """The Result, once the task has ended, needs a person, or is paused for long."""
        while True:
            await self.until(lambda: self.has_finished or self._needs_person() or self.is_long_paused())
            result = await self._client.get(self._task_id)
            if result.status != "running" or self.is_left_at(result):
                return result
            await asyncio.sleep(_TICK_SECONDS)  # The events are behind.

    def is_left_at(self, result: Result) -> bool:
        return is_left(result, self._patience)

    async def catch_up(self, result: Result) -> None:
        """Wait for the events that the tree needs, since the Result can arrive before them."""
        if self._tree and result.plan and needs_events(result):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS if result.finished else 1):
                    await self.until(lambda: self.has_finished or (not result.finished and self._has_seen(result)))

    async def follow_events(self) -> None:
        client, task_id, tree = self._client, self._task_id, self._tree

        async def pass_text(pieces: AsyncIterator[str], tree: "PlanTree") -> None:
            with contextlib.suppress(TaskyardError):
                async for piece in pieces:
                    tree.on_text(piece)

        async def pass_events() -> None:
            async with client.connection.follow(task_id, after=self._seen, text=False, notes=True) as updates:
                async for update in updates:
                    if isinstance(update, StepNote):
                        self.plan.set_note(update.step, update)
                    elif isinstance(update, dict):
                        self._last_event_at = time.monotonic()
                        await self.plan.add(update)
                        self._seen = update["seq"]
                        self._changed.set()
                        if tree and update["type"] == "taskyard.plan" and update["data"].get("role") == "answer":
                            group.create_task(pass_text(pieces, tree))
            self.has_finished = True
            self._changed.set()

        if not tree:
            await asyncio.sleep(2 * _TICK_SECONDS)  # Most tasks end before there is anything to say.
        async with client.text(task_id) as pieces, asyncio.TaskGroup() as group:
            await retry(pass_events, on=TaskyardError, pauses=itertools.repeat(0.1))  # The task may not be stored yet.

    async def report_steps(self) -> NoReturn:
        """Announce each pause and the undos. With no tree, also give the steps' progress now and then."""
        has_said_undoing, due = False, time.monotonic() + _PROGRESS_SECONDS
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self.is_long_paused():  # Otherwise the Result is about to say it.
                self._announce_pauses()
            if self._tree or self.has_finished:
                continue
            if self.plan.is_undoing and not has_said_undoing:
                has_said_undoing = True
                say("The task has stopped, and is undoing its steps.")
            if time.monotonic() >= due:
                due = time.monotonic() + _PROGRESS_SECONDS
                for row in self.plan.listed(_MOST_CALLS):
                    calls = f"{counted(len(row.calls.statuses), 'call')} so far" if row.calls.statuses else ""
                    if row.status == "running" and (said := "; ".join(filter(None, (row.progress, calls, row.note)))):
                        say(one_line(f"{row.id}: {said}"))

    async def report_queue(self, *, answered: bool = False) -> NoReturn:
        """Say what a task is queued for. It raises only if no planner has ever answered: later, one may restart."""
        before = said = None
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began, waiting_for = time.monotonic(), None
            if began - self._last_event_at > _POLL_SECONDS / 2 and not (self.plan.is_paused and before == "pause"):
                try:
                    result = await self._client.get(self._task_id)
                    is_at_work = bool(result.progress) and not is_paused(result)  # It says so, and is in no queue.
                    waiting_for = None if is_at_work else "pause" if is_paused(result) else result.waiting_for
                    pause = max(_POLL_SECONDS, LOOK_RATIO * (time.monotonic() - began))
                except TaskyardError as error:
                    if error.code == "unavailable" and not answered:
                        advice = f"The task may still run. Before you send it again: taskyard status {self._task_id}"
                        raise TaskyardError(error.code, f"{error.message} {advice}") from None
                    waiting_for = "planner" if error.code == "unavailable" else None
            elif self._last_event_at < began - pause:
                continue  # It is still paused.
            answered = True
            if waiting_for == before and waiting_for not in (None, "pause", said):  # An ordinary step is worth no line.
                self.say(f"Waiting for {'its turn' if waiting_for == 'queue' else waiting_for}... Ctrl-C cancels.")
                said = waiting_for
            before = waiting_for

    def _needs_person(self) -> bool:
        return any(wait.needs_person for wait in self.plan.waits.values())

    def _has_seen(self, result: Result) -> bool:
        approvals = sum(len(wait.approvals) for wait in self.plan.waits.values())
        return (approvals, self.plan.pauses) == (len(result.approvals), result.pauses)

    def _announce_pauses(self) -> None:
        """Once for each step and signal, and only for the first few of those that are open together."""
        waits = ((name, pause) for name, wait in self.plan.waits.items() for pause in wait.pauses)
        # A question is asked, or printed, when `ask` returns.
        news = ((name, pause) for name, pause in waits if not (pause.question or is_brief(pause)))
        for name, pause in itertools.islice(news, MOST_SHOWN):
            if (key := (top_step(name), pause.signal, pause.code)) not in self._said:
                self._said.add(key)
                self.say(describe_pause(pause, self._task_id, self._address) + self._advice())

    def _advice(self) -> str:
        if self._has_advised:
            return ""
        self._has_advised = True
        if self._address.url:
            return (
                "\nThis command waits with the task, since its mesh is temporary. Ctrl-C cancels the task. "
                "For a task that outlasts the command, start `taskyard up` and set NATS_URL."
            )
        return f"\nWaiting with task {one_line(self._task_id)}. Ctrl-C cancels it."
