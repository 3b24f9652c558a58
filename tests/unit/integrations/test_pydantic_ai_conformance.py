"""pydantic-ai's own suite for durable engines, on the real planner. docs/frameworks.md publishes its table."""

import asyncio

import pytest
from pydantic_ai.durable_exec.conformance import CONCURRENT_UNITS, DurableEngineSuite, EngineRun

from taskyard import Agent, Flow, testing
from taskyard.integrations.pydantic_ai import TaskyardDurability
from tests.mesh import ROOT
from tests.probing import plan, step


class Engine:
    """Its workflow waits once the agent has run. To recover, its worker is killed, and the wait is ended."""

    name = "Taskyard"
    durability = TaskyardDurability

    def __init__(self):
        self.host = Agent("host")
        self.outputs = asyncio.Queue()

        @self.host.workflow(scope="agents:run")
        async def run_agent(prompt: str, flow: Flow) -> None:
            """Run the agent."""
            try:
                output = (await self.agent.run(prompt)).output
            except Exception as error:
                output = error
            self.outputs.put_nowait(output)
            await flow.wait("end")

    async def run(self, agent, prompt):
        self.agent = agent
        await self.mesh.client.submit(plan(step("it", "run-agent", prompt=prompt)), task_id="one")
        return await self._recorded()

    async def recover(self, run, *, after=None):
        await self.mesh.crash(self.host)
        await self.mesh.client.signal(run.id, "end")
        await self.mesh.advance(60)
        assert (await self.mesh.client.wait(run.id)).status in ("completed", "partial")
        return await self._recorded()

    async def _recorded(self):
        output = await self.outputs.get()
        await self.mesh.advance()
        steps = (await self.mesh.client.get("one")).results
        steps = {name: each for name, each in steps.items() if name not in ("it", "it.end")}
        done = [name for name, each in steps.items() if each.success]
        assert done, output
        return EngineRun("one", output, units=done, failed=[name for name in steps if name not in done])


# The suite's mark would run its tests on anyio's event loop, while pytest-asyncio runs their fixtures on its own.
Suite = type("Suite", (), {name: each for name, each in vars(DurableEngineSuite).items() if name[:2] != "__"})
del Suite.pytestmark


class TestTaskyard(Suite):
    @pytest.fixture
    async def engine(self):
        engine = Engine()
        async with testing.mesh(engine.host) as engine.mesh:
            yield engine

    @pytest.fixture
    def can_fork_mid_run(self):
        """A journal cannot be cut short. test_pydantic_ai.py crashes runs part-way instead."""
        return False


def test_the_docs_give_every_cell_s_level():
    page = (ROOT / "docs" / "frameworks.md").read_text()

    for name in (*TestTaskyard.cases, *TestTaskyard.scenarios, CONCURRENT_UNITS):
        (row,) = (line for line in page.splitlines() if line.startswith("|") and f"`{name}`" in line)
        level = TestTaskyard.support[name].level if name in TestTaskyard.support else "supported"
        assert f"| {level.capitalize()}" in row
