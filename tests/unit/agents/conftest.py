"""Agents in live mode, with every provider's address replaced. A reply that a test spells out is made up."""

import os

import pytest

import taskyard_finance.agent
import taskyard_utility.agent
import taskyard_websearch.agent
from taskyard import ToolError
from taskyard.testing import open_agent
from taskyard_planner.answers.markdown import render
from tests.replay import Replay
from tests.replies import RECORDINGS, Replies

SETTINGS = ("DEMO_MODE", "_GITHUB_TOKEN", "_CONTACT", "_API_KEY", "_RATE_LIMIT", "_PROVIDER_CACHE_SECONDS")


class Tools:
    """Calls whichever built-in agent has the tool or capability."""

    def manifests(self):
        return [tool.manifest for agent in self._agents() for tool in agent.tools.values()]

    async def call(self, name, **input):
        async with self.open(name) as call:
            return await call(name, input)

    def open(self, name):
        """One lifespan of the tool's agent, and so one cache and one pace, for many calls."""
        return open_agent(next(agent for agent in self._agents() if agent.name == self._manifest(name).agent))

    def offering(self, capability):
        """The capability's tools, in the order that they are tried."""
        found = [manifest for manifest in self.manifests() if manifest.capabilities == [capability]]
        return sorted(found, key=lambda manifest: -manifest.priority)

    async def error(self, name, **input):
        with pytest.raises(ToolError) as raised:
            await self.call(name, **input)
        return raised.value

    def render(self, name, output):
        return render(self._manifest(name).view, output)

    def _manifest(self, name):
        return next(manifest for manifest in self.manifests() if name in (manifest.name, *manifest.capabilities))

    def _agents(self):
        key = dict(os.environ)
        if getattr(self, "_key", None) != key:
            modules = (taskyard_finance.agent, taskyard_websearch.agent, taskyard_utility.agent)
            self._key, self._built = key, [module.build() for module in modules]
        return self._built


@pytest.fixture(autouse=True)
def replay(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.endswith(SETTINGS):
            monkeypatch.delenv(name)
    with Replay() as server:
        for name, url in server.env.items():
            monkeypatch.setenv(name, url)
        yield server


@pytest.fixture
def tools():
    return Tools()


@pytest.fixture(params=["made-up", "recorded"] if RECORDINGS.is_dir() else ["made-up"])
def replies(request):
    """Runs a test on the made-up replies, and again on the recordings if they are here."""
    return Replies(RECORDINGS if request.param == "recorded" else None)


@pytest.fixture
def fresh_yfinance(tmp_path):
    """yfinance keeps one crumb a process, and its cookie on disk."""
    import yfinance

    yfinance.set_tz_cache_location(str(tmp_path))
    yfinance.data.SingletonMeta._instances.clear()
