"""A tool that has its effects through `ctx.run` repeats none of them, however often it is called."""

import signal

import pytest

from taskyard import TaskyardError
from taskyard.contract import subjects
from tests.mesh import ROOT, Mesh, eventually
from tests.probing import PROBE, QUICK, all_events, codes, kinds, ledger, new_id, open_gate, plan, step, steps_that

FLOWS = ROOT / "tests" / "agents" / "flows.py"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    env = QUICK | {"TASKYARD_DRAIN_SECONDS": "0.3", "TASKYARD_COOL_SECONDS": "0", "TASKYARD_LEASE_SECONDS": "2"}
    with Mesh(tmp_path_factory.mktemp("flows"), env) as mesh:
        mesh.serve("planner", "router", "scoper", PROBE)
        yield mesh


@pytest.fixture
def flows(running):
    """The process of the flows agent, which a test may stop."""
    process = running.services.get(str(FLOWS))
    return process if process and process.alive else running.serve(FLOWS)


@pytest.fixture
async def client(running, flows):
    async with running.client("local") as connected:
        yield connected


@pytest.fixture
def name():
    return new_id()


def times(mesh, name):
    return steps_that(mesh, None, "began").count(name)


async def test_a_retry_reuses_the_sub_tasks_that_completed(running, client, name):
    failed = await client.ask(plan(step("flow", "refund-then-fail", name=name)))
    again = await client.ask({"retry_of": failed.task_id})
    open_gate(running, name)
    retried = await client.ask({"retry_of": again.task_id})

    assert [result.status for result in (failed, again, retried)] == ["failed", "failed", "completed"]
    assert times(running, name) == 1
    assert "subtask_reused" in kinds(await all_events(client, retried.task_id))
    assert (retried.spent.steps, retried.warnings) == (1, [])


async def test_a_retry_runs_again_a_sub_task_that_failed_without_an_effect(running, client, name):
    flow = {
        "id": "flow",
        "capability": "refund-then-fail",
        "input": {"name": name, "capability": "needs-file", "input": {"name": name}},
    }
    failed = await client.ask(plan(flow))
    open_gate(running, name)

    retried = await client.ask({"retry_of": failed.task_id})

    assert (failed.status, retried.status, times(running, name)) == ("failed", "completed", 2)


async def test_a_sub_task_that_may_have_taken_effect_is_repeated_only_by_force(running, client, name):
    flow = {"id": "flow", "capability": "refund-then-fail", "input": {"name": name, "capability": "flaky-write"}}
    failed = await client.ask(plan(flow))

    refused = await client.ask({"retry_of": failed.task_id})
    assert (refused.status, refused.error.code, times(running, name)) == ("rejected", "outcome_unknown", 1)
    await client.ask({"retry_of": failed.task_id, "force": True})

    keys = [line["key"] for line in ledger(running) if line["step"] == name]
    assert (len(keys), len(set(keys))) == (2, 1)


async def test_a_new_deployment_may_write_its_input_in_another_order(running, flows, client, name):
    task_id = await client.submit(plan(step("flow", "reordered", name=name)))
    await eventually(lambda: name in steps_that(running, None, "ended"))

    flows.terminate()
    open_gate(running, name)
    running.serve(FLOWS, env={"FLOWS_VERSION": "2"})

    assert (await client.wait(task_id)).status == "completed"
    assert (times(running, name), times(running, f"{name}-email")) == (1, 1)
    running.services[str(FLOWS)].terminate()


@pytest.mark.parametrize("nested", [False, True])
async def test_a_later_attempt_that_asks_for_another_effect_fails(running, client, name, nested):
    result = await client.ask(plan(step("flow", "stamped", name=name, nested=nested)))

    assert (codes(result), times(running, name)) == ({"flow": "conflict"}, 1)


async def test_a_person_can_force_the_other_effect(running, client, name):
    failed = await client.ask(plan(step("flow", "stamped", name=name)))
    open_gate(running, name)

    unforced = await client.ask({"retry_of": failed.task_id})
    forced = await client.ask({"retry_of": unforced.task_id, "force": True})

    assert (codes(unforced), codes(forced), times(running, name)) == ({"flow": "conflict"}, {"flow": "ok"}, 2)


async def test_a_later_attempt_may_read_what_it_likes(running, client, name):
    result = await client.ask(plan(step("flow", "polls", name=name)))

    assert (result.status, result.warnings) == ("completed", [])
    assert (times(running, name), times(running, f"{name}-look")) == (1, 2)


async def test_a_later_attempt_may_ask_in_another_order(running, client, name):
    result = await client.ask(plan(step("flow", "forked", name=name)))

    assert (result.status, times(running, name), times(running, f"{name}-new")) == ("completed", 1, 1)


async def test_an_effect_that_the_last_attempt_knows_nothing_of_is_a_warning(client, name):
    result = await client.ask(plan(step("flow", "forgetful", name=name)))

    assert ["did not ask again" in warning for warning in result.warnings] == [True]


async def test_a_doubtful_effect_that_the_tool_passes_over_is_a_warning(client, name):
    result = await client.ask(plan(step("flow", "tolerant", name=name)))

    assert ["may have taken effect" in warning for warning in result.warnings] == [True]


async def test_a_tools_sub_tasks_share_one_question_while_no_planner_answers(running, client, name):
    task_id = await client.submit(plan(step("flow", "gathers", name=name, count=40)))

    async def all_started():
        return kinds((await client.history(task_id))["events"]).count("subtask") == 40

    await eventually(all_started)
    async with await running.connect() as connection:
        questions = await connection.subscribe(subjects.still_out("flows"))
        running.services["planner"].freeze()
        try:
            await questions.next_msg(30)
            await questions.next_msg(30)
            await connection.flush()
            asked_together = questions.pending_msgs
        finally:
            running.services["planner"].thaw()
    open_gate(running, name)

    assert (asked_together, (await client.wait(task_id)).status) == (0, "completed")


async def test_an_attempt_that_is_handed_over_can_start_nothing(running, flows, client, name):
    task_id = await client.submit(plan(step("flow", "undoes", name=name)))

    async def refund_ended():
        return kinds((await client.history(task_id))["events"]).count("subtask") == 2

    await eventually(refund_ended)
    flows.terminate()
    open_gate(running, name)
    running.serve(FLOWS)

    assert (await client.wait(task_id)).status == "completed"
    assert (times(running, name), times(running, f"{name}-undo")) == (1, 0)


async def test_an_attempt_that_is_out_of_time_can_start_nothing(running, client, name):
    result = await client.ask(plan(step("flow", "undoes-soon", name=name)))

    assert (codes(result), times(running, f"{name}-undo")) == ({"flow": "timeout"}, 0)


async def test_a_parent_waits_for_the_approval_of_its_tools_sub_task(running, client, name):
    waiting = await client.ask(plan(step("flow", "launches", name=name)))

    (approval,) = waiting.approvals
    assert (waiting.status, approval.step, approval.task_id != waiting.task_id) == ("waiting", name, True)
    with pytest.raises(TaskyardError, match=approval.task_id):
        await client.approve(waiting.task_id, "flow", approved=True)
    await client.approve(approval.task_id, name, approved=True)
    assert (await client.wait(waiting.task_id)).results["flow"].output == {"status": "completed"}


async def test_a_sub_task_is_cancelled_with_its_step(running, flows, client, name):
    waiting = await client.ask(plan(step("flow", "launches", name=name), step("other", "launch"), parallel=True))

    async def both_ask():
        return len(approvals := (await client.get(waiting.task_id)).approvals) == 2 and approvals

    (child,) = [approval.task_id for approval in await eventually(both_ask) if approval.step == name]
    flows.kill()
    running.serve(FLOWS)

    assert (await client.wait(child)).status == "cancelled"
    parent = await client.get(waiting.task_id)
    assert (codes(parent), [approval.step for approval in parent.approvals]) == ({"flow": "outcome_unknown"}, ["other"])
    with pytest.raises(TaskyardError, match="not waiting"):
        await client.approve(child, name, approved=True)
    assert times(running, name) == 0


async def test_a_drain_waits_for_a_step_that_is_not_idempotent(running, flows, client, name):
    slow, quick = await client.ask(plan(step("flow", "launches", name=name))), new_id()
    handed_over = await client.submit(plan(step("flow", "undoes", name=quick)))
    await eventually(lambda: times(running, quick))

    flows.signal(signal.SIGTERM)
    flows.wait_for_log("for launches, which is not idempotent")
    running.serve(FLOWS)

    async def is_handed_over():
        return "subtask_reused" in kinds((await client.history(handed_over))["events"])

    await eventually(is_handed_over)
    assert flows.alive
    await client.approve(slow.approvals[0].task_id, name, approved=True)
    assert ((await client.wait(slow.task_id)).status, flows.wait()) == ("completed", 0)
    await client.cancel(handed_over)
