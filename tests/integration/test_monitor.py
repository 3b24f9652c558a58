"""Health checks, metrics and JSON logs."""

import asyncio
import json
import signal
import subprocess
import sys

import psutil
import pytest

from taskyard.contract import subjects
from taskyard.telemetry.logs import MONITOR_LINE
from tests.mesh import SERVICES, Mesh, eventually, eventually_sync, ready_url
from tests.monitoring import MONITORED, address_of, get, probes, scrape
from tests.probing import PROBE, new_id, plan, step, until_step

STRANGER = """
import asyncio, logging, pathlib, time
from pydantic import SecretStr
from taskyard import Agent

agent = Agent("stranger")

@agent.tool(scope="s:run", idempotent=True, text="never", timeout=100)
async def hog(gate: str, blocking: bool):
    pathlib.Path(gate + ".began").touch()
    while not pathlib.Path(gate).exists():
        time.sleep(0.02)
        if not blocking:
            await asyncio.sleep(0)

@agent.tool(scope="s:run", text="never")
async def leak(password: SecretStr):
    logging.warning("Two\\nlines with %s", password.get_secret_value())
    raise RuntimeError(password.get_secret_value())
"""


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    """With whole leases, since a step that came twice would spoil the counts."""
    env = MONITORED | {"TASKYARD_EMBEDDINGS": "off"}
    with Mesh(tmp_path_factory.mktemp("monitor"), env, secure=True) as running:
        (running.folder / "stranger.py").write_text(STRANGER)
        for agent in ("probe", "stranger"):
            running.admit("agent", agent)
        others = running.serve("router", "scoper", "auditor", PROBE, wait=False)
        running.serve("planner", env={"TASKYARD_DRAIN_SECONDS": "0.1"})
        others.wait_ready()
        yield running


async def roll_call(mesh):
    connection = await mesh.connect("planner", kind="")
    try:
        replies = await connection.subscribe(subjects.reply("*", "test", "call"))
        await connection.publish(subjects.ROLL_CALL, b'{"inbox": "test", "key": "call"}')
        found = [json.loads((await replies.next_msg(20)).data) for _ in range(5)]
    finally:
        await connection.close()
    return {each["service"]: (each.get("handled", 0), each.get("errors", 0)) for each in found}


async def taken_over(client, task_id):
    reply = await client._connection.request("get", task_id=task_id, events=True)
    return any(event["type"] == "taskyard.takeover" for event in reply["events"])


async def test_each_thing_is_counted_once_and_approvals_outlive_a_planner(mesh):
    first, others = address_of(mesh.services["planner"]), address_of(mesh.services["auditor"])
    async with mesh.client("local") as client:
        bought = plan(step("buy", "buy", usd=0.25, tokens=7), step("flaky", "flaky", until=2))
        parent = plan({"id": "child", "task": bought})
        for _ in range(2):
            assert (await client.ask(parent, task_id="twice")).status == "completed"
        assert (await client.ask(plan(step("no", "read"), scopes=["calc:eval"]))).status == "failed"
        assert (await client.ask({"steps": 3})).status == "rejected"
        counted = {
            "tasks_total:completed": 2,
            "tasks_total:failed": 1,
            "tasks_total:rejected": 1,
            "tasks_total:cancelled": 0,
            "steps_total:probe:ok": 2,
            "steps_total:probe:error": 1,
            "step_seconds_count:probe": 3,
            "queue_wait_seconds_count:planner": 3,
            "queue_wait_seconds_count:probe": 3,
            "retries_total:probe": 1,
            "denials_total:denied": 1,
            "spent_usd_total:probe": 0.25,
            "spent_tokens_total:probe": 7,
        }
        found = scrape(first, others)
        assert {key: found[key] for key in counted} == counted
        await eventually(lambda: scrape(first).get("audit_backlog") == 0)
        totals = await roll_call(mesh)
        assert (totals["planner"], totals["probe"]) == ((4, 1), (3, 1))
        assert totals["scoper"] >= (4, 0)  # A request is sent again if its answer is slow.
        assert totals["router"] >= (2, 0)
        assert totals["auditor"][0] > 20

        nested = await client.ask(plan({"id": "child", "task": plan(step("go", "launch"))}))
        parked = await client.ask(plan(step("one", "launch"), step("two", "launch"), parallel=True))
        held = new_id()
        await client.submit(plan(step("paid", "buy"), step("slow", "buy", gate=held)), task_id=held)
        await until_step(mesh, held, "slow")
        await eventually(lambda: scrape(others).get("approvals_waiting") == 3)

        mesh.services["planner"].terminate()
        second = address_of(mesh.serve("planner"))
        await eventually(lambda: taken_over(client, held))
        await eventually(lambda: scrape(second).get("step_backlog:probe") == 1)
        await eventually(lambda: scrape(others).get("approvals_waiting") == 3)
        await eventually(lambda: scrape(others).get("approval_age_seconds"))
        await client.approve(parked.task_id, "one", approved=False)
        for task_id in (held, parked.task_id, nested.task_id):
            await client.cancel(task_id)
        await eventually(lambda: scrape(second)["tasks_total:cancelled"] == 4)
        await eventually(lambda: scrape(others).get("approvals_waiting") == 0)
        found = scrape(second)
        # The step that was out is charged, as in the Result. The one before it was the first planner's to count.
        assert (found["spent_usd_total:probe"], found["steps_total:probe:ok"]) == (0.1, 0)
        assert (found["denials_total:refused"], found["queue_wait_seconds_count:planner"]) == (1, 0)


async def test_waits_signals_items_and_undos_are_counted_and_only_approvals_wait(mesh):
    planner, auditor = address_of(mesh.services["planner"]), address_of(mesh.services["auditor"])
    undo = {"capability": "flaky", "input": {"until": "${item}", "code": "no_data"}}
    task = plan(
        step("each", "write") | {"for_each": [0, 5, 99], "if": "item != 5", "undo": undo},
        step("never", "read") | {"if": "false"},
        {"id": "nap", "sleep": 0},
        {"id": "inner", "task": plan({"id": "parcel", "wait": {"signal": "shipped"}})},
        {"id": "asked", "wait": {"signal": "ok", "question": "Go on?"}},
    )
    before = scrape(planner)
    async with mesh.client("local") as client:

        async def listed_as_waiting():
            return task_id in [row.task_id for row in (await client.list(status="waiting")).tasks]

        task_id = await client.submit(task)
        for name in ("shipped", "unwanted"):
            await client.signal(task_id, name)
        await eventually(listed_as_waiting)
        await eventually(lambda: scrape(auditor).get("approvals_waiting") == 0)
        await client.cancel(task_id)
        await client.wait(task_id)

    def counted():
        names = ("waits_total", "wait_seconds_count", "signals", "undos", "loop_items", "steps_not_taken")
        risen = {key: number - before.get(key, 0) for key, number in scrape(planner).items() if key.startswith(names)}
        return {key: number for key, number in risen.items() if number}

    await eventually(lambda: "signals_total:unread" in counted())
    assert counted() == {
        "waits_total:sleep:elapsed": 1,
        "waits_total:signal:received": 1,
        "waits_total:question:stopped": 1,
        "wait_seconds_count:sleep": 1,
        "wait_seconds_count:signal": 1,
        "wait_seconds_count:question": 1,
        "signals_total:taken": 1,
        "signals_total:unread": 1,
        "undos_total:succeeded": 1,
        "undos_total:failed": 1,
        "loop_items_total:succeeded": 2,
        "loop_items_total:not_taken": 1,
        "steps_not_taken_total": 1,
    }


async def test_retries_and_reruns_are_counted_apart(mesh):
    async with mesh.client("local") as client:
        task_id = (await client.ask(plan(step("a", "read")))).task_id
        for from_step in (None, "a", "a"):
            await client.retry(task_id, from_step=from_step)

    def counted():
        found = scrape(address_of(mesh.services["planner"]))
        return [found.get(f"task_retries_total:{kind}") for kind in ("retry", "rerun")]

    await eventually(lambda: counted() == [1, 2])


async def test_a_strangers_agent_logs_json_and_is_live_unless_stuck(mesh):
    agent = mesh.serve(mesh.folder / "stranger.py", env={"TASKYARD_LOG_FORMAT": "json", "TASKYARD_LEASE_SECONDS": "1"})
    address = address_of(agent)
    async with mesh.client() as client:

        async def leak():
            result = await client.ask(plan(step("leak", "leak", password='hunter"2é')))
            return result.error.code == "tool_failed" and result

        leaked = await eventually(leak)
        lines = [json.loads(line) for line in agent.log().splitlines() if line != "serving stranger"]
        warning, error = (line for line in lines if line.get("trace_id") == leaked.trace_id)
        assert (warning["level"], warning["service"]) == ("warning", "stranger")
        assert warning["message"] == "Two\nlines with [secret]"
        assert error["exception"].endswith("\nRuntimeError")
        assert "hunter" not in agent.log()

        await client.submit(plan(step("busy", "hog", gate="busy", blocking=False)))
        await eventually((mesh.folder / "busy.began").exists, 60)
        await client.submit(plan(step("stuck", "hog", gate="stuck", blocking=True)))
        await eventually(lambda: probes(address) == (503, 503), 60)
        assert "stuck" in get(address, "/livez").text
        assert scrape(address)["live"] == 0
        (mesh.folder / "stuck").touch()
        await eventually(lambda: probes(address) == (200, 200))
        assert (await client.ask(plan(step("again", "hog", gate="stuck", blocking=True)))).status == "completed"

        agent.signal(signal.SIGTERM)
        await eventually(lambda: get(address, "/readyz").text == "stranger is draining.\n")
        await eventually(lambda: probes(address) == (200, 503))
        (mesh.folder / "busy").touch()
        assert await asyncio.to_thread(agent.wait) == 0

        await client.submit(plan(step("queued", "hog", gate="busy", blocking=False)))
        await eventually(lambda: scrape(address_of(mesh.services["planner"])).get("step_backlog:stranger"))


async def test_a_backlog_counts_the_steps_that_every_planner_holds_back(mesh):
    first = address_of(mesh.services["planner"])
    async with mesh.client("local") as client:

        async def figures():
            (status,) = (each["backlog"] for each in (await client.status())["services"] if each["name"] == "probe")
            found = [get(each, "/backlog/probe").json()["backlog"] for each in (first, second)]
            return {status, *found, *(scrape(each)["step_backlog:probe"] for each in (first, second))}

        async def until_backlog(steps):
            async def is_so():
                return await figures() == {steps}

            await eventually(is_so)

        steps = [step(f"s{number}", "read", gate="never") for number in range(50)]
        tasks = [await client.submit(plan(*steps, parallel=True)) for _ in range(4)]
        await eventually(lambda: get(first, "/backlog/probe").json() == {"backlog": 200})
        holder = mesh.services["planner"]
        second = address_of(idle := mesh.serve("planner"))
        await until_backlog(200)
        for task_id in tasks:
            await client.cancel(task_id)
        await until_backlog(0)

    assert [get(first, f"/backlog/{name}").status_code for name in ("nobody", "a.*", "")] == [404] * 3
    assert get(address_of(mesh.services["auditor"]), "/backlog/probe").status_code == 404
    idle.terminate()
    mesh.services["planner"] = holder


def test_a_service_is_live_without_nats_and_ready_only_with_it(tmp_path):
    with Mesh(tmp_path, MONITORED, nats=False) as mesh:
        planner = mesh.serve("planner", wait=False)
        address = address_of(planner)
        assert probes(address) == (200, 503)
        assert get(address, "/").status_code == 404
        mesh.start_nats()
        planner.wait_ready()
        assert probes(address) == (200, 200)
        mesh.kill_nats()
        eventually_sync(lambda: probes(address) == (200, 503))
        found = scrape(address)
        assert (found["live"], found["ready:planner"], "task_backlog" in found) == (1, 0, False)
        mesh.start_nats()
        eventually_sync(lambda: probes(address) == (200, 200))


def test_up_lists_replicas_that_were_given_one_address_and_follows_a_restart(mesh, tmp_path):
    taken = address_of(mesh.services["auditor"])
    env = {"NATS_URL": None, "TASKYARD_MONITOR_ADDRESS": taken, "TASKYARD_LOG_FORMAT": "json"}
    with Mesh(tmp_path, env | {"TASKYARD_LOG_LEVEL": "error"}, nats=False) as machine:
        scale = [f"--scale={name}={2 * (name == 'scoper')}" for name in SERVICES]
        up = machine.start_command("up", "--port", "0", *scale)
        ready_url(up)

        def targets():
            return set(json.loads((machine.data / "targets.json").read_text())[0]["targets"])

        assert [probes(address) for address in targets() - {taken}] == [(200, 200)] * 2
        said = [json.loads(line)["message"] for line in up.log().splitlines() if MONITOR_LINE in line]
        assert [message.endswith("is taken.") for message in said] == [True, True]
        next(child for child in psutil.Process(up.pid).children() if "serve" in child.cmdline()).kill()
        up.wait_for_log(lambda log: log.count(MONITOR_LINE) == 3)
        eventually_sync(lambda: [probes(address) for address in targets()] == [(200, 200)] * 2)
        assert up.terminate() == 0
        assert targets() == set()


def test_a_bad_address_is_named_in_the_log_format(mesh):
    done = mesh.command("serve", "scoper", env={"TASKYARD_MONITOR_ADDRESS": "9464", "TASKYARD_LOG_FORMAT": "json"})
    assert done.returncode
    assert json.loads(done.stderr)["message"].startswith("TASKYARD_MONITOR_ADDRESS is '9464'. Give host:port")


def test_a_flood_of_agents_shares_one_label():
    # In a process of its own, since metrics go to a global registry.
    code = "from taskyard.telemetry.metrics import Metrics\n"
    code += "m = Metrics(); print(len({m.agent(f'a{n}') for n in range(999)}))"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"101\n"
