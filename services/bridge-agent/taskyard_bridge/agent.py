"""Offers the tools of MCP servers and A2A agents."""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from taskyard import Agent, TaskyardError


def build() -> Agent:
    if not (path := os.environ.get("TASKYARD_MCP_CONFIG", "").strip()):
        raise TaskyardError("invalid_input", "bridge-agent needs TASKYARD_MCP_CONFIG to name a file of mcpServers.")
    if not (find_spec("mcp") and find_spec("a2a")):
        raise TaskyardError("unavailable", "bridge-agent needs the bridge extra: pip install 'taskyard[bridge]'")
    from taskyard_bridge.bridge import bridging
    from taskyard_bridge.capabilities import NAME
    from taskyard_bridge.config import read_config

    agent = Agent(NAME, concurrency=32)
    agent._lifespan = partial(bridging, agent, read_config(Path(path).expanduser()))
    return agent
