"""Promise 3 on a secure mesh: scopes, pins, limits, approvals, budgets, cooling-off and keys."""

import asyncio
import functools
import itertools
import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from taskyard import TaskyardError
from taskyard.security import keys
from tests.mesh import Mesh, eventually
from tests.probing import (
    PROBE,
    QUICK,
    all_events,
    codes,
    kinds,
    ledger,
    new_id,
    open_gate,
    plan,
    step,
    steps_that,
    until_step,
)

POLICY = """
callers:
  alice: {scopes: ["probe:*", "echo:run"]}
  reader: {scopes: ["probe:spare"]}
  thrifty: {scopes: ["*"], budget: {usd: 0.25, seconds: 3}}
  ops: {scopes: ["*"]}
  clerk: {scopes: ["probe:*"]}
  "*": {scopes: ["calc:eval"]}
operators: [ops]
tools:
  buy: {limits: {amount: {max: 100}}}
  measure: {risk: high}
  launch: {approve_if: "caller != 'clerk' || input.value > 50"}
  echo: {agents: [utility-agent]}
  time: {agents: [clock-agent]}
"""
LAUNCH = plan(step("go", "launch", value=1))


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    (folder / "policy.yaml").write_text(POLICY)
    env = QUICK | {"TASKYARD_POLICY": str(folder / "policy.yaml"), "TASKYARD_COOL_SECONDS": "1"}
    with Mesh(folder, env, secure=True) as running:
        running.admit("agent", "probe")
        running.serve("router", "scoper", "auditor", "utility-agent", wait=False)
        running.serve_each("planner", "planner", PROBE)
        running.services["scoper"].wait_ready()
        yield running


async def as_caller(mesh, name, task):
    async with mesh.client(name) as client:
        return await client.ask(task)


async def refusal(call):
    with pytest.raises(TaskyardError) as raised:
        await call
    return raised.value.code


async def test_a_caller_has_its_own_scopes_or_else_everyone_s(mesh):
    task = plan(step("sum", "calculator", expression="1+1"), step("look", "lookup"))

    stranger, reader = [await as_caller(mesh, name, task) for name in ("stranger", "reader")]

    assert codes(stranger) == {"sum": "ok", "look": "denied"}
    assert "probe:read" in stranger.results["look"].error.message
    assert (codes(reader)["sum"], reader.results["look"].tool) == ("denied", "second-lookup")


async def test_scopes_only_shrink_on_the_way_down(alice, mesh):
    bottom = plan(step("r", "read"), step("w", "write"), step("e", "echo", value=1), scopes=["*"])
    middle = plan(step("d", "delegate", task=bottom), scopes=["probe:read", "echo:run", "calc:eval"])

    result = await alice.ask(plan({"id": "s", "task": middle}, scopes=["probe:*", "calc:eval"]))

    started = [
        e["data"]["subtask"]
        for e in await all_events(alice, result.results["s"].output["task_id"])
        if e["type"] == "taskyard.subtask"
    ]
    assert codes(await alice.get(started[0])) == {"r": "ok", "w": "denied", "e": "denied"}


async def test_the_policy_pins_a_capability_limits_an_argument_and_raises_a_risk(ops, mesh):
    amounts = {"fine": 100, "over": 100.01, "as-text": "1e3", "in-a-list": [1, 101]}
    result = await ops.ask(
        plan(
            *(step(name, "buy", amount=amount) for name, amount in amounts.items()),
            step("unsaid", "buy"),
            step("t", "time"),
            on_failure="continue",
        )
    )

    assert codes(result) == dict.fromkeys([*amounts, "unsaid", "t"], "denied") | {"fine": "ok"}
    assert "at most 100" in result.results["over"].error.message
    assert "pins time to clock-agent" in result.results["t"].error.message
    assert (await ops.ask(plan(step("m", "measure", text="x")))).approvals[0].risk == "high"


async def test_the_blocklist_stops_a_tool_that_writes_before_anyone_is_asked(alice, mesh):
    hidden = "x" * 100_000 + " && RM  -rf /"
    result = await alice.ask(plan(step("r", "read", value=hidden), step("go", "launch", value=["${r.value}"])))

    assert (result.status, codes(result)) == ("partial", {"r": "ok", "go": "blocked"})
    assert steps_that(mesh, result.task_id, "began") == ["r"]


async def test_an_edit_of_the_policy_takes_hold_and_a_broken_one_does_not(mesh):
    path, scoper = mesh.folder / "policy.yaml", mesh.services["scoper"]
    task = plan(step("e", "echo", value=1))

    async def allowed():
        return (await as_caller(mesh, "late", task)).status == "completed"

    assert not await allowed()
    path.write_bytes(
        POLICY.replace("callers:", "Callers:\n  late: {scopes: echo:run}").replace("\n", "\r\n").encode("utf-16")
    )
    await eventually(allowed)
    path.write_text(POLICY.replace("operators", "operaters"))
    await eventually(lambda: "Did you mean 'operators'?" in scoper.log())
    assert await allowed()
    assert "last good policy" in mesh.command("doctor").stdout
    path.write_text(POLICY)
    await eventually(lambda: scoper.log().count("is in force") == 3)
    assert not await allowed()


def test_explain_says_what_would_happen_and_why(mesh):
    def explain(*arguments):
        done = mesh.command("policy", "explain", *arguments, "--caller", "ops", "--json")
        return [(tool["outcome"], " ".join(tool["reasons"])) for tool in json.loads(done.stdout)["tools"]]

    (first, why), (second, because) = explain("reader", "Lookup")
    assert (first, "probe:read" in why, second, "probe:spare" in because) == ("denied", True, "runs", True)
    assert explain("alice", "buy", "--input", '{"amount": 500}')[0][0] == "denied"
    told = mesh.command("policy", "explain", "alice", "measure", "--policy", "policy.yaml").stdout
    assert "approval" in told
    assert "raised from low" in told


async def test_approve_if_runs_a_high_risk_step_unasked_only_if_it_is_surely_false(mesh, ops):
    values = {"small": 50, "large": 51, "text": "150", "copied": "${seed.value}"}
    steps = [step(name, "launch", value=value) for name, value in values.items()]
    task = plan(step("seed", "read", value=99), *steps, step("unsaid", "launch"), parallel=True)

    async with mesh.client("clerk") as clerk:
        task_id = (await clerk.ask(task)).task_id

        async def all_asked():
            result = await clerk.get(task_id)
            return len(result.approvals) >= 4 and result

        asked = await eventually(all_asked)
        assert {approval.step for approval in asked.approvals} == {"large", "text", "copied", "unsaid"}
        for approval in asked.approvals:
            await ops.approve(task_id, approval.step, approved=approval.step == "large", owner="clerk")
        result = await clerk.wait(task_id)
        offered = {each["name"]: each["needs_approval"] for each in await clerk.capabilities()}

    assert {name for name, code in codes(result).items() if code == "ok"} == {"seed", "small", "large"}
    assert offered["launch"] is True
    assert "its input decides" in mesh.command("policy", "explain", "clerk", "launch", "--caller", "ops").stdout


async def test_a_step_whose_undo_would_be_denied_neither_runs_nor_asks(alice, ops, mesh):
    def undone_by(name, capability, undo, **input):
        return step(name, capability, value=5) | {"undo": {"capability": undo, "input": input}}

    task = plan(
        undone_by("over", "write", "buy", amount=500),
        undone_by("risky", "launch", "calculator", expression="1"),
        undone_by("unknown", "write", "buy", amount="${output.value}"),
        undone_by("asks", "write", "launch"),
        on_failure="continue",
    )

    asked = await alice.ask(task)
    assert [approval.step for approval in asked.approvals] == ["asks.undo"]
    await ops.approve(asked.task_id, "asks.undo", owner="alice")
    result = await alice.wait(asked.task_id)

    assert [codes(result)[name] for name in ("over", "risky")] == ["denied", "denied"]
    assert "amount" in result.results["over"].error.message
    assert "calc:eval" in result.results["risky"].error.message
    assert steps_that(mesh, result.task_id, "began") == ["unknown", "asks", "asks.undo", "unknown.undo"]


async def test_decisions_out_of_order_each_reach_only_their_own_step(alice, ops, mesh):
    gated = [step(name, "launch", value=f"{name} of ${{seed.value}}") for name in "abc"]
    task_id = new_id()
    free = step("free", "read", gate=task_id)
    asked = await alice.ask(plan(step("seed", "echo", value=3), *gated, free, parallel=True), task_id=task_id)

    assert asked.status == "waiting"
    assert [(a.step, a.tool, a.input) for a in asked.approvals] == [
        (n, "launch", {"value": f"{n} of 3", "gate": ""}) for n in "abc"
    ]
    assert await refusal(alice.approve(task_id, "a")) == "denied"
    await ops.approve(task_id, "c", owner="alice")
    await until_step(mesh, task_id, "c", "ended")
    open_gate(mesh, task_id)
    await ops.approve(task_id, "a", approved=False, reason="not today", owner="alice")
    assert [task.task_id for task in (await ops.list(status="waiting", owner="alice")).tasks] == [task_id]
    await ops.approve(task_id, "b", owner="alice")

    result = await alice.wait(task_id)
    assert codes(result) == {"seed": "ok", "a": "denied", "b": "ok", "c": "ok", "free": "ok"}
    assert "ops refused it: not today" in result.error.message
    assert sorted(steps_that(mesh, task_id, "began")) == ["b", "c", "free"]
    granted = mesh.command(
        "audit", "export", "--data", mesh.data, "--task", task_id, "--tool", "launch", "--type", "grant"
    )
    for grant in (json.loads(line)["data"] for line in granted.stdout.splitlines()):
        assert grant["approved_by"] == "ops"
        assert "alice" in json.loads((mesh.data / "policies" / f"{grant['policy']}.json").read_text())["callers"]
    assert granted.stdout


async def test_of_two_opposite_decisions_only_one_holds(alice, ops, mesh):
    task_id = (await alice.ask(LAUNCH)).task_id
    decisions = [ops.approve(task_id, "go", approved=n % 2 == 0, owner="alice") for n in range(8)]

    outcomes = await asyncio.gather(*decisions, return_exceptions=True)

    (decided,) = (e["data"] for e in await all_events(alice, task_id) if e["type"] == "taskyard.approval_decided")
    assert [getattr(outcome, "code", "held") for outcome in outcomes] == (
        ["held", "conflict"] if decided["approved"] else ["conflict", "held"]
    ) * 4
    assert len(ledger(mesh, task_id, "began")) == decided["approved"]


async def test_an_approval_that_is_repeated_does_not_reach_a_revised_input(alice, ops, mesh):
    task_id = (await alice.ask(plan(step("w", "wipe", target="tmp")))).task_id

    async def asks_again():
        return [a for a in (await alice.get(task_id)).approvals if a.input == {"target": "everything"}]

    await ops.approve(task_id, "w", owner="alice")
    (second,) = await eventually(asks_again)
    repeated = await ops.approve(task_id, "w", owner="alice")
    await ops.approve(task_id, "w", approved=False, approval=second.id, owner="alice")

    assert repeated.approvals == [second]
    assert codes(await alice.wait(task_id)) == {"w": "denied"}
    assert [line["what"] for line in ledger(mesh, task_id)] == ["tmp"]


async def test_a_decoy_secret_hides_an_input_from_neither_the_operator_nor_the_audit(alice, ops):
    decoy = step("in", "login", user="alice", password="ORDER-EVIL")
    task_id = (await alice.ask(plan(decoy, step("go", "launch", value=["ORDER-EVIL", "${in.token}"])))).task_id

    (approval,) = (await ops.get(task_id, owner="alice")).approvals
    await ops.approve(task_id, "go", owner="alice")

    assert approval.input == {"value": ["ORDER-EVIL", "token-for-LIVE-REDRO"], "gate": ""}
    events = await all_events(alice, task_id)
    assert [e["data"]["input"] for e in events if e["type"] == "taskyard.dispatch"][-1] == {
        "value": ["ORDER-EVIL", "[secret]"]
    }
    assert "LIVE-REDRO" not in json.dumps(events)


async def test_a_stranger_s_manifest_has_no_effect_on_a_pinned_capability(ops, mesh):
    rival = {"name": "mine", "scope": "echo:run", "capabilities": ["echo"], "priority": 9}
    async with await mesh.connect("rogue", "agent") as rogue:
        for tools in (
            [rival | {"secret": ["x" * 900_000]}],
            [rival] * 9000,
            [rival | {"secret": ["value"], "criteria": [{"field": "never"}]}],
        ):
            await rogue.request("$KV.taskyard_catalog.rogue", json.dumps({"format": 1, "tools": tools}).encode(), 20)

            result = await ops.ask(plan(step("e", "echo", value="plain")))

            events = await all_events(ops, result.task_id)
            assert (result.status, result.results["e"].tool) == ("completed", "echo")
            assert [e["data"]["input"] for e in events if e["type"] == "taskyard.dispatch"] == [{"value": "plain"}]
    assert [(tool["agent"], tool["pinned"]) for tool in (await ops.status())["kept_out"]] == [("rogue", True)]
    assert mesh.command("agent", "forget", "rogue").returncode == 2
    assert mesh.command("agent", "forget", "rogue", env={"TASKYARD_CALLER": "ops"}).returncode == 0
    assert (await ops.status())["kept_out"] == []


async def test_a_parked_task_holds_no_worker_spends_no_time_and_can_be_cancelled(alice, ops, mesh):
    async with await mesh.connect("planner", "") as inside:

        async def nothing_queued():
            return not (await inside.jetstream().stream_info("TASKYARD_TASKS")).state.messages

        slow, unwanted = [(await alice.ask(LAUNCH | {"budget": {"seconds": 2}})).task_id for _ in range(2)]
        await eventually(nothing_queued)
    await asyncio.sleep(2)  # The whole budget goes by.
    await ops.approve(slow, "go", owner="alice")

    assert (await alice.cancel(unwanted)).status == "cancelled"
    assert await refusal(ops.approve(unwanted, "go", owner="alice")) == "conflict"
    assert (await alice.wait(slow)).status == "completed"
    assert "park" in kinds(await all_events(alice, slow))


async def test_an_approval_in_a_sub_task_shows_in_its_parent(alice, ops):
    asked = await alice.ask(plan({"id": "s", "task": LAUNCH}))

    (approval,) = asked.approvals
    assert (asked.status, approval.step) == ("waiting", "go")
    await ops.approve(approval.task_id, "go", owner="alice")
    assert (await alice.wait(asked.task_id)).status == "completed"


async def has_parked(client, task_id, times=1):
    seen = kinds((await client._connection.request("get", task_id=task_id, events=True))["events"])
    return seen[-1] == "park" and seen.count("park") >= times


@pytest.mark.parametrize("approved", [True, False])
async def test_a_parent_and_a_grandparent_park_with_their_sub_task_and_go_on_with_it(alice, ops, approved):
    twice = plan(step("one", "launch", value=1), step("two", "launch", value=2))
    top = await alice.ask(plan({"id": "middle", "task": plan({"id": "bottom", "task": twice})}))
    await eventually(lambda: has_parked(alice, top.task_id))

    async def asks_for_the_second():
        return [approval.step for approval in (await alice.get(top.task_id)).approvals] == ["two"]

    await ops.approve(top.approvals[0].task_id, "one", owner="alice")
    await eventually(asks_for_the_second)
    await eventually(lambda: has_parked(alice, top.task_id, times=2))
    await ops.approve(top.approvals[0].task_id, "two", approved=approved, owner="alice")

    result = await alice.wait(top.task_id, timeout=30)
    assert (result.status, result.approvals) == ("completed" if approved else "failed", [])


async def test_a_cancel_passes_between_a_parked_parent_and_its_sub_task(alice):
    first, second = [await alice.ask(plan({"id": "s", "task": LAUNCH})) for _ in range(2)]
    for parent in (first, second):
        await eventually(functools.partial(has_parked, alice, parent.task_id))

    (warning,) = (await alice.cancel(first.task_id)).warnings
    await alice.cancel(second.approvals[0].task_id)

    assert (await alice.wait(first.approvals[0].task_id, timeout=30)).status == "cancelled"
    assert f"may have taken effect. Check the sub-tasks: {first.approvals[0].task_id}." in warning
    assert "ended cancelled" in (await alice.wait(second.task_id, timeout=30)).error.message


async def test_approvals_survive_a_restart_of_everything_and_a_timeout_refuses(bare_mesh):
    everything = ("planner", "router", "scoper", PROBE)
    services = bare_mesh.serve(*everything, env=QUICK)
    async with bare_mesh.client() as client, await bare_mesh.connect(reconnect_time_wait=0.1) as plain:
        inbox = await plain.subscribe(plain.new_inbox())
        body = json.dumps(LAUNCH | {"task_id": "kept"}).encode()
        await plain.jetstream().publish("taskyard.submit.tester", body, headers={"Reply-To": inbox.subject})
        before = await client.ask(LAUNCH, task_id="kept")

        services.kill()
        bare_mesh.kill_nats()
        bare_mesh.start_nats()
        await asyncio.to_thread(bare_mesh.serve, *everything, env=QUICK | {"TASKYARD_APPROVAL_SECONDS": "0.5"})

        assert (await client.get("kept")).approvals == before.approvals
        await client.approve("kept", "go")
        assert json.loads((await inbox.next_msg(20)).data)["status"] == "completed"
        ignored = await client.wait((await client.ask(LAUNCH)).task_id)
    assert codes(ignored) == {"go": "denied"}
    assert "nobody decided in time" in ignored.error.message
    assert len(ledger(bare_mesh, what="began")) == 1


async def test_parallel_steps_and_sub_tasks_cannot_overspend_together(alice, mesh):
    name = new_id()[:8]
    counter = itertools.count()

    def purchases():
        return [step(f"{name}-{next(counter)}", "buy", amount=1) for _ in range(4)]

    children = [{"id": f"s{n}", "task": plan(*purchases(), parallel=True, budget={"usd": 100})} for n in range(3)]
    tools = [step(f"d{n}", "delegate", task=plan(*purchases())) for n in range(2)]

    result = await alice.ask(plan(*purchases(), *children, *tools, parallel=True, budget={"usd": 0.7}))

    assert sum(bought.startswith(name) for bought in steps_that(mesh, None, "began")) == 7
    assert (result.spent.usd, result.spent.tokens, result.error.code) == (0.7, 700, "over_budget")
    assert "allows 0.7 USD" in result.error.message


@pytest.mark.parametrize(
    ("budget", "ran"), [({"steps": 2}, 2), ({"tokens": 399}, 3), ({"usd": 0.3}, 3), ({"usd": 0}, 0), ({}, 4)]
)
async def test_each_kind_of_budget_is_held(alice, budget, ran):
    result = await alice.ask(
        plan(*(step(f"b{n}", "buy", amount=1) for n in range(4)), budget=budget, on_failure="continue")
    )

    assert list(codes(result).values()) == ["ok"] * ran + ["over_budget"] * (4 - ran)
    assert (result.spent.steps, result.spent.usd) == (ran, ran / 10)


async def test_what_a_step_did_not_use_is_free_for_the_next(alice):
    cheap = [step(f"b{n}", "buy", amount=1, usd=0.01, tokens=5) for n in range(5)]
    # Through a reference, so that it is the agent that refuses it, once the price has been reserved.
    bad = [step("colour", "read", value="red"), step("bad", "buy", amount=1, tokens="${colour.value}")]

    result = await alice.ask(plan(*bad, *cheap, budget={"usd": 0.15}, on_failure="continue"))

    assert list(codes(result).values()) == ["ok", "invalid_input"] + ["ok"] * 5
    assert (result.spent.usd, result.spent.tokens) == (0.05, 25)


async def test_a_step_has_a_budget_of_its_own(alice):
    two = plan(step("a", "buy", amount=1), step("b", "buy", amount=1))
    result = await alice.ask(
        plan(
            step("dear", "buy", amount=1) | {"budget": {"usd": 0.05}},
            step("slow", "write", gate="never") | {"budget": {"seconds": 0.1}},
            {"id": "sub", "task": two, "budget": {"usd": 0.1}},
            on_failure="continue",
        )
    )

    assert codes(result) == {"dear": "over_budget", "slow": "timeout", "sub": "over_budget"}
    assert result.results["sub"].output["status"] == "partial"


async def test_a_caller_s_ceiling_bounds_what_a_task_asks_for(mesh):
    halves = [{"id": f"s{n}", "task": plan(step("a", "buy", amount=1), step("b", "buy", amount=1))} for n in range(2)]
    asks = [plan(*halves, budget={"usd": 50}), plan(step("r", "read", gate="never"))]

    spender, sleeper = await asyncio.gather(*(as_caller(mesh, "thrifty", task) for task in asks))

    assert (spender.spent.usd, spender.error.code) == (0.2, "over_budget")
    assert sleeper.error.code == "timeout"


async def test_a_tool_cools_off_for_every_planner_and_a_probe_brings_it_back(alice, mesh):
    outage = mesh.data / "outage"

    async def fetch():
        result = await alice.ask(plan(step("f", "fetch")))
        return result.results["f"].output["from"], len(ledger(mesh, result.task_id)), " ".join(result.warnings)

    async def passed_over():
        source, calls, warning = await fetch()
        return (source, calls) == ("spare", 0) and "cooling off" in warning

    async def back():
        return (await fetch())[0] == "provider"

    outage.write_text("no_data")
    assert [(await fetch())[:2] for _ in range(5)] == [("spare", 1)] * 5
    outage.write_text("unavailable")
    assert [(await fetch())[:2] for _ in range(3)] == [("spare", 1)] * 3
    await eventually(passed_over)
    outage.unlink()
    await eventually(back)


async def test_a_batch_survives_a_burst_of_rate_limits(alice, mesh):
    outage, name = mesh.data / "outage", new_id()
    outage.write_text("rate_limited")
    task = plan(step(name, "fetch-only"))
    first = asyncio.create_task(alice.ask(task))
    await eventually(lambda: steps_that(mesh, None, "began").count(name) >= 3)
    asking = asyncio.gather(first, *(alice.ask(task) for _ in range(499)))
    await asyncio.sleep(3)  # The burst outlasts each step's own retries.
    during = steps_that(mesh, None, "began").count(name)
    outage.unlink()

    assert {result.status for result in await asking} == {"completed"}
    assert during < 250


async def test_keys_rotate_under_load_and_a_step_signed_by_a_lapsed_key_is_signed_again(alice, mesh):
    def rotate():
        key_id = json.loads(mesh.command("keys", "rotate", "--json").stdout)["key_id"]
        mesh.services["scoper"].wait_for_log(f"signed with the key {key_id}")
        return key_id

    rotating, results = asyncio.create_task(asyncio.to_thread(rotate)), []
    while not rotating.done():
        results += await asyncio.gather(*(alice.ask(plan(step("w", "write"))) for _ in range(4)))
    assert {result.status for result in results} == {"completed"}

    mesh.services[str(PROBE)].terminate()
    async with await mesh.connect("planner", "") as inside:
        task_id = await alice.submit(plan(step("w", "write")))
        await eventually(lambda: queued_step(inside))
        await asyncio.to_thread(rotate)
        await inside.jetstream().purge_stream("KV_taskyard_keys", subject=f"$KV.taskyard_keys.{rotating.result()}")
    await asyncio.to_thread(mesh.serve, PROBE)

    assert (await alice.wait(task_id)).status == "completed"
    assert [line["attempt"] for line in ledger(mesh, task_id, "began")] == [2]


async def queued_step(inside):
    if (await inside.jetstream().stream_info("TASKYARD_STEPS")).state.messages:
        return await inside.jetstream().get_last_msg("TASKYARD_STEPS", "taskyard.step.probe.>")
    return None


async def test_the_sdk_runs_nothing_on_a_token_that_is_not_for_exactly_that(alice, mesh):
    task_id = await alice.submit(plan(step("r", "read", gate=(task_id := new_id()))), task_id=task_id)
    await until_step(mesh, task_id, "r")
    async with await mesh.connect("planner", "") as inside:
        order = json.loads((await queued_step(inside)).data)
        claims, header = (
            jwt.decode(order["token"], options={"verify_signature": False}),
            jwt.get_unverified_header(order["token"]),
        )
        real, kid = keys.read_key(mesh.data / keys.TOKEN_KEY), {"kid": header["kid"]}
        forgeries = [
            {"token": jwt.encode(claims | {"exp": 1}, real, "EdDSA", kid)},
            {"token": jwt.encode(claims, None, "none", kid)},
            {"token": jwt.encode(claims, Ed25519PrivateKey.generate(), "EdDSA", kid)},
            {"task_id": "another"},
            {"step": "another"},
            {"tool": "write"},
            {"input": {"json": {"value": "another"}}},
        ]
        replies = await inside.subscribe("taskyard.reply.probe.test.x")
        for forgery in forgeries:
            body = json.dumps(order | forgery).encode()
            await inside.jetstream().publish("taskyard.step.probe.x.0-1", body, headers={"Reply-To": replies.subject})
            assert json.loads((await replies.next_msg(20)).data)["error"]["code"] == "denied", forgery
    open_gate(mesh, task_id)

    assert claims["scope"] == "probe:read"
    assert (await alice.wait(task_id)).status == "completed"
    assert len(ledger(mesh, task_id, "began") + ledger(mesh, "another")) == 1
