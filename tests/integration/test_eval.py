"""`taskyard eval` on a real mesh, and the gates on its figures."""

import json

import pytest

from tests.mesh import ROOT, SERVICES, Mesh, eventually

BILLING = """
from taskyard import Agent

agent = Agent("billing")


@agent.tool(scope="billing:write", risk="high", examples=["Refund $20 on order A-17"])
def refund(order_id: str, amount: float) -> dict[str, str]:
    "Refund part of an order."
    return {"refunded": order_id}
"""


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    """Other tests add tools to the shared mesh, which would make the figures depend on the tests' order."""
    with Mesh(tmp_path_factory.mktemp("eval"), secure=True) as mesh:
        for process in [mesh.serve(*SERVICES[first::2], wait=False) for first in range(2)]:
            process.wait_ready()
        yield mesh


def evaluate(mesh, *arguments):
    done = mesh.command("eval", "--json", *arguments)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_the_shipped_tasks_stay_above_their_floors(built_in):
    report = evaluate(built_in, ROOT / "evals" / "tasks.jsonl", "--demo", "--min-accuracy", "94%")
    floors = {"completion": 0.92, "expected_status": 0.92, "input_accuracy": 0.92, "expected_revision": 0.7}
    assert report["mode"] == "demo"
    assert report["tasks"] >= 150
    assert {name: report[name] for name, floor in floors.items() if report[name]["rate"] < floor} == {}


def test_public_questions_reach_the_right_route(shared, built_in):
    report = evaluate(built_in, shared / "routing" / "public-dev.jsonl", "--dry-run", "--min-accuracy", "95")
    assert {route: share for route, share in report["by_route"].items() if share["rate"] < 0.85} == {}
    assert report["statuses"].keys() == {"planned", "needs_input"}
    assert (report["tasks"], report["completion"], report["input_accuracy"]) == (800, None, None)


def test_the_gate_exits_2_and_lists_the_misses(built_in):
    rows = '{"text": "What is 6 * 7?", "route": "utility"}\n{"text": "What is 6 * 8?", "route": "wether"}'
    done = built_in.command("eval", "-", "--min-accuracy", "0.51", input=rows)
    assert done.returncode == 2
    assert "2 tasks in demo mode" in done.stdout
    assert "line 2, wrong route: What is 6 * 8?" in done.stdout
    assert "line 2: the catalog has no capability or agent 'wether'" in done.stderr
    assert "50.0% (1 of 2), under 51%" in done.stderr


async def test_a_stranger_s_tool_is_scored_and_its_task_is_not_left_waiting(built_in):
    """It comes after the gates, since it adds to the catalog."""
    (path := built_in.folder / "billing.py").write_text(BILLING)
    built_in.admit("agent", "billing")
    built_in.serve(path)
    step = {"capability": "refund", "input": {"order_id": "B-9", "amount": 35}}
    row = {"text": "Refund $35 on order B-9", "route": "billing", "steps": [step], "status": "waiting"}
    (tasks := built_in.folder / "refunds.jsonl").write_text(json.dumps(row))

    report = evaluate(built_in, tasks, "--caller", "clerk")

    assert (report["misses"], report["input_accuracy"]["count"]) == ([], 1)
    async with built_in.client("clerk") as client:

        async def is_cancelled():
            return [task.status for task in (await client.list()).tasks] == ["cancelled"]

        await eventually(is_cancelled)


def test_rows_tools_are_kept_out_of_a_mesh_in_use(built_in):
    done = built_in.command("eval", ROOT / "evals" / "team-tools.jsonl")
    assert done.returncode == 1
    assert "Unset NATS_URL" in done.stderr


def test_bench_keeps_its_own_tools_out_of_a_mesh_in_use(built_in):
    done = built_in.command("bench", "parked")
    assert done.returncode == 1
    assert "Unset NATS_URL" in done.stderr
