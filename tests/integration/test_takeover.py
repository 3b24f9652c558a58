"""A dead planner is noticed. The lease outlasts any test here, so a task that waited for it would never end."""

import asyncio

import pytest

from taskyard.bus import streams
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, all_events, kinds, new_id, open_gate, plan, step, steps_that, until_step

ENV = {"TASKYARD_LEASE_SECONDS": "3600", "TASKYARD_EMBEDDINGS": "off"}


@pytest.fixture(scope="module")
def _mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("takeover"), ENV, secure=True) as mesh:
        mesh.admit("agent", "probe")
        mesh.serve("planner", wait=False)
        mesh.serve("router", "scoper", PROBE)
        yield mesh


@pytest.fixture
def mesh(_mesh):
    """It has one planner."""
    if not _mesh.services["planner"].alive:
        _mesh.serve("planner", wait=False)
    _mesh.services["planner"].wait_ready()
    return _mesh


@pytest.fixture
async def client(mesh):
    async with mesh.client() as connected:
        yield connected


@pytest.fixture
async def inside(mesh):
    async with await mesh.connect("planner", "") as connection:
        yield connection.jetstream()


async def add_planner(mesh):
    return await asyncio.to_thread(mesh.serve, "planner")


async def ask_until_held(mesh, client, *before):
    """Ask for a task whose last step waits at a gate with the task's id. It gives that id, and the reply to come."""
    task_id = new_id()
    asking = asyncio.create_task(client.ask(plan(*before, step("held", "write", gate=task_id)), task_id=task_id))
    await until_step(mesh, task_id, "held")
    return task_id, asking


async def finish(mesh, client, task_id, asking):
    """Let the task end, and count its takeovers."""
    open_gate(mesh, task_id)
    assert (await asyncio.wait_for(asking, 60)).status == "completed"
    assert steps_that(mesh, task_id, "began") == ["held"]
    return kinds(await all_events(client, task_id)).count("takeover")


async def roster_size(inside):
    keys = streams.bucket_subject(streams.CLAIMS, "planner.roster.*")
    return len((await inside.stream_info(streams.bucket_stream(streams.CLAIMS), keys)).state.subjects or ())


async def until_roster_has(inside, count):
    async def has():
        return await roster_size(inside) == count

    await eventually(has)


async def test_the_only_planner_s_successor_takes_its_tasks_and_the_wakes_that_held_tasks(mesh, client):
    plain = await ask_until_held(mesh, client)
    woken = await ask_until_held(mesh, client, {"id": "nap", "sleep": 1})
    await client.submit({"steps": [{"sleep": 86_400}]}, task_id=(parked := new_id()))

    mesh.services["planner"].kill()
    await add_planner(mesh)

    assert await finish(mesh, client, *plain) == 1
    assert await finish(mesh, client, *woken) >= 1
    assert (await client.cancel(parked)).status == "cancelled"


async def test_a_planner_that_is_up_takes_the_dead_one_s_tasks_and_no_others(mesh, client, inside):
    first = mesh.services["planner"]
    of_first = await ask_until_held(mesh, client)
    second = await add_planner(mesh)
    first.kill()
    await until_roster_has(inside, 1)
    of_second = await ask_until_held(mesh, client)
    third = await add_planner(mesh)
    mesh.services["planner"] = second

    third.kill()
    await until_roster_has(inside, 1)

    assert await finish(mesh, client, *of_first) == 1
    assert await finish(mesh, client, *of_second) == 0


async def test_an_ask_that_died_with_its_planner_is_sent_again(mesh, client):
    (planner := mesh.services["planner"]).freeze()
    async with await mesh.connect("planner", "") as inside:
        sent = await inside.subscribe("taskyard.ask.>")
        await inside.flush()
        asking = asyncio.create_task(client.ask(plan(step("one", "read"))))
        await sent.next_msg(20)

    planner.kill()
    await add_planner(mesh)

    assert (await asyncio.wait_for(asking, 60)).status == "completed"
