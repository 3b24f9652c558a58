"""`up` and `serve` stop in order: a step that is not idempotent ends, and is recorded, before the rest goes."""

import signal

import pytest

from taskyard import Client
from tests.integration.test_runner import children, ended, only
from tests.mesh import Mesh, eventually, ready_url
from tests.probing import PROBE, ledger, open_gate, plan, step, until_step

CORE = ("planner", "router", "scoper")
PAYMENT = plan(step("pay", "write", value=1, gate="bank"), task_id="payment")


@pytest.fixture
def machine(tmp_path):
    """The probe is installed as a package's agent, so that `up` runs it. Other steps get almost no time to drain."""
    package = tmp_path / "site" / "probe-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: probe\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[taskyard.services]\nprobe = probe:agent\n")
    env = {"PYTHONPATH": f"{package.parent}:{PROBE.parent}", "DEMO_MODE": None, "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(tmp_path, env | {"TASKYARD_DRAIN_SECONDS": "0.1"}, nats=False) as mesh:
        yield mesh


def start(machine, command):
    if command == "serve":
        machine.start_nats()
        return machine.serve(*CORE, "probe")
    ready_url(up := machine.start_command("up", "--port", str(machine.port), *only(*CORE)))
    return up


async def stop_during_a_payment(machine, client, process):
    await client.submit(PAYMENT)
    await until_step(machine, "payment", "pay")
    process.signal(signal.SIGINT)
    process.wait_for_log("probe: Stopping.")


@pytest.mark.parametrize("command", ["up", "serve"])
async def test_the_mesh_serves_until_a_draining_step_has_ended(machine, command):
    process = start(machine, command)
    async with Client(machine.url) as client:
        await stop_during_a_payment(machine, client, process)
        if command == "up":
            process.wait_for_log("Waiting for the running steps of probe")
        assert (await client.get("payment")).status == "running"
        assert "planner: Stopping." not in process.log()
    open_gate(machine, "bank")
    assert process.wait() == 0

    start(machine, command)
    async with Client(machine.url) as client:
        assert (await client.wait("payment", timeout=60)).status == "completed"
    assert [line["what"] for line in ledger(machine)] == ["began", "ended"]


@pytest.mark.parametrize("command", ["up", "serve"])
async def test_a_second_ctrl_c_stops_at_once(machine, command):
    process = start(machine, command)
    running = children(process)
    async with Client(machine.url) as client:
        await stop_during_a_payment(machine, client, process)
    process.signal(signal.SIGINT)
    process.wait()
    await eventually(lambda: ended(running))
    assert [line["what"] for line in ledger(machine)] == ["began"]
    assert "Traceback" not in process.log()
