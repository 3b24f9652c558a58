"""Any callable can be a tool."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import itertools
import math
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Annotated, NamedTuple, Optional

import msgspec
import pytest
from pydantic import BaseModel, Field, SecretStr

from taskyard import Agent, Context, ToolError, testing
from tests.probing import all_events, plan, step


def declared(function, **options):
    agent = Agent("any")
    agent.tool(scope="a:b", **options)(function)
    (tool,) = agent.tools.values()
    return agent, tool.manifest


async def output_of(function, **input):
    agent, manifest = declared(function, name="it")
    return await testing.call_tool(agent, manifest.name, input)


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def awaiting(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Counted:
    """A decorator."""

    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


def count_up(n: int) -> Iterator[int]:
    """Count."""
    yield from range(n)


async def count_async(n: int) -> AsyncIterator[int]:
    """Count."""
    for each in range(n):
        yield each


def count_from(first: int, n: int, key: str = "") -> list[int]:
    """Count."""
    return list(range(first, n))


class CountUp:
    """Count."""

    async def __call__(self, n: int) -> list[int]:
        return list(range(n))

    def count_up(self, n: int) -> Iterable[int]:
        """Count."""
        return map(int, range(n))

    @classmethod
    async def of_class(cls, n: int) -> AsyncIterator[int]:
        """Count."""
        return count_async(n)


KINDS = {
    "count-up": [
        count_up,
        passing_on(count_up),
        awaiting(count_up),
        Counted(count_up),
        CountUp,
        CountUp(),
        CountUp().count_up,
        functools.partial(CountUp.count_up, CountUp()),
        functools.partial(CountUp()),
    ],
    "count-async": [count_async, passing_on(count_async), functools.partial(count_async)],
    "count-from": [
        functools.partial(count_from, 0, key="s3cret"),
        functools.partial(functools.cache(count_from), first=0, key=""),
    ],
    "of-class": [CountUp.of_class],
}


@pytest.mark.parametrize(("name", "function"), [(name, each) for name, kinds in KINDS.items() for each in kinds])
async def test_each_kind_has_its_name_docstring_schemas_and_output(name, function):
    agent, manifest = declared(function)
    assert (manifest.name, manifest.description) == (name, "Count.")
    assert manifest.input_schema["properties"] == {"n": {"title": "N", "type": "integer"}}
    assert manifest.output_schema == {"type": "array", "items": {"type": "integer"}}
    assert await testing.call_tool(agent, name, {"n": "3"}) == [0, 1, 2]


async def test_an_input_cannot_replace_what_a_partial_has_bound():
    with pytest.raises(ToolError, match="key: unknown field"):
        await output_of(functools.partial(lambda key, **more: key, key="own"), key="other")


@dataclasses.dataclass
class AsDataclass:
    size: int
    tags: list[str] = dataclasses.field(default_factory=list)


class AsModel(BaseModel):
    size: int = Field(gt=0)
    tags: list[str] = Field(default_factory=list)


class AsStruct(msgspec.Struct):
    size: int
    tags: list[str] = []


class AsTuple(NamedTuple):
    size: int


@pytest.mark.parametrize("kind", [AsDataclass, AsModel, AsStruct, AsTuple])
async def test_a_class_of_data_gives_an_instance(kind):
    assert await output_of(kind, size="2") == ([2] if kind is AsTuple else {"size": 2, "tags": []})
    assert declared(kind)[1].description == ""


async def test_a_parameter_may_be_positional_only():
    assert await output_of(math.sqrt, x=9) == 3


class Plain:
    def __init__(self, size: int):
        self.size = size

    def grow(self, by: int):
        return self.size + by


class NeedsArguments(Plain):
    def __call__(self):
        return self.size


def of_unknown_type(order: Order):  # noqa: F821
    return order


@dataclasses.dataclass(kw_only=True)
class Demanding(Context):
    database: str


def with_demanding(ctx: Demanding):
    return ctx.database


def with_either(ctx: Context | str):
    return ctx


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (Plain, "is a class, so its output is an instance, and that is not JSON"),
        (Plain.grow, "is a method with no object"),
        (NeedsArguments, "is a class that needs arguments"),
        (lambda *args, **kwargs: None, "functools.wraps"),
        (of_unknown_type, "cannot read the type of 'order'"),
        (with_demanding, "cannot make a Demanding"),
        (with_either, "'ctx' is either given by the mesh or part of the input"),
    ],
)
def test_what_could_never_run_is_refused_as_it_is_declared(function, cause):
    with pytest.raises(TypeError, match=cause):
        declared(function, name="it")


class Own(Context):
    @property
    def who(self):
        return self.caller


def optional(ctx: Context | None = None):
    return ctx.caller


def spelt_out(ctx: Optional[Context] = None):  # noqa: UP045
    return ctx.caller


def annotated(ctx: Annotated[Context | None, "The step"]):
    return ctx.caller


def subclass(ctx: Own, also: Context, /):
    assert ctx.cancelled is also.cancelled
    return ctx.who


@pytest.mark.parametrize("function", [optional, spelt_out, annotated, subclass, passing_on(optional)])
async def test_a_context_is_given_however_its_type_is_written(function):
    assert declared(function)[1].input_schema["properties"] == {}
    assert await output_of(function) == "test"


class Page(BaseModel):
    rows: Iterable[int]


async def test_iterators_are_collected_at_any_depth_in_the_thread_that_made_them():
    def read():
        cursor = sqlite3.connect(":memory:").execute("select 1 union select 2")
        return {"rows": cursor, "more": [AsDataclass(1, iter("a")), {"k": 1}.keys()]}

    assert await output_of(read) == {"rows": [[1], [2]], "more": [{"size": 1, "tags": ["a"]}, ["k"]]}
    assert await output_of(lambda: (Page(rows=range(n)) for n in (1, 2))) == [{"rows": [0]}, {"rows": [0, 1]}]


async def test_a_generator_blocks_no_other_tool_and_ends_at_its_timeout_or_the_size_limit():
    agent, gate, closed = Agent("lazy"), threading.Event(), threading.Event()

    @agent.tool(scope="a:b", timeout=0.1)
    def slow():
        try:
            while gate.wait(60):
                yield 1
        finally:
            closed.set()

    @agent.tool(scope="a:b")
    async def endless():
        while True:
            yield "x" * 100

    @agent.tool(scope="a:b")
    def keys():
        yield {"key": SecretStr("s3cret-value")}

    agent.tool(scope="a:b", name="nested")(lambda: {"rows": itertools.count()})
    async with testing.mesh(agent, settings={"max_value_bytes": 10_000}) as mesh:
        result = await mesh.client.ask(plan(*(step(name, name) for name in agent.tools), parallel=True))
        gate.set()
        events = await all_events(mesh.client, result.task_id)
        assert await asyncio.to_thread(closed.wait, 60)
    errors = {name: each.error for name, each in result.results.items()}
    assert [errors[name].code for name in ("slow", "endless", "nested")] == ["timeout", "too_large", "too_large"]
    assert "10,000 bytes (TASKYARD_MAX_VALUE_BYTES)" in errors["nested"].message
    assert result.results["keys"].output == [{"key": "s3cret-value"}]
    assert "s3cret" not in str(events)
