"""The tools that `validate` knows of: those of the agents that it is given, and the mesh's or the built-in ones."""

import asyncio
from collections.abc import Iterable

import msgspec

from taskyard import Agent, Client, TaskyardError
from taskyard.config.settings import Settings
from taskyard.contract.manifest import Manifest
from taskyard_cli import plugins
from taskyard_cli.display.output import say

_BUILT_IN = ("finance-agent", "websearch-agent", "utility-agent")
_MESH_SECONDS = 5


def known_tools(agents: Iterable[Agent], settings: Settings) -> list[Manifest]:
    """A given agent takes the place of the one of its name, whose code it may be about to replace."""
    given = {agent.name: agent for agent in agents}
    return [*_manifests(given.values()), *(tool for tool in _other_tools(settings) if tool.agent not in given)]


def _other_tools(settings: Settings) -> list[Manifest]:
    if "nats_url" in settings.model_fields_set:
        try:
            return asyncio.run(asyncio.wait_for(_mesh_tools(), _MESH_SECONDS))
        except (TaskyardError, TimeoutError) as error:
            cause = str(error) or f"No planner answered within {_MESH_SECONDS} s."
            say(f"warning: The built-in tools stand in for those of the mesh at NATS_URL. {cause}")
    services = plugins.services()
    return _manifests(services[name].load()() for name in _BUILT_IN)


async def _mesh_tools() -> list[Manifest]:
    async with Client() as client:
        return msgspec.convert(await client.tools(), list[Manifest])


def _manifests(agents: Iterable[Agent]) -> list[Manifest]:
    return [tool.manifest for agent in agents for tool in agent.tools.values()]
