"""An input that cannot be right is refused before any approval or effect, and an approval shows all that it allows."""

import pytest

from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, all_events, codes, kinds, ledger, plan, step

SHOP = ROOT / "tests" / "agents" / "shop.py"
KIB = 1024


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    env = {
        "TASKYARD_EMBEDDINGS": "off",
        "TASKYARD_MAX_INPUTS_BYTES": str(4096 * KIB),
        "TASKYARD_MAX_OUTPUTS_BYTES": str(1024 * KIB),
    }
    with Mesh(tmp_path_factory.mktemp("inputs"), env) as mesh:
        mesh.serve("planner", "router", "scoper", PROBE)
        mesh.serve(SHOP)
        yield mesh


@pytest.fixture
async def client(running):
    async with running.client("local") as connected:
        yield connected


DOOMED = [
    (step("bad", "pay", amount="lots"), "amount: Input should be a valid number"),
    (step("bad", "pay", amount=-1), "greater than 0"),
    (step("bad", "pay"), "amount: Field required"),
    (step("bad", "pay", amount=1, curency="EUR"), "Did you mean 'currency'?"),
    (step("bad", "ship", lines=[{"sku": "A", "count": 1.5}]), "lines.0.count"),
    (step("bad", "ship", lines={"sku": "A"}), "must be a list"),
    (step("bad", "ship", speed="warp"), "slow, fast"),
    (step("bad", "ship", day="next week"), "valid date"),
    (step("bad", "ship", code="x1"), "pattern"),
    (step("bad", "write", value="to ${order.emial}"), "Did you mean 'email'?"),
    (step("bad", "write", value="${order.lines[0].skew}"), "no field 'skew'"),
    ({"id": "bad", "task": "mail ${order.address}"}, "It has: email, total"),
    ({"id": "bad", "task": plan(step("inner", "pay", amount="${order.totl}"))}, "'inner' of its sub-task"),
    (step("bad", "write") | {"for_each": "${order.lines}", "if": "item.cuont > 1"}, "steps[2].if: Cannot read item"),
    (step("bad", "write") | {"undo": {"capability": "pay"}}, "steps[2].undo.input: pay cannot take this input"),
]


@pytest.mark.parametrize(("bad", "cause"), DOOMED)
@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"dry_run": True}])
async def test_no_step_runs_in_a_plan_with_an_input_that_cannot_be_right(running, client, bad, cause, options):
    result = await client.ask(plan(step("order", "order"), step("refund", "write"), bad, **options))

    assert (result.status, result.error.code) == ("failed", "invalid_input")
    assert cause in result.error.message
    assert codes(result) == {"order": "skipped", "refund": "skipped", "bad": "invalid_input"}
    assert not ledger(running, result.task_id)


async def test_no_step_runs_in_a_plan_that_writes_and_names_no_tool(client):
    result = await client.ask(plan(step("refund", "write"), step("email", "emial")))

    assert codes(result) == {"refund": "skipped", "email": "no_tool"}


async def test_no_step_runs_if_a_sub_task_names_no_tool(client):
    result = await client.ask(plan(step("refund", "write"), {"id": "sub", "task": plan(step("email", "wriet"))}))

    assert codes(result) == {"refund": "skipped", "sub": "no_tool"}


async def test_an_approval_names_a_default_that_the_tool_works_out(client):
    (approval,) = (await client.ask(plan(step("wire", "wire")))).approvals

    assert approval.input == {"tags": [], "currency": "[chosen by the tool when it runs]"}


async def test_a_plan_that_goes_on_after_failures_loses_only_the_faulty_step(client):
    result = await client.ask(plan(step("bad", "pay"), step("refund", "write"), on_failure="continue"))

    assert codes(result) == {"bad": "invalid_input", "refund": "ok"}


@pytest.mark.parametrize(
    "input",
    [
        {"price": "$20", "currency": "usd"},
        {"lines": [{"sku": "A", "count": "2"}], "urgent": "yes", "code": 12, "day": "2027-01-31"},
        {"lines": "${order.lines}", "code": "${order.lines.0.count}", "urgent": "${order.notes.gift}", "day": None},
    ],
)
async def test_what_the_agent_would_take_is_not_refused(client, input):
    result = await client.ask(plan(step("order", "order"), step("ship", "ship", **input)))

    assert result.status == "completed"


async def test_nobody_is_asked_to_approve_a_value_that_the_tool_would_refuse(client):
    result = await client.ask(plan(step("order", "order"), step("pay", "pay", amount="${order.email}")))

    assert codes(result) == {"order": "ok", "pay": "invalid_input"}
    assert "approval_required" not in kinds(await all_events(client, result.task_id))


@pytest.mark.parametrize("approved_while_down", [False, True])
async def test_an_approval_shows_defaults_and_holds_for_that_schema(running, client, approved_while_down):
    parked = await client.ask(plan(step("pay", "pay", amount=20)))
    running.services[str(SHOP)].terminate()
    if approved_while_down:
        await client.approve(parked.task_id, "pay", approved=True)
    deployed = running.serve(SHOP, env={"SHOP_FEE": "25"})
    await client.approve(parked.task_id, "pay", approved=True)

    async def asks_again():
        return [approval for approval in (await client.get(parked.task_id)).approvals if approval.id == "2"]

    (again,) = await eventually(asks_again)
    assert parked.approvals[0].input == {"amount": 20, "currency": "USD"}
    assert (again.input, ledger(running, parked.task_id)) == ({"amount": 20, "currency": "USD", "fee": 25}, [])
    await client.approve(parked.task_id, "pay", approved=True, approval="2")
    await client.wait(parked.task_id)
    assert [line["fee"] for line in ledger(running, parked.task_id)] == [25]
    deployed.terminate()
    running.serve(SHOP)


@pytest.mark.parametrize(("kind", "warned"), [("nan", True), ("inf", True), ("-inf", True), ("1", False)])
async def test_an_output_that_is_not_a_number_is_named(client, kind, warned):
    result = await client.ask(plan(step("ratio", "ratio", kind=kind)))

    assert ["output.rows.0.total" in warning for warning in result.warnings] == [True] * warned


def fan_out(count, capability="measure", field="text"):
    readers = (step(f"s{n}", capability, **{field: f"{n}:${{big.text}}"}) for n in range(count))
    return plan(step("big", "make-text", size=200 * KIB), *readers, parallel=True)


async def test_a_large_value_that_many_steps_read_is_journaled_once(client):
    result = await client.ask(fan_out(10))

    events = await all_events(client, result.task_id)
    assert [result.results[f"s{n}"].output["size"] for n in range(10)] == [200 * KIB + 2] * 10
    assert [list(event["data"]["refs"]) for event in events if "refs" in event["data"]] == [["output"]]


async def test_steps_fail_once_references_would_copy_too_much(client):
    result = await client.ask(fan_out(997))

    assert list(codes(result).values()) == ["ok"] * 21 + ["too_large"] * 977
    assert "TASKYARD_MAX_INPUTS_BYTES" in result.error.message


async def test_approvals_do_not_keep_copies_without_bound(client):
    result = await client.ask(fan_out(10, "launch", "value"))

    assert set(codes(result).values()) == {"ok", "too_large"}
