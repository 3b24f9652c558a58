"""Agents in live mode, with every provider's address replaced. A reply that is not a recording is hand-made."""

import os
from pathlib import Path

import pytest

import taskyard_finance.agent
import taskyard_utility.agent
import taskyard_websearch.agent
from taskyard import ToolError
from taskyard.testing import call_tool
from taskyard_planner.core.views import render
from tests.replay import Replay


class Tools:
    """Calls whichever built-in agent has the tool or capability."""

    def manifests(self):
        return [tool.manifest for agent in self._agents() for tool in agent._tools.values()]

    async def call(self, name, **input):
        agent = next(agent for agent in self._agents() if agent.name == self._manifest(name).agent)
        return await call_tool(agent, name, input)

    async def error(self, name, **input):
        with pytest.raises(ToolError) as raised:
            await self.call(name, **input)
        return raised.value

    def render(self, name, output):
        return render(self._manifest(name).view, output)

    def _manifest(self, name):
        return next(manifest for manifest in self.manifests() if name in (manifest.name, *manifest.capabilities))

    def _agents(self):
        key = (os.environ.get("DEMO_MODE"), os.environ.get("TASKYARD_SEARXNG_URL"))
        if getattr(self, "_key", None) != key:
            modules = (taskyard_finance.agent, taskyard_websearch.agent, taskyard_utility.agent)
            self._key, self._built = key, [module.build() for module in modules]
        return self._built


@pytest.fixture(autouse=True)
def replay(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("DEMO_MODE", "TASKYARD_GITHUB_TOKEN", "TASKYARD_CONTACT"):
            monkeypatch.delenv(name)
    with Replay() as server:
        for name, url in server.env.items():
            monkeypatch.setenv(name, url)
        yield server


@pytest.fixture
def tools():
    return Tools()


@pytest.fixture
def recordings(shared) -> Path:
    return shared / "providers" / "recordings"


@pytest.fixture
def fresh_yfinance(tmp_path):
    """yfinance keeps one crumb a process, and its cookie on disk."""
    import yfinance

    yfinance.set_tz_cache_location(str(tmp_path))
    yfinance.data.SingletonMeta._instances.clear()
