"""A NATS server that stops reading, and closes no socket."""

import asyncio
import signal

import pytest
import uvloop

from taskyard import Client
from taskyard_cli.admin.identity.certificates import TlsFiles
from taskyard_cli.local.server.nats_server import HOST, READY_LINE
from tests.chaos.fleet import Fleet
from tests.mesh import Mesh, eventually, plain_server_command
from tests.ports import free_port
from tests.probing import PROBE, codes, ledger, open_gate, plan, step

LARGE = bytes(600_000)
LOOPS = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


async def clog(bus, senders=40):
    """Publishers that wait, since neither the socket nor nats-py's buffer takes more."""

    async def publish():
        while True:
            await bus.publish("nowhere", LARGE)

    publishers = [asyncio.create_task(publish()) for _ in range(senders)]
    await eventually(lambda: bus.nats._transport._io_writer.transport.get_write_buffer_size())
    return publishers


@LOOPS
def test_a_publisher_that_waits_can_be_cancelled_and_its_connection_closed(bare_mesh, run):
    async def scene():
        async with asyncio.timeout(30), bare_mesh.client() as client:
            bare_mesh.nats.freeze()
            publishers = await clog(client._bus)

            for publisher in publishers:
                publisher.cancel()
            await asyncio.wait(publishers)

            assert all(publisher.cancelled() for publisher in publishers)

    run(scene())


@LOOPS
@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_clogged_connection_moves_to_another_server(tmp_path, monkeypatch, run, tls):
    files, servers = TlsFiles(tmp_path), {}
    files.create([])
    options = ["--tls", "--tlscert", str(files.certificate), "--tlskey", str(files.key)] if tls else []
    if tls:
        monkeypatch.setenv("NATS_CA", str(files.authority))

    async def scene():
        client = Client(",".join(f"{'tls' if tls else 'nats'}://{HOST}:{port}" for port in servers))
        bus = client._bus
        quick = bus.options() | {"ping_interval": 0.5, "flusher_queue_size": 16}
        monkeypatch.setattr(bus, "options", lambda wait: quick)
        async with client:
            first = bus.nats.connected_url.port
            servers[first].freeze()
            publishers = await clog(bus)

            await eventually(lambda: bus.nats.is_connected and bus.nats.connected_url.port != first)

            for publisher in publishers:
                publisher.cancel()
            await asyncio.wait(publishers)
            await bus.nats.flush()

    with Mesh(tmp_path, nats=False) as mesh:
        for _ in range(2):
            command = [*plain_server_command(port := free_port(), tmp_path / str(port)), *options]
            servers[port] = mesh._start("nats-server", command, None, lambda log: READY_LINE in log)
            servers[port].wait_ready()
        run(scene())


@pytest.mark.timeout(300)
async def test_an_agent_with_large_outputs_to_send_leaves_its_frozen_node(tmp_path):
    with Fleet(tmp_path, nodes=3) as fleet:
        await asyncio.gather(*map(fleet.start_node, range(3)))
        frozen, *others = fleet.url.split(",")
        await asyncio.to_thread(fleet.serve, "planner", "router", "scoper", env={"NATS_URL": others[0]})
        # It learns of the other nodes from this one.
        agent = await asyncio.to_thread(fleet.serve, PROBE, env={"NATS_URL": frozen})
        async with Client(others[0]) as client:
            steps = [step("text", "make_text", size=600_000)]
            steps += [step(f"s{n}", "read", value="${text.text}", gate="open") for n in range(8)]
            task_id = await client.submit(plan(*steps, parallel=True))
            await eventually(lambda: len(ledger(fleet, task_id, "began")) == 8, 60)

            fleet.nodes[0].freeze()
            open_gate(fleet, "open")

            await eventually(lambda: "Connected to NATS again" in agent.log(), 60)
            assert set(codes(await client.wait(task_id, timeout=180)).values()) == {"ok"}


def test_a_write_to_a_socket_that_has_just_closed_is_only_a_lost_connection(bare_mesh):
    async def publish_as_it_closes():
        async with Client(bare_mesh.url) as client:
            bus = client._bus
            # As when the server is killed: the first write ends nats-py's flusher, and the next is made in place.
            bus.nats._flusher_task.cancel()
            await asyncio.wait([bus.nats._flusher_task])
            bus.nats._transport._io_writer.transport.abort()
            await bus.publish("anything", b"lost")
            await eventually(lambda: bus.reconnects)

    uvloop.run(publish_as_it_closes())


async def test_a_drain_waits_until_a_finished_write_is_on_record(bare_mesh):
    env = {"TASKYARD_DRAIN_SECONDS": "0.1", "TASKYARD_EMBEDDINGS": "off"}
    bare_mesh.serve("planner", "router", "scoper", env=env)
    agent = bare_mesh.serve(PROBE, env=env)
    async with bare_mesh.client() as client:
        task_id = await client.submit(plan(step("pay", "write", gate="go")))
        await eventually(lambda: ledger(bare_mesh, task_id, "began"))
        agent.signal(signal.SIGTERM)
        agent.wait_for_log("not idempotent")
        bare_mesh.kill_nats()
        open_gate(bare_mesh, "go")
        await eventually(lambda: ledger(bare_mesh, task_id, "ended"))
        await asyncio.sleep(8)  # Longer than a drain gives any other step to report.
        assert agent.alive
        bare_mesh.start_nats()

        assert agent.wait() == 0
        bare_mesh.serve(PROBE, env=env)
        assert codes(await client.wait(task_id)) == {"pay": "ok"}
