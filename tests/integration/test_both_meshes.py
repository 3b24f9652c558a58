"""One suite for `testing.mesh` and for a mesh of real processes, so that the two cannot drift apart."""

import asyncio
import contextlib
import json
import runpy

import pytest

from taskyard import TaskyardError, testing
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, all_events, codes, kinds, new_id, open_gate, plan, step, steps_that, until_step

WORDS = ROOT / "examples" / "agent.py"
PARCELS = PROBE.with_name("parcels.py")
POLICY = {
    "callers": {
        "local": {"scopes": ["*"]},
        "reader": {"scopes": ["probe:read", "parcels:run"]},
        "dock": {"scopes": ["signal:go"]},
    },
    "operators": ["local"],
    "tools": {"buy": {"approve_if": "input.amount > 50", "limits": {"amount": {"max": 500}}}},
}
# One test's faults must not delay another's steps.
SETTINGS = {"cool_seconds": 0, "lease_seconds": 1}


class RealMesh:
    """What the tests need of either mesh, in the words of `testing.mesh`."""

    day = 0.3
    """A long wait, in seconds."""

    def __init__(self, processes, stack):
        self.data = processes.data
        self._processes = processes
        self._stack = stack

    async def client_for(self, caller):
        return await self._stack.enter_async_context(self._processes.client(caller))

    async def advance(self, seconds):
        """Time passes by itself, and each test then waits for its task."""

    async def crash(self, file):
        self._processes.services[str(file)].kill()
        await asyncio.to_thread(self._processes.serve, file)


class InProcess:
    day = 86400

    def __init__(self, mesh, agents, data):
        self.data = data
        self.client_for, self.advance = mesh.client_for, mesh.advance
        self.crash = lambda file: mesh.crash(agents[file])


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    settings = SETTINGS | {"claim_seconds": 1.5, "policy": folder / "policy.json"}
    with Mesh(folder, {f"TASKYARD_{name.upper()}": str(value) for name, value in settings.items()}) as mesh:
        started = [
            mesh.serve("planner", "router", "scoper", "auditor", WORDS, wait=False),
            *(mesh.serve(file, wait=False) for file in (PROBE, PARCELS)),
        ]
        for process in started:
            process.wait_ready()
        yield mesh


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """The same agents in this process, and the folder in which the probe writes."""
    data = tmp_path_factory.mktemp("probe")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TASKYARD_DATA", str(data))
        return {file: runpy.run_path(str(file))["agent"] for file in (PROBE, PARCELS, WORDS)}, data


@pytest.fixture(params=["test", "real"])
async def mesh(request, monkeypatch):
    async with contextlib.AsyncExitStack() as stack:
        if request.param == "real":
            yield RealMesh(request.getfixturevalue("processes"), stack)
        else:
            monkeypatch.setenv("HF_HUB_OFFLINE", "1")
            agents, data = request.getfixturevalue("loaded")
            started = testing.mesh(*agents.values(), policy=POLICY, settings=SETTINGS)
            yield InProcess(await stack.enter_async_context(started), agents, data)


@pytest.fixture
async def client(mesh):
    return await mesh.client_for("local")


def outputs(result):
    return {name: each.output for name, each in result.results.items()}


async def until_result(client, task_id, condition):
    async def met():
        return condition(result := await client.get(task_id)) and result

    return await eventually(met)


async def test_steps_pass_on_their_outputs_and_leave_the_same_events(client):
    result = await client.ask(plan(step("a", "read", value=7), step("b", "write", value="${a.value}")))

    assert (result.status, result.spent.steps) == ("completed", 2)
    assert outputs(result) == {name: {"value": 7, "caller": "local"} for name in "ab"}
    one_step = ["grant", "dispatch", "observe"]
    assert kinds(await all_events(client, result.task_id)) == [
        *["start", "plan", "route", "route", *one_step, *one_step, "finish"]
    ]


async def test_a_value_larger_than_a_message_goes_from_step_to_step(client):
    result = await client.ask(plan(step("a", "make-text", size=1_500_000), step("b", "measure", text="${a.text}")))

    assert outputs(result) == {"a": {"text": "x" * 1_500_000}, "b": {"size": 1_500_000}}


async def test_a_task_id_runs_once_and_bad_tasks_are_refused(mesh, client):
    task_id = new_id()
    first, again = [await client.ask(plan(step("a", "write")), task_id=task_id) for _ in range(2)]
    malformed = await client.ask({"steps": "none"})
    unknown = await client.ask(plan(step("a", "no-such-tool")))
    misfit = await client.ask(plan(step("a", "make-text", size="many")))

    assert (first.results, steps_that(mesh, task_id, "began")) == (again.results, ["a"])
    assert (malformed.status, malformed.error.code) == ("rejected", "invalid_task")
    assert (codes(unknown), codes(misfit)) == ({"a": "no_tool"}, {"a": "invalid_input"})


async def test_only_an_idempotent_tool_is_retried_or_falls_back(mesh, client):
    steps = step("again", "flaky", until=3), step("once", "flaky-write"), step("spare", "lookup", code="unavailable")

    result = await client.ask(plan(*steps, parallel=True))

    assert outputs(result) == {"again": {"attempt": 3}, "once": None, "spare": {"from": "second"}}
    assert sorted(steps_that(mesh, result.task_id, "began")) == ["again"] * 3 + ["once", "spare"]


async def test_a_tool_times_out(mesh, client):
    result = await client.ask(plan(step("a", "hang")))

    assert (codes(result), steps_that(mesh, result.task_id, "stopped")) == ({"a": "timeout"}, ["a", "a"])


async def test_a_task_runs_out_of_time_money_and_steps(client):
    late = await client.ask(plan(step("a", "read", gate="never"), budget={"seconds": 0.3}))
    poor = await client.ask(plan(step("a", "buy", amount=1), step("b", "buy", amount=1), budget={"usd": 0.15}))
    long = await client.ask(plan(step("a", "read"), step("b", "read"), budget={"steps": 1}))

    assert (late.status, late.error.code) == ("failed", "timeout")
    assert (codes(poor), poor.spent.usd) == ({"a": "ok", "b": "over_budget"}, 0.1)
    assert codes(long) == {"a": "ok", "b": "over_budget"}


async def test_the_policy_denies_a_scope_an_input_and_another_callers_task(mesh, client):
    reader = await mesh.client_for("reader")

    unscoped = await reader.ask(plan(step("a", "read"), step("b", "write")))
    too_much = await client.ask(plan(step("a", "buy", amount=501)))

    assert (codes(unscoped), codes(too_much)) == ({"a": "ok", "b": "denied"}, {"a": "denied"})
    assert (await client.is_operator(), await reader.is_operator()) == (True, False)
    assert (await client.get(unscoped.task_id, owner="reader")).status == unscoped.status
    with pytest.raises(TaskyardError) as refused:
        await reader.get(too_much.task_id, owner="local")
    assert refused.value.code == "denied"


@pytest.mark.parametrize(("approved", "code", "began"), [(True, "ok", ["a"]), (False, "denied", [])])
async def test_a_step_waits_for_an_operator(mesh, client, approved, code, began):
    waiting = await client.ask(plan(step("a", "launch")))
    assert (waiting.status, [each.tool for each in waiting.approvals]) == ("waiting", ["launch"])

    await client.approve(waiting.task_id, "a", approved=approved)

    assert codes(await client.wait(waiting.task_id)) == {"a": code}
    assert steps_that(mesh, waiting.task_id, "began") == began


async def test_a_condition_in_the_policy_decides_who_is_asked(client):
    small, large = [await client.ask(plan(step("a", "buy", amount=amount))) for amount in (50, 51)]

    assert (small.status, large.status) == ("completed", "waiting")


async def test_sub_tasks_of_a_plan_and_of_a_tool_can_sleep(mesh, client):
    inner = plan({"id": "nap", "sleep": mesh.day}, step("x", "read", value=1))
    task_id = await client.submit(plan({"id": "a", "task": inner}, step("b", "delegate", task=inner)))

    await mesh.advance(2 * mesh.day)

    result = await client.wait(task_id)
    assert (result.status, outputs(result)["b"]["outputs"]["x"]["value"]) == ("completed", 1)


@pytest.mark.parametrize("tool", [step("a", "read", gate="never"), step("a", "block")], ids=["async", "thread"])
async def test_a_cancel_stops_a_running_tool(mesh, client, tool):
    task_id = await client.submit(plan(tool, step("b", "write")))
    await until_step(mesh, task_id, "a")

    assert (await client.cancel(task_id)).status == "cancelled"

    await until_step(mesh, task_id, "a", "stopped")
    assert steps_that(mesh, task_id, "began") == ["a"]


async def test_a_loop_and_its_conditions(client):
    loop = step("each", "read", value="${item}") | {"for_each": list(range(20)), "if": "item >= 17", "max_parallel": 2}
    not_taken = step("never", "write") | {"if": "size(each.items) == 0"}

    result = await client.ask(plan(loop, not_taken))

    assert [item["value"] for item in outputs(result)["each"]["items"]] == [17, 18, 19]
    assert (result.status, result.results["never"].outcome) == ("completed", "not_taken")


async def test_a_signal_is_checked_kept_and_taken_once(mesh, client):
    waits = [{"id": name, "wait": {"signal": "go", "schema": {"type": "integer"}}} for name in "ab"]
    dock, task_id = await mesh.client_for("dock"), await client.submit(plan(*waits))
    await until_result(client, task_id, lambda result: result.waiting_for == "signal:go")

    with pytest.raises(TaskyardError) as refused:
        await client.signal(task_id, "go", "one")
    for _ in range(2):
        await dock.signal(task_id, "go", 1, signal_id="first", owner="local")
    await client.signal(task_id, "go", 2)

    assert refused.value.code == "invalid_input"
    assert outputs(await client.wait(task_id)) == {
        "a": {"received": True, "data": 1, "by": "dock"},
        "b": {"received": True, "data": 2, "by": "local"},
    }


async def test_a_wait_times_out_and_the_steps_before_it_are_undone_newest_first(mesh, client):
    writes = [step(name, "write") | {"undo": {"capability": "write", "input": {}}} for name in "ab"]
    task_id = await client.submit(plan(*writes, {"id": "w", "wait": {"signal": "go", "timeout": mesh.day}}))

    await mesh.advance(mesh.day)

    result = await client.wait(task_id)
    assert (result.status, result.error.code, sorted(result.undone)) == ("failed", "timeout", ["a", "b"])
    assert steps_that(mesh, task_id, "ended") == ["a", "b", "b.undo", "a.undo"]


async def test_after_a_crash_only_an_idempotent_tool_runs_again(mesh, client):
    gate = new_id()
    task_id = await client.submit(plan(step("r", "read", gate=gate), step("w", "write", gate=gate), parallel=True))
    for name in "rw":
        await until_step(mesh, task_id, name)

    await mesh.crash(PROBE)
    open_gate(mesh, gate)

    assert codes(await client.wait(task_id)) == {"r": "ok", "w": "outcome_unknown"}
    assert (sorted(steps_that(mesh, task_id, "began")), steps_that(mesh, task_id, "ended")) == (["r", "r", "w"], ["r"])


async def test_a_workflow_records_its_steps_and_waits_for_a_signal_and_a_person(mesh, client):
    task_id = await client.submit(plan(step("a", "ship")))
    await until_result(client, task_id, lambda result: result.waiting_for == "signal:go")
    await client.signal(task_id, "go", "P-1")
    (question,) = (await until_result(client, task_id, lambda result: result.questions)).questions
    await client.signal(task_id, question.signal, True)

    shown = outputs(await client.wait(task_id))
    (written,) = steps_that(mesh, task_id, "ended")
    assert shown["a"] == {"stamp": shown[written]["value"], "parcel": "P-1", "tell": True}


async def test_a_workflow_whose_wait_times_out_is_undone(mesh, client):
    task_id = await client.submit(plan(step("a", "ship", timeout=mesh.day)))

    await mesh.advance(mesh.day)

    result = await client.wait(task_id)
    assert (result.status, result.error.code) == ("failed", "timeout")
    assert [each.output["value"] for each in result.undone.values()] == ["back"]


async def test_a_workflow_sleeps_races_and_reads_the_meshs_clock(mesh, client):
    task_id = await client.submit(plan(step("a", "remind", every=mesh.day)))

    await mesh.advance(2 * mesh.day)

    assert outputs(await client.wait(task_id))["a"]["periods"] >= 2


async def test_a_workflow_is_denied_a_call_that_its_caller_may_not_make(mesh):
    result = await (await mesh.client_for("reader")).ask(plan(step("a", "ship")))

    assert (codes(result)["a"], steps_that(mesh, result.task_id, "began")) == ("denied", [])
    assert "probe:write" in result.error.message


async def test_after_a_crash_workflows_replay_and_repeat_no_call_or_local_step(mesh, client):
    gate = new_id()
    packing, paying = [await client.submit(plan(each)) for each in (step("a", "pack", gate=gate), step("a", "pay"))]
    await eventually(lambda: len(steps_that(mesh, packing, "began")) == 2)

    async def is_charging():
        return kinds((await client.history(paying)).get("events", [])).count("dispatch") == 2

    await eventually(is_charging)

    await mesh.crash(PARCELS)
    open_gate(mesh, gate)

    assert outputs(await client.wait(packing))["a"]["value"] == "held"
    assert len(steps_that(mesh, packing, "began")) == 2
    assert codes(await client.wait(paying))["a"] == "outcome_unknown"


async def test_a_retry_of_a_task_repeats_nothing_that_succeeded(mesh, client):
    name = new_id()
    failed = await client.ask(plan(step("a", "write"), step("b", "needs-file", name=name)))
    open_gate(mesh, name)

    retried = await client.ask({"retry_of": failed.task_id})

    assert (codes(failed), retried.status) == ({"a": "ok", "b": "no_data"}, "completed")
    assert steps_that(mesh, retried.task_id, "began") == ["b"]


async def test_a_template_is_saved_and_run(client):
    template = {"name": "say", "parameters": {"n": "integer"}, "steps": [step("a", "read", value="${params.n}")]}
    await client.register_template(template)

    assert [each["name"] for each in await client.templates()] == ["say"]
    assert outputs(await client.run_template("say", {"n": 3}))["a"]["value"] == 3


async def test_plain_words_find_their_tool(client):
    result = await client.ask("Count the words in 'one two three'")

    assert list(outputs(result).values()) == [{"words": 3}]


async def test_tasks_are_listed_newest_first(mesh):
    client = await mesh.client_for(new_id())
    ids = [(await client.ask(plan({"sleep": 0}))).task_id for _ in range(2)]

    async def listed():
        return [(row.task_id, row.status) for row in (await client.list()).tasks] == [
            (each, "completed") for each in reversed(ids)
        ]

    await eventually(listed)
