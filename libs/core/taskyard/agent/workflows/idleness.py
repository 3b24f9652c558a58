"""Tells whether a workflow can do nothing until one of its calls ends.

A workflow may start tasks and await anything. Letting go of it while one of them sleeps or reads a socket would put
that work off until a long wait is over. asyncio has no call that says what a task waits for, so this looks at its
coroutines. Whatever is not known to wait for another task counts as busy, which only keeps the workflow loaded.
"""

import asyncio
import contextvars
import gc
import inspect
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

_JOINING_MODULES = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups")


def tasks_with(variable: contextvars.ContextVar[Any], value: object) -> list[asyncio.Task[Any]]:
    """The unfinished tasks in whose context a variable has this value."""
    return [task for task in asyncio.all_tasks() if (context := _context(task)) and context.get(variable) is value]


def are_idle(tasks: Collection[asyncio.Task[Any]], calls: Collection[asyncio.Future[Any]]) -> bool:
    """Whether each task waits for one of the calls or for another of the tasks, with no time limit of its own."""
    known = {*tasks, *calls}
    return all(_is_blocked(task, known) and not _is_limited(task) for task in tasks)


def is_hurried(tasks: Collection[asyncio.Task[Any]], calls: Collection[asyncio.Future[Any]]) -> bool:
    """Whether a task waits for one of the calls or for another of the tasks, and has a time limit for that."""
    known = {*tasks, *calls}
    return any(_is_limited(task) and _is_blocked(task, known) for task in tasks)


def awaited(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    """The future that a task is waiting for, or None if it is about to run."""
    return getattr(task, "_fut_waiter", None)


def stop_sleep(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    """If a task is in `asyncio.sleep`, cancel its timer and give its future, which the caller must then end."""
    chain = list(_chain(task))
    if not chain or (frame := chain[-1][1]).f_code is not asyncio.sleep.__code__:
        return None
    for value in frame.f_locals.values():
        if callable(cancel := getattr(value, "cancel", None)) and hasattr(value, "when"):  # uvloop has its own type.
            cancel()
    return awaited(task)


def _is_blocked(task: asyncio.Task[Any], known: Collection[asyncio.Future[Any]]) -> bool:
    future, chain = awaited(task), list(_chain(task))
    if future is None or future.done() or not chain:
        return False
    return _ends_with(future, known) or _joins(chain[-1][1])


def _is_limited(task: asyncio.Task[Any]) -> bool:
    return any(_has_time_limit(*link) for link in _chain(task))


def _context(task: asyncio.Task[Any]) -> contextvars.Context | None:
    # `Task.get_context` is new in Python 3.12.
    return next((each for each in gc.get_referents(task) if isinstance(each, contextvars.Context)), None)


def _chain(task: asyncio.Task[Any]) -> Iterator[tuple[Any, FrameType]]:
    """The coroutines and generators that a task is inside, outermost first, each with its frame."""
    link: Any = task.get_coro()
    while link is not None:
        if inspect.iscoroutine(link):
            frame, inner = link.cr_frame, link.cr_await
        elif inspect.isasyncgen(link):
            frame, inner = link.ag_frame, link.ag_await
        elif inspect.isgenerator(link):
            frame, inner = link.gi_frame, link.gi_yieldfrom
        else:  # What `async for` and `__await__` give holds the next link, and does not show it.
            frame, inner = None, next(filter(_is_link, gc.get_referents(link)), None)
        if frame is not None:
            yield link, frame
        link = inner


def _is_link(value: object) -> bool:
    return inspect.iscoroutine(value) or inspect.isasyncgen(value) or inspect.isgenerator(value)


def _has_time_limit(link: Any, frame: FrameType) -> bool:
    """Whether it is inside `asyncio.timeout`, or is one of asyncio's waits with a timeout."""
    if frame.f_globals.get("__name__") == "asyncio.tasks":
        return frame.f_locals.get("timeout") is not None
    managers = (getattr(each, "__self__", None) for each in gc.get_referents(link) if inspect.ismethod(each))
    return any(isinstance(manager, asyncio.Timeout) and manager.when() is not None for manager in managers)


def _ends_with(future: asyncio.Future[Any], known: Collection[asyncio.Future[Any]]) -> bool:
    gathered = getattr(future, "_children", None)
    return future in known or (
        bool(gathered) and all(each.done() or _ends_with(each, known) for each in gathered or ())
    )


def _joins(frame: FrameType) -> bool:
    """Whether this is one of the ways in which tasks wait for each other."""
    module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
    is_anyio_group = module.startswith("anyio.") and function == "TaskGroup.__aexit__"
    return module in _JOINING_MODULES or (module, function) == ("asyncio.tasks", "_wait") or is_anyio_group
