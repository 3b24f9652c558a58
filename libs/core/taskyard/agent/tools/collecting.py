"""Calls a tool's function, and turns each generator or other iterator in its output into a list.

A generator is the tool's own code. So it runs where a function of its kind would, and stops with its step.
"""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, MappingView
from typing import Any

import msgspec
import pydantic
import pydantic_core

from taskyard.contract.errors import ToolError
from taskyard.runtime.threads import in_daemon_thread

_PLAIN = frozenset((str, int, float, bool, type(None)))
_LAZY = (Iterator, range, MappingView)


async def call(function: Callable[[], Any], name: str, limit: int, *, is_async: bool) -> Any:
    """`limit` is the most bytes of JSON that may be collected."""
    collector = _Collector(name, limit)
    try:
        # An iterator may hold something that belongs to the thread which made it, such as a SQLite cursor.
        output = function() if is_async else await in_daemon_thread(lambda: collector.collect(function()))
        if not (inspect.isawaitable(output) or isinstance(output, AsyncIterator)):
            return output
        output = await output if inspect.isawaitable(output) else output
        if isinstance(output, AsyncIterator):
            return await collector.collect_async(output)
        return await collector.collect_off_loop(output)
    finally:
        collector.is_stopped = True


class _Collector:
    def __init__(self, name: str, limit: int) -> None:
        self.is_stopped = False
        self._name = name
        self._limit = limit
        self._size = 0

    def collect(self, value: Any) -> Any:
        return self._collected(value) if _has_iterator(value) else value

    async def collect_off_loop(self, value: Any) -> Any:
        return await in_daemon_thread(lambda: self._collected(value)) if _has_iterator(value) else value

    async def collect_async(self, source: AsyncIterator[Any]) -> list[Any]:
        items = []
        try:
            async for item in source:
                before = self._size
                items.append(await self.collect_off_loop(item))
                self._count(items[-1], before)
                if len(items) % 64 == 0:  # One that never awaits would hold up the replica, and outlast its timeout.
                    await asyncio.sleep(0)
        finally:
            if inspect.isasyncgen(source):
                await source.aclose()
        return items

    def _collected(self, value: Any) -> Any:
        if isinstance(value, _LAZY):
            return self._items(value)  # type: ignore[arg-type]
        if isinstance(value, dict):
            return {key: self.collect(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.collect, value))
        changes = {name: self._collected(item) for name, item in _fields(value).items() if _has_iterator(item)}
        if isinstance(value, pydantic.BaseModel):  # It writes a field of an iterable type only from an iterator.
            lazy = {name: _Again(item) for name, item in changes.items() if isinstance(getattr(value, name), Iterator)}
            return value.model_copy(update=changes | lazy)
        if isinstance(value, msgspec.Struct):
            return msgspec.structs.replace(value, **changes)
        value = copy.copy(value)
        for name, item in changes.items():
            object.__setattr__(value, name, item)
        return value

    def _items(self, source: Iterable[Any]) -> list[Any]:
        items = []
        try:
            for item in source:
                if self.is_stopped:
                    raise asyncio.CancelledError
                before = self._size
                items.append(self.collect(item))
                self._count(items[-1], before)
        finally:
            if inspect.isgenerator(source):
                source.close()
        return items

    def _count(self, item: Any, before: int) -> None:
        """`before` is the size without the item, whose own iterators have been counted since."""
        try:
            encoded = pydantic_core.to_json(item, inf_nan_mode="null", fallback=msgspec.to_builtins)
        except (pydantic_core.PydanticSerializationError, ValueError, TypeError) as error:
            raise ToolError("tool_failed", f"{self._name} yielded something that is not JSON: {error}") from None
        self._size = before + len(encoded) + 1
        if self._size > self._limit:
            message = f"{self._name} yielded more than the limit of {self._limit:,} bytes (TASKYARD_MAX_VALUE_BYTES)."
            raise ToolError("too_large", message)


class _Again(Iterator[Any]):
    """An iterator over a list that starts again once it has ended, since an output is read more than once."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._next = items, 0

    def __next__(self) -> Any:
        if self._next == len(self._items):
            self._next = 0
            raise StopIteration
        self._next += 1
        return self._items[self._next - 1]


def _has_iterator(value: Any) -> bool:
    waiting, seen = [value], set()
    while waiting:
        if type(value := waiting.pop()) in _PLAIN or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, _LAZY):
            return True
        else:
            waiting += _fields(value).values()
    return False


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, pydantic.BaseModel):
        declared = type(value).model_fields
        return {name: item for name, item in vars(value).items() if name in declared and not declared[name].exclude}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}
