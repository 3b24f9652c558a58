"""The bridge with no NATS."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from taskyard.testing import open_agent
from taskyard_bridge.agent import build


@pytest.fixture
def bridge(tmp_path, monkeypatch):
    @contextlib.asynccontextmanager
    async def opened(agents=(), caller="test", **servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers, "a2aAgents": agents}))
        monkeypatch.setenv("TASKYARD_MCP_CONFIG", str(tmp_path / "mcp.json"))
        agent = build()
        async with open_agent(agent, caller=caller) as call:
            yield SimpleNamespace(call=call, tools=lambda: {name: tool.manifest for name, tool in agent.tools.items()})

    return opened
