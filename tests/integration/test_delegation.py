"""Agents that delegate to each other for ever."""

from tests.mesh import ROOT
from tests.probing import plan, step


async def test_the_first_limit_that_they_reach_ends_them_and_is_named(bare_mesh):
    rally = ROOT / "tests" / "agents" / "rally.py"
    bare_mesh.serve("planner", "router", "scoper", rally, env={"TASKYARD_EMBEDDINGS": "off"}).wait_for_log(
        "serving pong"
    )
    async with bare_mesh.client() as client:
        deep, long, dear = [
            await client.ask(plan(step("serve", "ping"), budget=budget)) for budget in ({}, {"steps": 3}, {"usd": 1})
        ]

    assert {deep.status, long.status, dear.status} == {"failed"}
    assert "TASKYARD_MAX_SUBTASK_DEPTH" in deep.error.message
    assert (long.error.code, long.spent.steps, "steps" in long.error.message) == ("over_budget", 3, True)
    assert (dear.error.code, dear.spent.usd, "usd" in dear.error.message) == ("over_budget", 1, True)
