"""Calls an agent's tools with no NATS."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import msgspec

from taskyard.agent.agent import Agent
from taskyard.agent.context import Context
from taskyard.agent.notes import Noted
from taskyard.contract.errors import ToolError, did_you_mean
from taskyard.contract.result import Result
from taskyard.contract.spelling import normalize_name

_SubTasks = Callable[[str | Mapping[str, Any]], Awaitable[Result]]


async def call_tool(agent: Agent, name: str, input: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Call one tool, inside the agent's lifespan. `options` are those of `open_agent`."""
    async with open_agent(agent, **options) as call:
        return await call(name, input)


@contextlib.asynccontextmanager
async def open_agent(
    agent: Agent,
    *,
    caller: str = "test",
    run: _SubTasks | None = None,
    progress: Callable[[str, float | None], object] | None = None,
) -> AsyncIterator[Callable[[str, Mapping[str, Any] | None], Awaitable[Any]]]:
    """Enter the agent's lifespan, and yield `call(name, input)`.

    `name` is a tool's, or a capability, which gives its first tool. The input is checked and the output made JSON
    as on a mesh, and a failure raises. `run` stands in for `ctx.run`, and `progress` gets each `ctx.progress`.
    """

    async def no_mesh(_: str | Mapping[str, Any]) -> Result:
        raise RuntimeError("This tool calls ctx.run. Pass run= to give the sub-task's Result.")

    def note(text: str, fraction: float | None) -> Noted:
        if progress:
            progress(text, fraction)
        return Noted()

    async with agent.lifespan() as state:

        async def call(name: str, input: Mapping[str, Any] | None = None) -> Any:
            offering = [
                t for t in agent.tools.values() if normalize_name(name) in map(normalize_name, t.manifest.capabilities)
            ]
            tool = agent.tools.get(name) or max(offering, key=lambda t: t.manifest.priority, default=None)
            if tool is None:
                raise ToolError("no_tool", f"{agent.name} has no tool {name!r}.{did_you_mean(name, agent.tools)}")
            if tool.manifest.workflow:
                raise TypeError(f"{name} is a workflow, whose calls need a mesh. Use taskyard.testing.mesh.")
            key = uuid.uuid4().hex
            context = Context(
                state=state,
                caller=caller,
                task_id=key,
                step=name,
                attempt=1,
                idempotency_key=key,
                _run=run or no_mesh,
                _note=note,
            )
            run_tool = tool(msgspec.json.decode(msgspec.json.encode(dict(input or {}))))
            return msgspec.json.decode((await run_tool(context)).json)

        yield call
