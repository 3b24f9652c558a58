"""Offers the tools of MCP servers, A2A agents and NATS services."""

from pathlib import Path

from taskyard import Agent, TaskyardError
from taskyard.providers import EnvironmentSettings


class BridgeSettings(EnvironmentSettings):
    mcp_config: Path | None = None


def build() -> Agent:
    if not (path := BridgeSettings.load().mcp_config):
        raise TaskyardError("invalid_input", "bridge-agent needs TASKYARD_MCP_CONFIG to name a file of its tools.")
    from taskyard_bridge.bridge import bridging
    from taskyard_bridge.capabilities import NAME
    from taskyard_bridge.config.reading import read_config

    config = read_config(path.expanduser())
    if needed := [each for each in config.skipped if each.is_needed]:
        raise TaskyardError("invalid_input", f"{path}: {needed[0]} Its `expect` says that the bridge needs it.")
    agent: Agent = Agent(NAME, concurrency=32, lifespan=lambda: bridging(agent, config))
    return agent
