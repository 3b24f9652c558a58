"""The bridge's lifespan: connects to each remote, checks its tools, and keeps the catalog up to date with them.

It serves once every entry has answered or failed. It does not start if an expected tool is missing, or if it has no
NATS entry and none of the others answers. Any other entry that is down gives a warning, and its tools appear when it
does. Each replica lists the tools itself, and the catalog holds the list of the one that wrote last.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from taskyard import Agent, TaskyardError, Tool
from taskyard.providers import did_you_mean
from taskyard_bridge.capabilities import capabilities, expected
from taskyard_bridge.config.entries import Entry
from taskyard_bridge.config.nats_entries import NatsEntry, Server
from taskyard_bridge.config.reading import Config
from taskyard_bridge.nats_tools.link import Link
from taskyard_bridge.nats_tools.service import NatsService
from taskyard_bridge.remote import Remote, cancel_all, printable

log = logging.getLogger(__name__)

# These loggers write addresses, headers and whole messages. Their failures reach us as exceptions anyway.
_SILENCED = ("mcp.client", "mcp.shared", "client", "a2a.client", "httpcore2")


@contextlib.asynccontextmanager
async def bridging(agent: Agent, config: Config) -> AsyncIterator[list[Remote]]:
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    skipped = [printable(str(each), 500) for each in config.skipped]
    for warning in [*skipped, *config.warnings]:
        log.warning("%s", printable(warning, 500))
    changed = asyncio.Event()
    links: dict[Server, Link] = {}
    remotes = [_remote(entry, links) for entry in config.entries]
    tasks = [asyncio.create_task(remote.stay_connected(changed.set)) for remote in remotes]
    try:
        for remote in remotes:
            await remote.tried.wait()
        listed = _listed(remotes)
        offered = await _offer(agent, remotes)
        problems = [problem for remote in remotes if (problem := _missing_tools(remote, offered[remote]))]
        if all(remote.problem and not remote.may_start_late for remote in remotes):
            problems = _disconnected(remotes)
        if problems:
            raise TaskyardError("unavailable", f"{agent.name} cannot start. {' '.join(problems)}")
        tasks.append(asyncio.create_task(_track_changes(agent, remotes, listed, changed, skipped)))
        yield remotes
    finally:
        for remote in remotes:
            remote.stopping = True
        await cancel_all(*tasks)
        await asyncio.gather(*(link.close() for link in links.values()))


def _remote(entry: Entry, links: dict[Server, Link]) -> Remote:
    if isinstance(entry, NatsEntry):
        return NatsService(entry, links.setdefault(entry.server, Link(entry.server)))
    # Each SDK takes about a second to import.
    if entry.protocol == "a2a":
        from taskyard_bridge.a2a_agent import A2aAgent

        return A2aAgent(entry)
    from taskyard_bridge.mcp_servers.server import McpServer

    return McpServer(entry)


def _disconnected(remotes: list[Remote]) -> list[str]:
    return [f"{remote.entry.name} is not connected: {remote.problem}." for remote in remotes if remote.problem]


def _listed(remotes: list[Remote]) -> list[Any]:
    return [(remote.tools, remote.skills) for remote in remotes]


async def _offer(agent: Agent, remotes: list[Remote]) -> dict[Remote, dict[str, Tool]]:
    # Checking hundreds of schemas takes seconds, and running steps must keep their leases.
    offered = await asyncio.to_thread(capabilities, remotes)
    await agent.set_tools(tool for remote in remotes for tool in offered[remote].values())
    return offered


async def _track_changes(
    agent: Agent, remotes: list[Remote], listed: list[Any], changed: asyncio.Event, skipped: list[str]
) -> None:
    while True:
        changed.clear()
        agent.set_warning(" ".join([*_disconnected(remotes), *skipped]))
        if listed != (latest := _listed(remotes)):
            listed = latest
            try:
                for remote, tools in (await _offer(agent, remotes)).items():
                    if problem := _missing_tools(remote, tools):
                        log.warning("%s", problem)
            except Exception:
                log.exception("The catalog could not be brought up to date.")
        await changed.wait()


def _missing_tools(remote: Remote, tools: dict[str, Tool]) -> str | None:
    name = remote.entry.name
    wanted = remote.entry.options.expect if remote.problem and remote.may_start_late else expected(remote)
    if not (missing := [tool for tool in wanted if tool not in tools]):
        return None
    if remote.problem:
        return f"{name} must have the tool {missing[0]!r}, and is not connected: {remote.problem}."
    hint = did_you_mean(missing[0], tools) or f" It has: {', '.join(tools) or 'none'}."
    return remote.safe_text(f"{name} has no usable tool {', '.join(map(repr, missing))}.{hint}")
