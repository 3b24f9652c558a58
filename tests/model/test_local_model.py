"""The real local model, on a real mesh that has no other."""

import psutil
import pytest

from tests.mesh import ROOT, Mesh
from tests.probing import all_events, new_id

pytestmark = [pytest.mark.model, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("mesh"), {"TASKYARD_MODEL": "local"}) as running:
        running.serve("planner", "router", "scoper", "utility-agent", ROOT / "tests/agents/garden.py")
        running.serve("model-agent")
        yield running


@pytest.fixture
async def client(mesh):
    async with mesh.client() as connected:
        yield connected


async def test_it_chooses_a_tool_and_fills_it_in_one_free_call(mesh, client):
    result = await client.ask("How many carrot seeds for a bed of width 1.5 and length 4, with wide spacing?")

    assert (result.status, result.spent.usd) == ("completed", 0), result.answer
    assert result.plan[0].input == {"plant": "carrot", "bed_length": 4, "bed_width": 1.5, "spacing": "wide"}
    assert result.results["seed-count"].output == {"seeds": 60}
    events = await all_events(client, result.task_id)
    sent = [event["data"]["tool"] for event in events if event["type"] == "taskyard.dispatch"]
    assert (sent, result.spent.tokens > 100) == (["model-fill", "seed-count"], True)
    assert psutil.Process(mesh.services["model-agent"].pid).memory_info().rss < 1.5e9


async def test_a_dropped_part_is_a_question_and_yes_runs_the_reading(client):
    thread = new_id()

    asked = await client.ask({"text": "When is the last spring frost in Leeds at 300 meters?", "thread_id": thread})
    done = await client.ask({"text": "yes", "thread_id": thread})

    assert (asked.status, '"300"' in asked.answer) == ("needs_input", True), asked.answer
    assert (done.status, done.spent.tokens) == ("completed", 0)
    assert done.results["frost-date"].output["town"] == "Leeds"


async def test_it_never_plans_and_keeps_to_a_budget(client):
    planned = await client.ask({"text": "What is 6 * 7?", "planner": "model"})
    starved = await client.ask({"text": "When is the last spring frost in Leeds?", "budget": {"tokens": 50}})

    assert ("42" in planned.answer, planned.spent.tokens, starved.spent.tokens) == (True, 0, 0)
    assert "no model that plans" in planned.warnings[0]
    assert "budget" in " ".join([starved.answer, *starved.warnings])
