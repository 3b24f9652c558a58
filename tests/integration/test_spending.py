"""Budgets across sub-tasks and model calls, effects that a model proposes twice, and whose faults cool a tool."""

import json
import uuid

import pytest

from taskyard.testing import ScriptedModel
from tests.mesh import ROOT, Mesh
from tests.probing import codes, plan, step

ACCEPT = {"verdict": "accept", "reason": "Fine."}
DONE = {"steps": [], "last": True}
PAY = step("p", "pay", to="A-1", amount=5)
BY_MODEL = {"text": "Pay the bill", "planner": "model"}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, model):
    env = model.env | {"TASKYARD_MODEL": "openai:gpt-4o", "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(tmp_path_factory.mktemp("spending"), env) as running:
        running.serve("planner", "router", "scoper", "model-agent", ROOT / "tests/agents/till.py")
        yield running


@pytest.fixture
def caller():
    return f"c{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def client(mesh, caller, model):
    model.requests.clear()
    async with mesh.client(caller) as connected:
        yield connected


def calls(mesh, caller):
    lines = map(json.loads, (mesh.data / "till.jsonl").read_text().splitlines())
    return [what for whose, what in lines if whose == caller]


def prompts(model):
    return [request["messages"][-1]["content"] for request in model.requests]


def sub(name, *steps, **options):
    return {"id": name, "task": plan(*steps, **options)}


METERED = step("m", "metered")
SHAPES = {
    "plain steps": [step(f"m{n}", "metered") for n in range(6)],
    "sub-tasks": [sub(f"s{n}", METERED) for n in range(6)],
    "nested": [sub(f"s{n}", sub("a", METERED), sub("b", sub("c", METERED))) for n in range(3)],
    "ctx.run in one tool": [step("r", "run-each", tasks=[plan(step(f"m{n}", "metered")) for n in range(6)])],
    "ctx.run in many": [step(f"r{n}", "run-each", tasks=[plan(METERED)]) for n in range(6)],
    "steps, then a sub-task": [step("a", "metered"), step("b", "metered"), sub("s", METERED)],
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_tools_that_declare_no_cost_stop_at_the_budget(mesh, client, caller, shape):
    result = await client.ask(plan(*SHAPES[shape], budget={"usd": 1.5}))

    assert (result.spent.usd, calls(mesh, caller)) == (2, ["metered"] * 2)


async def test_parallel_sub_tasks_start_nothing_once_one_of_them_has_spent_the_budget(mesh, client, caller):
    branches = [sub(f"s{n}", *(step(f"m{k}", "metered") for k in range(5))) for n in range(3)]

    result = await client.ask(plan(*branches, parallel=True, budget={"usd": 1.5}))

    # Two calls pass the budget. Each of the other two branches may have had one out by then.
    assert 2 <= result.spent.usd == len(calls(mesh, caller)) <= 4
    assert result.error.code == "over_budget"


async def test_a_step_s_own_budget_stops_its_sub_tasks_and_no_others(mesh, client, caller):
    capped = sub("capped", *SHAPES["sub-tasks"]) | {"budget": {"usd": 0.5}}

    result = await client.ask(plan(capped, sub("free", METERED), parallel=True))

    assert (codes(result), result.spent.usd) == ({"capped": "over_budget", "free": "ok"}, 2)


@pytest.mark.parametrize("then", ["", "unavailable", "raise"])
async def test_a_payment_that_a_model_proposes_again_is_made_once(mesh, model, client, caller, then):
    first = step("a", "pay", to="A-1", amount=5, then=then)
    reordered = step("b", "Pay", then=then, amount=5.0, to="A-1")
    respelt = step("c", "pay", to="A-1", amount="5", memo="second try" if then else "", then=then)
    model.add(*({"steps": [each], "last": False} for each in (first, reordered, respelt)), DONE, ACCEPT, "Done.")

    result = await client.ask(BY_MODEL)

    assert (list(result.results), calls(mesh, caller)) == (["a"], ["pay"])
    assert "Step b repeats a" in prompts(model)[2]
    assert "Step c repeats a" in prompts(model)[3]


async def test_a_repeat_behind_a_new_reference_does_not_run(mesh, model, client, caller):
    again = [step("found", "find-account"), step("b", "pay", to="${found.account}", amount=5)]
    other = step("c", "pay", to="B-2", amount=5)
    model.add({"steps": [step("a", "pay", to="A-1", amount=5)]}, {"steps": [*again, other]}, DONE, ACCEPT, "Done.")

    result = await client.ask(BY_MODEL)

    assert codes(result) == {"a": "ok", "found": "ok", "b": "conflict", "c": "ok"}
    assert calls(mesh, caller) == ["pay"] * 2
    assert "repeats a" in prompts(model)[2]


@pytest.mark.parametrize("payment", [PAY, step("", "run-each", tasks=[plan(PAY)])], ids=["itself", "in a sub-task"])
async def test_a_retry_s_model_does_not_repeat_what_the_first_task_paid(mesh, model, client, caller, payment):
    model.add({"steps": [payment | {"id": "a"}]}, 500)
    model.add({"steps": [payment | {"id": "b"}]}, DONE, ACCEPT, "Done.")

    first = await client.ask(BY_MODEL)
    result = await client.ask({"retry_of": first.task_id})

    assert (result.status, calls(mesh, caller)) == ("completed", ["pay"])


async def test_a_model_does_not_repeat_a_tool_that_paid_through_a_sub_task(mesh, model, client, caller):
    model.add(*({"steps": [step(name, "run-each", tasks=[plan(PAY)])]} for name in "ab"), DONE, ACCEPT, "Done.")

    result = await client.ask(BY_MODEL)

    assert (list(result.results), calls(mesh, caller)) == (["a"], ["pay"])


async def test_one_caller_s_faults_cool_a_tool_for_that_caller_alone(mesh, model, client, caller):
    for _ in range(3):
        await client.ask(plan(step("q", "quote", down=True)))
    model.add(DONE, "Hm.", DONE, "Hm.")

    own = await client.ask(plan(step("q", "quote")))
    await client.ask(BY_MODEL)
    async with mesh.client(f"{caller}-other") as other:
        assert (await other.ask(plan(step("q", "quote")))).status == "completed"
        await other.ask(BY_MODEL)

    assert "cooling off" in own.error.message
    assert "cooling off" in (await client.ask(plan(step("q", "quote")))).error.message
    assert calls(mesh, caller) == ["quote"] * 3
    assert ["cooling off" in prompt for prompt in prompts(model)[::2]] == [True, False]


async def test_a_cool_off_that_was_stored_for_every_caller_holds_none_back(mesh, client):
    stored = {"format": 1, "faults": 3, "code": "unavailable", "until": 4e9, "cool_offs": 1, "cooled_at": 4e9}
    async with await mesh.connect("planner", "") as inside:
        await inside.jetstream().publish("$KV.taskyard_health.till.find-account", json.dumps(stored).encode())

    assert (await client.ask(plan(step("f", "find-account")))).status == "completed"
