"""The verdict of `replay --against` on a run, beside what a replica of the same code then does with it."""

import asyncio
import contextlib

import pydantic
import pytest

from taskyard import Agent, Flow, testing
from taskyard.client.admin import AdminClient
from taskyard_cli.validation.trials.judging import judge
from taskyard_cli.validation.trials.messages import Trial
from taskyard_cli.validation.trials.runs import Runs
from tests.integration.test_workflows import Shop, job, until
from tests.mesh import eventually


class Order(pydantic.BaseModel):
    id: str
    note: str = ""


class BareOrder(pydantic.BaseModel):
    id: str


def agent_of(function, lifespan=None, **options):
    agent = Agent("flows", lifespan=lifespan)
    agent.workflow(**{"scope": "flows:run", "name": "job", "version": 2} | options)(function)
    return agent


def weigh(grams: int) -> int:
    RAN.append(grams)
    return grams


RAN = []


async def begin(flow, order, grams=5):
    await flow.call("write", {"value": order.id})
    await flow.step("weigh", weigh, grams)


async def original(order: Order, flow: Flow) -> str:
    await begin(flow, order)
    await flow.call("write", {"value": "second"})
    return (await flow.wait("go"))["by"]


async def grows_at_the_end(order: Order, flow: Flow, rush: bool = False) -> None:
    await original(order, flow)
    await flow.call("write", {"value": "later"})


async def adds_a_keyed_call(order: Order, flow: Flow) -> None:
    await flow.call("write", {"value": "new"}, key="new")
    await original(order, flow)


async def checks_a_new_output(order: Order, flow: Flow) -> None:
    if await flow.call("write", {"value": "new"}, key="new") is not None:
        await original(order, flow)


async def reads_a_new_output(order: Order, flow: Flow) -> None:
    if (await flow.call("write", {"value": "new"}, key="new"))["value"]:
        await original(order, flow)


async def asks_later(order: Order, flow: Flow) -> None:
    await begin(flow, order)
    await flow.wait("go")
    await flow.call("write", {"value": "second"})


async def has_a_time_limit(order: Order, flow: Flow) -> None:
    async with asyncio.timeout(3600):
        await original(order, flow)


async def leaves_one_out(order: Order, flow: Flow) -> None:
    await begin(flow, order)
    await flow.wait("go")


async def leaves_one_out_and_reads(order: Order, flow: Flow) -> str:
    await begin(flow, order)
    return (await flow.wait("go"))["by"]


async def adds_a_call(order: Order, flow: Flow) -> None:
    await flow.sleep(5)
    await original(order, flow)


async def other_arguments(order: Order, flow: Flow) -> None:
    await begin(flow, order, 6)


async def raises(order: Order, flow: Flow) -> None:
    raise KeyError("total")


async def needs_more(order: Order, region: str, flow: Flow) -> None:
    await original(order, flow)


async def drops_a_field(order: BareOrder, flow: Flow) -> None:
    await original(order, flow)


async def uses_state(order: Order, flow: Flow) -> None:
    with contextlib.suppress(Exception):
        await begin(flow, order, flow.state["grams"])
    await flow.call("write", {"value": "second"})
    await flow.wait("go")


async def state():
    yield {"grams": 5}


def plain_tool():
    agent = Agent("flows")
    agent.tool(scope="flows:run", name="job")(lambda order: None)
    return agent


async def histories(mesh, task_id):
    async with AdminClient(mesh.url) as client:
        return await client.run_histories("local", task_id)


@contextlib.asynccontextmanager
async def parked_run():
    shop, first = Shop(), agent_of(original)
    async with testing.mesh(shop.agent, first) as mesh:
        steps = [{"id": "w", "capability": "job", "input": {"order": {"id": "o-1", "note": "Fragile"}}}]
        task_id = await mesh.client.submit({"steps": steps})
        await until(mesh, task_id, "signal:go")
        [run] = await histories(mesh, task_id)
        RAN.clear()
        yield mesh, first, Trial("local", task_id, run, first.tools["job"].manifest.input_schema)


@pytest.mark.parametrize(
    ("agent", "kind", "detail"),
    [
        (agent_of(original), "fits", ""),
        (agent_of(grows_at_the_end, version=3), "fits", ""),
        (agent_of(has_a_time_limit), "fits", ""),
        (agent_of(original, name="renamed", capability="job"), "fits", ""),
        (agent_of(adds_a_keyed_call), "fits", "It asks for write once write[new] has succeeded."),
        (agent_of(asks_later), "fits", "It asks for write:2 once go has succeeded."),
        (agent_of(leaves_one_out), "differs", "The code ends, and has not asked for write:2"),
        (agent_of(leaves_one_out_and_reads), "differs", "The code waits for go, and has not asked for write:2"),
        (agent_of(adds_a_call), "differs", "The code asks for sleep, and has not asked for write,"),
        (agent_of(other_arguments), "differs", "The code gives weigh other arguments"),
        (agent_of(raises), "differs", "The code raised KeyError: 'total'"),
        (agent_of(original, version=1), "differs", "The run began under version 2"),
    ],
)
async def test_the_verdict_is_what_a_replica_then_does(agent, kind, detail):
    async with parked_run() as (mesh, first, trial):
        verdict = await judge(agent, trial, {})
        assert (verdict.kind, verdict.detail[: len(detail) or None], RAN) == (kind, detail, [])

        await mesh.crash(first, restart_as=agent)
        await mesh.client.signal(trial.task_id, "go", {"by": "Ann"})
        if kind == "fits":
            assert (await mesh.client.wait(trial.task_id)).status == "completed"
        else:
            await until(mesh, trial.task_id, "code")


async def test_a_workflow_that_a_planner_would_not_send_the_run_to_differs():
    async with parked_run() as (_, _, trial):
        for agent, detail in [
            (agent_of(needs_more), "job cannot take this input. region: Field required."),
            (agent_of(drops_a_field), "job cannot take this input. order.note: only another version"),
            (agent_of(original, name="other"), "flows has no workflow job."),
            (plain_tool(), "flows has no workflow job, but a tool of that name."),
        ]:
            verdict = await judge(agent, trial, {})
            assert (verdict.kind, verdict.detail[: len(detail)]) == ("differs", detail)


async def test_a_caller_that_may_read_the_stream_has_a_run_with_secrets_tried_and_sees_none():
    def taking(suffix):
        async def function(pin: str, flow: Flow) -> None:
            await flow.call("write", {"value": "a", "note": pin + suffix})
            await flow.wait("go")

        return agent_of(function, secret=["pin"])

    async with testing.mesh(Shop().agent, taking("")) as mesh, AdminClient(mesh.url) as client:
        task_id = await mesh.client.submit(job(pin="s3cret-pin"))
        await until(mesh, task_id, "signal:go")
        [trial] = [each async for each in Runs(client, ["flows"], None).all_open()]
        [withheld] = await client.run_histories("local", task_id)

    same, other = await judge(taking(""), trial, {}), await judge(taking("!"), trial, {})
    assert (same.kind, other.kind, "s3cret" in other.detail) == ("fits", "differs", False)
    assert (withheld.is_withheld, withheld.input, withheld.records, withheld.secrets) == (True, {}, [], [])


async def test_what_depends_on_a_value_that_only_running_something_gives_cannot_be_told():
    async with parked_run() as (_, _, trial):
        for function in (checks_a_new_output, reads_a_new_output):
            verdict = await judge(agent_of(function), trial, {})
            assert verdict.kind == "cannot_tell"
            assert "needs the output of write[new]" in verdict.detail
        stateful = agent_of(uses_state, state)
        assert "--lifespan" in (await judge(stateful, trial, {})).detail
        assert (await judge(stateful, trial, {"flows": {"grams": 5}})).kind == "fits"
        assert (await judge(agent_of(original, state), trial, {})).kind == "fits"


async def test_a_run_is_tried_with_the_input_that_references_a_loop_or_a_fresh_start_gave_it():
    async def function(value: int, flow: Flow) -> None:
        if value == 2:
            flow.continue_as({"value": 20})
        await flow.race(flow.sleep(3600), flow.call("write", {"value": value}))
        await flow.wait("go")

    async def has_two_waiting():
        return len([pause for pause in (await mesh.client.get(task_id)).pauses if pause.signal]) == 2

    steps = [
        {"id": "a", "capability": "write", "input": {"value": 1}},
        {"id": "w", "capability": "job", "for_each": ["${a.value}", 2], "input": {"value": "${item}"}},
    ]
    async with testing.mesh(Shop().agent, agent := agent_of(function)) as mesh:
        task_id = await mesh.client.submit({"steps": steps})
        await eventually(has_two_waiting)
        runs = await histories(mesh, task_id)

    assert [(run.step, run.input) for run in runs] == [("w[0]", {"value": 1}), ("w[1]", {"value": 20})]
    assert [(await judge(agent, Trial("local", task_id, run, None), {})).kind for run in runs] == ["fits"] * 2
