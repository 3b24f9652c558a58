"""On a grown mesh each agent gets a step queue of its own, unless one of its replicas could not follow it there."""

import contextlib
import json
import zipfile

import nats

from taskyard.bus import catalog, jetstream, streams
from taskyard.bus.connection import Bus
from taskyard.bus.login import load_login
from taskyard.bus.retry import retry
from taskyard.bus.step_queues import StepQueue
from taskyard.config.settings import Settings, load_settings
from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import Replica
from taskyard_cli.admin import partitioning
from taskyard_cli.admin.identity.isolation import faults_in_accounts
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, QUICK, open_gate, plan, step, steps_that, until_step

OWN = StepQueue("probe", True)
WRITE = plan(step("w", "write"))


@contextlib.asynccontextmanager
async def as_planner(mesh):
    """A connection that outlasts a restart of NATS."""
    bus = Bus(mesh.url, subjects.service_inbox("planner"))
    async with await nats.connect(**bus.options() | load_login(load_settings(mesh.env), "planner").options()) as plain:
        await bus.attach(plain)
        yield bus


async def until_queued(bus, *, shared, own=None):
    """Wait until the two streams hold this many steps. With no number for `own`, until the probe has no such stream."""

    async def holds():
        found = {info["config"]["name"]: info for info in (await jetstream.call(bus, "STREAM.LIST"))["streams"]}
        counts = [found[name]["state"]["messages"] if name in found else None for name in (streams.STEPS, OWN.stream)]
        return counts == [shared, own]

    await eventually(lambda: retry(holds), 60)


async def until_routed(bus, *, is_own):
    async def is_routed():
        return (await catalog.Catalog(bus).step_queue("probe")).is_own == is_own

    await eventually(lambda: retry(is_routed), 60)


async def test_steps_that_are_queued_and_running_go_on_in_the_agent_s_own_queue(tmp_path):
    # A claim outlasts any stall of the machine, so that a step which is running is never taken for lost.
    with Mesh(tmp_path, QUICK | {"PROBE_CONCURRENCY": "1", "TASKYARD_CLAIM_SECONDS": "60"}, secure=True) as mesh:
        mesh.admit("agent", "probe")
        mesh.serve("router", "scoper")
        planner, agent = mesh.serve_each("planner", PROBE)
        async with as_planner(mesh) as bus, mesh.client("local") as client:
            await client.submit(plan(step("w", "write", gate="first")), task_id="running")
            await until_step(mesh, "running", "w")
            for name in ("queued", "cancelled"):
                await client.submit(WRITE, task_id=name)
            await until_queued(bus, shared=3)
            planner.kill()

            assert mesh.command("partitions", "2").returncode == 0
            mesh.serve("planner")

            await until_queued(bus, shared=0, own=3)
            assert {each["name"]: each["backlog"] for each in (await client.status())["services"]}["probe"] == 3
            await client.cancel("cancelled")
            await until_queued(bus, shared=0, own=2)
            assert mesh.command("backup", "--no-audit", tmp_path / "mesh.zip").returncode == 0
            with zipfile.ZipFile(tmp_path / "mesh.zip") as backup:
                assert not any(OWN.stream.encode() in backup.read(name) for name in backup.namelist())
            open_gate(mesh, "first")
            assert [(await client.wait(name)).status for name in ("running", "queued")] == ["completed"] * 2
            await until_queued(bus, shared=0, own=0)

            await client.submit(plan(step("w", "write", gate="second")), task_id="restarted")
            await until_step(mesh, "restarted", "w")
            mesh.kill_nats()
            mesh.start_nats()
            await until_queued(bus, shared=0, own=1)
            open_gate(mesh, "second")
            assert [(await client.wait("restarted")).status, (await client.ask(WRITE)).status] == ["completed"] * 2
            began = [steps_that(mesh, name, "began") for name in ("running", "queued", "restarted", "cancelled")]
            assert began == [["w"], ["w"], ["w"], []]

            agent.kill()
            await catalog.forget(bus, "probe")
            await until_queued(bus, shared=0)


async def test_an_agent_has_its_own_queue_only_while_its_account_allows_it(tmp_path):
    with Mesh(tmp_path, QUICK, secure=True) as mesh:
        mesh.admit("agent", "probe")
        settings, granted = load_settings(mesh.env), mesh.registry.accounts_file.read_text()

        def grant(accounts):
            mesh.registry.accounts_file.write_text(accounts)
            mesh.reload_nats()

        async def faults():
            return (await faults_in_accounts(settings, ["agent-probe"]))["agent-probe"]

        grant(granted.replace(OWN.stream, "OTHER"))
        async with as_planner(mesh) as bus, mesh.client("local") as client:
            await streams.create_streams(bus, settings)
            assert await faults() == []
            await partitioning.grow(bus, settings, 2)
            assert f"It lacks {OWN.pull}." in await faults()
            served = mesh.serve("planner", "router", "scoper", PROBE)
            served.wait_for_log("probe has no step queue of its own")
            assert (await client.ask(WRITE)).status == "completed"
            await until_queued(bus, shared=0)

            grant(granted)
            await until_routed(bus, is_own=True)
            assert (await client.ask(WRITE)).status == "completed"
            assert await faults() == []

            grant(granted.replace(OWN.pull, "$JS.OTHER"))
            await until_routed(bus, is_own=False)
            assert (await client.ask(WRITE)).status == "completed"
            await until_queued(bus, shared=0)


async def test_a_replica_of_the_first_release_takes_its_agent_back_to_the_shared_queue(bare_mesh):
    async with bare_mesh.client() as client:
        bus = client._bus
        await streams.create_streams(bus, Settings())
        await partitioning.grow(bus, Settings(), 2)
        bare_mesh.serve("planner", "router", "scoper", PROBE, env=QUICK)
        await until_routed(bus, is_own=True)

        async def answer(message):
            call = json.loads(message.data)
            replica = encode(Replica(service="probe", replica="old"))
            await bus.publish(subjects.reply("probe", call["inbox"], call["key"]), replica)

        # Such a replica answers roll calls with no instance, and stores its tools with no version.
        old = await bus.nats.subscribe(subjects.ROLL_CALL, cb=answer)
        await catalog.register(bus, "probe", [Manifest(name="old", capabilities=["old"], scope="old:use")])

        assert not (await catalog.Catalog(bus).step_queue("probe")).is_own
        await until_queued(bus, shared=0)
        assert (await client.ask(WRITE)).status == "completed"
        await old.unsubscribe()
        await until_routed(bus, is_own=True)
        assert (await client.ask(WRITE)).status == "completed"
