"""What only `testing.mesh` does. What it shares with a real mesh is in tests/integration/test_both_meshes.py."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta
from importlib import metadata

import pytest
import uvloop

from taskyard import Agent, Client, Context, Flow, Store, TaskyardError, Tool, ToolError, testing
from taskyard.testing import local_mesh, mesh_client, replica
from tests.probing import codes, plan, step
from tests.unit.test_docs import blocks, page

DAY = 86400
SAFE = {"scope": "shop:read", "risk": "low", "idempotent": True}


class Shop:
    def __init__(self):
        self.notes = []
        self.held, self.gate = asyncio.Event(), asyncio.Event()
        self.agent = agent = Agent("shop", lifespan=self.lifespan)

        @agent.tool(**SAFE)
        def note(text: str):
            self.notes.append(text)

        @agent.tool(**SAFE)
        async def slow():
            await asyncio.sleep(0.05)

        @agent.tool(scope="shop:write", risk="high")
        async def risky():
            pass

        @agent.tool(**SAFE, retries=3)
        async def busy(ctx: Context):
            if ctx.attempt < 4:
                raise ToolError("unavailable", "Busy.", retry_after=1000)

        @agent.tool(scope="shop:write", timeout=60)
        async def hold():
            self.held.set()
            await self.gate.wait()

        @agent.tool(**SAFE)
        async def stubborn(ctx: Context):
            if self.held.is_set():
                return "second run"
            self.held.set()
            for _ in range(3):
                with contextlib.suppress(BaseException):
                    await self.gate.wait()
                with contextlib.suppress(BaseException):
                    await ctx.run(plan(noting("from the dead")))
            return "first run"

    async def lifespan(self):
        self.notes.append("up")
        yield
        self.notes.append("down")


def noting(text, needs=()):
    return step(text.replace(" ", "-"), "note", needs, text=text)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def mesh(shop):
    async with testing.mesh(shop.agent, settings={"retry_wait_seconds": 10_000}) as started:
        shop.notes.clear()
        yield started


async def test_timers_fire_in_order_across_tasks_and_no_sooner_than_they_are_due(mesh, shop):
    before, real = mesh.now, time.time()
    await mesh.client.submit(plan({"sleep": DAY}, noting("a1"), step("s", "slow"), {"sleep": 2 * DAY}, noting("a3")))
    await mesh.client.submit(plan({"sleep": 2 * DAY}, noting("b2"), {"sleep": 2 * DAY}, noting("b4")))

    await mesh.advance(seconds=3 * DAY)
    assert shop.notes == ["a1", "b2", "a3"]
    await mesh.advance(seconds=DAY - 600)
    assert shop.notes == ["a1", "b2", "a3"]
    await mesh.advance(seconds=600)
    assert shop.notes == ["a1", "b2", "a3", "b4"]
    assert ((mesh.now - before) // timedelta(hours=1), (time.time() - real) // 3600) == (96, 0)


async def test_many_sleeps_in_a_row_add_up_exactly(mesh):
    task_id = await mesh.client.submit(plan(*[{"sleep": 3600}] * 48))

    await mesh.advance(seconds=2 * DAY)

    assert (await mesh.client.get(task_id)).status == "completed"


async def test_a_sleep_until_a_time_and_an_approval_go_by_the_meshs_clock(mesh):
    await mesh.advance(seconds=100 * DAY)
    until = (mesh.now + timedelta(days=1)).isoformat()
    task_id = await mesh.client.submit(plan({"id": "nap", "sleep": until}, step("a", "risky")))

    await mesh.advance(seconds=DAY + 600)
    assert (await mesh.client.get(task_id)).status == "waiting"
    await mesh.advance(seconds=DAY)
    assert codes(await mesh.client.get(task_id)) == {"nap": "ok", "a": "denied"}
    assert (await mesh.client.list(since="1h")).tasks == []
    assert [row.task_id for row in (await mesh.client.list(since="3d")).tasks] == [task_id]


async def test_work_in_progress_outlasts_a_skip_while_the_timers_beside_it_fire(mesh, shop):
    steps = step("held", "hold"), {"id": "nap", "sleep": DAY}, noting("woke", ["nap"])
    task_id = await mesh.client.submit(
        plan({"id": "sub", "task": plan(*steps, parallel=True)}, budget={"seconds": 600})
    )
    await shop.held.wait()

    await mesh.advance(seconds=3 * DAY, patience=0.2)
    shop.gate.set()

    result = await mesh.client.wait(task_id)
    assert (result.status, shop.notes, result.spent.seconds < 600) == ("completed", ["woke"], True)


async def test_the_pauses_before_retries_are_skipped(mesh):
    before = mesh.now

    result = await mesh.client.ask(plan(step("a", "busy"), budget={"seconds": 7200}))

    assert (result.status, (mesh.now - before).total_seconds() // 1000) == ("completed", 3)


@pytest.mark.parametrize(
    ("waiting", "says"),
    [
        ({"id": "nap", "sleep": DAY}, r"sleeps in step 'nap'.*mesh\.advance\(seconds=86\d\d\d\)"),
        ({"task": plan({"wait": {"signal": "go"}})}, "waits for the signal 'go'.*client.signal"),
        (step("a", "risky"), "waits for an approval of step 'a'.*client.approve"),
    ],
)
async def test_a_wait_that_only_the_test_can_end_says_so(mesh, monkeypatch, waiting, says):
    monkeypatch.setattr(mesh_client, "IDLE_SECONDS", 0.02)
    task_id, other = await mesh.client.submit(plan(waiting)), await mesh.client_for("other")

    with pytest.raises(TaskyardError, match=says):
        await mesh.client.wait(task_id)
    with pytest.raises(TaskyardError, match=says):
        await other.wait(task_id, owner="local")
    with pytest.raises(TaskyardError, match=says):
        [event async for event in mesh.client.events(task_id)]
    with pytest.raises(TaskyardError, match="No Result"):
        await mesh.client.wait(task_id, timeout=0.05)


async def test_a_short_sleep_passes_by_itself_and_a_long_one_can_be_skipped_under_an_ask(mesh, monkeypatch):
    asking = asyncio.create_task(mesh.client.ask(plan({"sleep": DAY})))
    await mesh.advance(seconds=DAY)
    assert (await asking).status == "completed"

    monkeypatch.setattr(mesh_client, "IDLE_SECONDS", 0.02)
    assert (await mesh.client.ask(plan({"sleep": 0.1}))).status == "completed"


@pytest.mark.parametrize("is_awaited", [True, False])
async def test_nothing_that_a_crashed_tool_does_reaches_the_mesh(mesh, shop, is_awaited):
    task_id = await mesh.client.submit(plan(step("a", "stubborn")))
    await shop.held.wait()

    crashes = [mesh.crash(shop.agent), mesh.crash(shop.agent)]
    if is_awaited:
        await asyncio.gather(*crashes)

    assert (await mesh.client.wait(task_id)).results["a"].output == "second run"
    assert shop.notes == ["down", "up"]


async def test_a_crashed_agent_can_neither_store_nor_submit_as_it_unwinds_and_a_stopped_one_can(monkeypatch):
    monkeypatch.setattr(replica, "_UNWIND_SECONDS", 0.05)
    store, began, seen = Store(int, 0), asyncio.Event(), []

    async def lifespan():
        seen.append(await store.get("stops"))
        yield
        await store.update("stops", lambda count: count + 1)
        seen.append(await store.get("stops"))

    agent = Agent("tidy", lifespan=lifespan)

    @agent.tool(scope="shop:write")
    async def pay():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            async with Client(mesh.url) as client:
                await client.submit(plan({"sleep": 0}), task_id="refund")

    async with testing.mesh(agent) as mesh:
        task_id = await mesh.client.submit(plan(step("a", "pay")))
        await began.wait()
        mesh.crash(agent)
        await mesh.advance(patience=30)

        assert [row.task_id for row in (await mesh.client.list()).tasks] == [task_id]
    assert seen == [0, 0, 1]


async def test_a_crashed_tools_thread_is_told_and_not_heard():
    agent, began, ended = Agent("threads"), threading.Event(), threading.Event()

    @agent.tool(scope="shop:write")
    def pay(ctx: Context):
        began.set()
        ctx.cancelled.wait()
        ended.set()

    async with testing.mesh(agent) as mesh:
        task_id = await mesh.client.submit(plan(step("a", "pay")))
        await asyncio.to_thread(began.wait)
        mesh.crash(agent)

        assert codes(await mesh.client.wait(task_id)) == {"a": "outcome_unknown"}
        await asyncio.to_thread(ended.wait)


async def test_an_agent_can_restart_as_another(mesh, shop):
    newer = Agent("shop")
    await newer.set_tools([Tool(lambda: "new", name="novelty", **SAFE)])

    await mesh.crash(shop.agent, restart_as=newer)

    assert (await mesh.client.ask(plan(step("a", "novelty")))).results["a"].output == "new"
    with pytest.raises(ValueError, match="not one of this mesh's agents"):
        mesh.crash(shop.agent)


def reminders(text):
    agent = Agent("reminders")

    @agent.workflow(scope="shop:read")
    async def remind(flow: Flow):
        for _ in range(3):
            await flow.race(flow.sleep(DAY), flow.wait("paid", timeout=2 * DAY))
            await flow.call("note", {"text": text})

    @agent.workflow(scope="shop:read")
    async def impatient(flow: Flow):
        await asyncio.wait_for(flow.wait("paid"), 3600)

    return agent


async def test_a_workflow_keeps_pace_with_the_clock_and_waits_for_code_that_matches(shop, monkeypatch):
    monkeypatch.setattr(mesh_client, "IDLE_SECONDS", 0.02)
    first, changed = reminders("pay"), reminders("pay now")
    async with testing.mesh(shop.agent, first) as mesh:
        task_id = await mesh.client.submit(plan(step("a", "remind")))
        await mesh.advance(seconds=2 * DAY)
        assert shop.notes == ["up", "pay", "pay"]

        mesh.crash(first, restart_as=changed)
        await mesh.advance(seconds=DAY)
        assert (await mesh.client.get(task_id)).waiting_for == "code"
        with pytest.raises(TaskyardError, match="waits for code"):
            await mesh.client.wait(task_id)

        mesh.crash(changed, restart_as=first)
        await mesh.advance()
        assert (await mesh.client.get(task_id)).status == "completed"
        assert shop.notes == ["up", "pay", "pay", "pay"]


async def test_a_workflow_that_stays_loaded_while_it_waits_does_not_hang_a_test(monkeypatch):
    monkeypatch.setattr(mesh_client, "IDLE_SECONDS", 0.02)
    async with testing.mesh(reminders("pay")) as mesh:
        with pytest.raises(TaskyardError, match="waits for the signal 'paid'"):
            await mesh.client.ask(plan(step("a", "impatient")))


async def test_a_lifespan_that_fails_is_raised_at_the_start_or_after_a_crash_that_nobody_awaited():
    starts = []

    async def lifespan():
        starts.append(None)
        if len(starts) > 1:
            raise OSError("no database")
        yield

    async def crash_once():
        async with testing.mesh(agent) as mesh:
            mesh.crash(agent)
            await mesh.advance()

    agent = Agent("fragile", lifespan=lifespan)
    for count in (2, 3):
        with pytest.raises(OSError, match="no database"):
            await crash_once()
        assert len(starts) == count


async def test_meshes_side_by_side_share_an_agent_and_nothing_else(mesh, shop):
    async with testing.mesh(shop.agent) as other, Client(other.url) as own:
        for client in (mesh.client, own):
            await client.submit(plan({"sleep": DAY}, noting("woke")), task_id="same")

        await other.advance(seconds=DAY)

        assert [(await each.client.get("same")).status for each in (mesh, other)] == ["running", "completed"]
    with pytest.raises(RuntimeError, match="has ended"):
        await other.advance()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_it_opens_no_socket_reads_no_settings_and_leaves_nothing_behind(run, monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    for name, value in {"NATS_CREDS": "missing", "TASKYARD_POLICY": "missing", "TASKYARD_MAX_STEPS": "1"}.items():
        monkeypatch.setenv(name, value)

    async def use():
        shop = Shop()
        with monkeypatch.context() as patch:
            patch.setattr(socket, "socket", None)
            async with testing.mesh(shop.agent) as mesh:
                await mesh.client.submit(plan({"sleep": DAY}))
                await mesh.client.submit(plan(noting("a"), step("b", "hold")))
                await shop.held.wait()
                assert len((await mesh.client.list()).tasks) == 2
        return shop.notes, asyncio.all_tasks() - {asyncio.current_task()}

    assert run(use()) == (["up", "a", "down"], set())
    assert (list(tmp_path.iterdir()), caplog.messages) == ([], [])


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"policy": {"caller": {}}}, TaskyardError, "not valid.*callers"),
        ({"policy": "missing.yaml"}, TaskyardError, "missing.yaml"),
        ({"settings": {"aproval_seconds": 1}}, ValueError, "approval_seconds"),
        ({"settings": {"nats_url": "nats://127.0.0.1:1"}}, ValueError, "no setting 'nats_url'"),
        ({"caller": "a.b"}, TaskyardError, "cannot name a caller"),
    ],
)
async def test_bad_options_are_refused(options, error, says):
    with pytest.raises(error, match=says):
        async with testing.mesh(**options):
            pass

    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_time_goes_only_forward(mesh):
    for seconds in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="Cannot advance"):
            await mesh.advance(seconds)


async def test_with_the_light_install_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(metadata, "entry_points", lambda **_: [])
    local_mesh._service.cache_clear()

    with pytest.raises(TaskyardError, match=r"light install.*pip install"):
        async with testing.mesh():
            pass


def test_the_manuals_example_passes_with_no_embedding_model_or_database_loaded():
    check = "import sys; assert not {'onnxruntime', 'tokenizers', 'sqlalchemy'} & set(sys.modules)"
    program = "\n".join([*blocks(page("testing.md"), "python"), check])

    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
