"""Runs the branches of `flow.map`, `flow.gather` and `flow.race`, each in a task with its own count of calls."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from taskyard.agent.workflows.execution import Branch, Execution, mark_seen
from taskyard.contract.messages.workflows import Ask

T = TypeVar("T")
Work = Awaitable[T] | Callable[[], Awaitable[T]]

current: contextvars.ContextVar[Branch | None] = contextvars.ContextVar("branch", default=None)


def below(parent: Branch, key: str, count: int) -> list[Branch]:
    return [Branch(f"{key}@{index}.", parent=parent, item=parent.item) for index in range(count)]


async def run_all(execution: Execution, branches: list[Branch], work: Sequence[Work[T]], at_once: int) -> list[T]:
    results: dict[int, T] = {}
    failures: dict[int, BaseException] = {}
    waiting = iter(range(len(work)))

    async def take_turns() -> None:
        for index in waiting:
            # In a replay a failure may show sooner than it did, and a branch that had begun must begin again.
            if not failures or len(work) <= at_once or execution.has_begun(branches[index]):
                try:
                    results[index] = await _run(branches[index], work[index])
                except Exception as error:
                    failures[index] = error

    await _join([asyncio.create_task(take_turns()) for _ in range(min(at_once, len(work)))], work)
    if failures:
        raise failures[min(failures)]
    if len(results) < len(work):  # A branch was cancelled from inside.
        raise asyncio.CancelledError
    return [results[index] for index in range(len(work))]


async def run_race(execution: Execution, branches: list[Branch], work: Sequence[Work[Any]], ask: Ask) -> Any:
    recorded = execution.recall(ask)
    ended: list[_Outcome] = []
    for index, branch in enumerate(branches) if recorded else ():
        if recorded and index != recorded.output:
            branch.has_lost = True
            execution.excuse(branch)

    async def compete(index: int) -> None:
        try:
            outcome = _Outcome(await _run(branches[index], work[index]), None)
        except Exception as error:
            outcome = _Outcome(None, error)
        if not (ended or branches[index].has_lost):
            ended.append(outcome)
            ask.value = index
            execution.note(ask)
            for branch, task in zip(branches, tasks, strict=True):
                branch.has_lost = False  # As it unwinds, it may make calls.
                if task is not tasks[index]:
                    branch.is_cancelled = True
                    task.cancel()

    tasks = [asyncio.create_task(compete(index)) for index in range(len(work))]
    await _join(tasks, work)
    if not ended:  # Each branch was cancelled from inside.
        raise asyncio.CancelledError
    if error := ended[0].error:
        raise error
    return ended[0].result


class _Outcome(NamedTuple):
    result: Any
    error: Exception | None


async def _run(branch: Branch, work: Work[T]) -> T:
    current.set(branch)
    awaitable = work() if callable(work) else work
    if not inspect.isawaitable(awaitable):
        raise TypeError(
            f"A branch must be something to await, or an async function. This gave a {type(awaitable).__name__}."
        )
    return await awaitable


async def _join(tasks: list[asyncio.Task[None]], work: Sequence[Work[Any]]) -> None:
    """Wait for all the tasks. A cancel goes on to each, and so does the end of the workflow in one of them."""
    for task in tasks:
        task.add_done_callback(mark_seen)  # Only the first exception is raised.
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    except asyncio.CancelledError:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise
    finally:
        for each in work:
            if inspect.iscoroutine(each) and inspect.getcoroutinestate(each) == inspect.CORO_CREATED:
                each.close()
    for task in tasks:
        if task.done() and not task.cancelled():
            task.result()
