"""The bridge's life: connect to everything, check it, and keep the catalog in step with it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

from taskyard import Agent, TaskyardError
from taskyard.agent.tool import Tool
from taskyard.contract.errors import did_you_mean
from taskyard.runtime.service import current_node
from taskyard_bridge.capabilities import capabilities, expected
from taskyard_bridge.config import Entry
from taskyard_bridge.remote import Remote, end

log = logging.getLogger(__name__)

# They log addresses, headers and whole messages. What goes wrong in them reaches us as an error.
_INDISCREET = ("mcp.client", "mcp.shared", "client", "a2a.client", "httpcore2")


@contextlib.asynccontextmanager
async def bridging(agent: Agent, entries: Sequence[Entry]) -> AsyncIterator[list[Remote]]:
    for name in _INDISCREET:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    changed = asyncio.Event()
    remotes = [_remote(entry) for entry in entries]
    tasks = [asyncio.create_task(remote.keep(changed.set)) for remote in remotes]
    try:
        for remote in remotes:
            await remote.tried.wait()
        listed = _listed(remotes)
        offered = await _offer(agent, remotes)
        problems = [problem for remote in remotes if (problem := _unmet(remote, offered[remote]))]
        if all(remote.problem for remote in remotes):
            problems = [f"{remote.entry.name} is not connected: {remote.problem}." for remote in remotes]
        if problems:
            raise TaskyardError("unavailable", f"{agent.name} cannot start. {' '.join(problems)}")
        tasks.append(asyncio.create_task(_follow(agent, remotes, listed, changed)))
        yield remotes
    finally:
        for remote in remotes:
            remote.stopping = True
        await end(*tasks)


def _remote(entry: Entry) -> Remote:
    # Each SDK takes about a second to import.
    if entry.protocol == "a2a":
        from taskyard_bridge.a2a_agent import A2aAgent

        return A2aAgent(entry)
    from taskyard_bridge.mcp_server import McpServer

    return McpServer(entry)


def _listed(remotes: list[Remote]) -> list[Any]:
    return [(remote.tools, remote.skills) for remote in remotes]


async def _offer(agent: Agent, remotes: list[Remote]) -> dict[Remote, dict[str, Tool]]:
    # Checking hundreds of schemas takes seconds, and running steps must keep their leases.
    offered = await asyncio.to_thread(capabilities, remotes)
    await agent._replace(tool for remote in remotes for tool in offered[remote].values())
    return offered


async def _follow(agent: Agent, remotes: list[Remote], listed: list[Any], changed: asyncio.Event) -> None:
    while True:
        await changed.wait()
        changed.clear()
        if node := current_node.get():
            down = [f"{remote.entry.name} is not connected: {remote.problem}." for remote in remotes if remote.problem]
            node.notes["warning"] = " ".join(down)
        if listed != (latest := _listed(remotes)):
            listed = latest
            try:
                for remote, tools in (await _offer(agent, remotes)).items():
                    if problem := _unmet(remote, tools):
                        log.warning("%s", problem)
            except Exception:
                log.exception("The catalog could not be brought up to date.")


def _unmet(remote: Remote, tools: dict[str, Tool]) -> str | None:
    name = remote.entry.name
    if not (missing := [tool for tool in expected(remote) if tool not in tools]):
        return None
    if remote.problem:
        return f"{name} must have the tool {missing[0]!r}, and is not connected: {remote.problem}."
    hint = did_you_mean(missing[0], tools) or f" It has: {', '.join(tools) or 'none'}."
    return remote.shown(f"{name} has no usable tool {', '.join(map(repr, missing))}.{hint}")
