"""Tasks that wait in the queue behind a planner that is full."""

import asyncio
import itertools
import json
import random

import nats
import pytest

from taskyard import TaskyardError
from taskyard.bus import jetstream, streams
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.queues import NatsQueues
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, QUICK, all_events, kinds, ledger, new_id, open_gate, plan, step, until_step

WRITE = plan(step("w", "write"))


@pytest.fixture
async def full(tmp_path):
    """A mesh whose planner holds all that it may until the gate `open`, with 300 tasks of `tester` queued."""
    with Mesh(tmp_path, QUICK | {"TASKYARD_MAX_HELD_TASKS": "1"}) as mesh:
        mesh.serve("planner")
        mesh.serve("router", "scoper", PROBE)
        async with mesh.client() as client:
            await until_step(mesh, await client.submit(plan(step("r", "read", gate="open"))), "r")
            for _ in range(300):
                await client.submit("{}")  # Quick to reject, once the gate opens.
        yield mesh


async def is_empty(client, stream):
    return not (await jetstream.call(client._bus, f"STREAM.INFO.{stream}"))["state"]["messages"]


async def test_a_queued_task_is_found_and_cancelled_for_its_own_caller_alone(full):
    async with full.client() as client, full.client("other") as other, await nats.connect(full.url) as plain:
        await client.submit(WRITE, task_id="last")
        for verb in (other.get, other.cancel):
            with pytest.raises(TaskyardError) as refused:
                await verb("last")
            assert refused.value.code == "not_found"
        await other.submit(WRITE, task_id="last")
        asking = asyncio.create_task(
            plain.request("taskyard.ask.tester", json.dumps(WRITE | {"task_id": "asked"}).encode(), 60)
        )
        await client.submit({"steps": "none"}, task_id="invalid")

        found = await client.get("last")
        await client.get("asked")
        ended = await asyncio.gather(*map(client.cancel, ("last", "asked", "invalid")))

        assert (found.status, found.waiting_for) == ("running", "planner")
        assert [result.status for result in ended] == ["cancelled", "cancelled", "rejected"]
        assert json.loads((await asking).data)["status"] == "cancelled"
        assert kinds(await all_events(client, "last")) == ["start", "finish"]
        open_gate(full, "open")
        assert (await other.wait("last")).status == "completed"
        assert (await client.ask(WRITE, task_id="last")).status == "cancelled"
        await eventually(lambda: is_empty(client, streams.TASKS))
        assert [line["task"] for line in ledger(full, what="began") if line["step"] == "w"] == ["last"]


async def test_the_search_finds_each_id_s_first_message_among_gaps_and_other_callers(bare_mesh):
    dice, first = random.Random(13), {}
    async with bare_mesh.client() as client:
        bus, queues = client._bus, NatsQueues(client._bus)
        await streams.create_streams(bus, Settings())
        for _ in range(2):
            for _ in range(600):
                caller, task_id = dice.choice("aaab"), str(dice.randrange(400))
                sequence = await jetstream.store(
                    bus, subjects.submit(caller), json.dumps({"task_id": task_id}).encode()
                )
                first.setdefault((caller, task_id), []).append(sequence)
            for sequences in dice.sample(list(first.values()), 100):
                if sequences:
                    await jetstream.delete(bus, streams.TASKS, sequences.pop(0))

            for caller, task_id in itertools.product("ab", map(str, range(400))):
                found = await queues.find_task(caller, task_id)
                assert (found and found.sequence) == next(iter(first.get((caller, task_id), ())), None)


async def test_a_stored_cancel_holds_however_long_it_waits_and_one_for_no_task_lapses(full):
    async with full.client() as client:
        task_id = await client.submit(WRITE)
        full.services["planner"].kill()
        for about in (task_id, new_id()):
            await NatsQueues(client._bus).send_wake("tester", wakes.Cancel(task_id=about, by="tester"))
        await asyncio.sleep(3.5)  # The subject here is a cancel that is over three leases old.

        await asyncio.to_thread(full.serve, "planner")

        await eventually(lambda: is_empty(client, streams.WAKE))
        open_gate(full, "open")
        assert (await client.wait(task_id)).status == "cancelled"
        await eventually(lambda: is_empty(client, streams.TASKS))
        assert ledger(full, task_id) == []


async def test_the_cancel_of_a_sub_task_is_kept_while_the_sub_task_is_queued(bare_mesh):
    bare_mesh.serve("planner", "router", "scoper", PROBE, env=QUICK)
    async with bare_mesh.client() as client, await nats.connect(bare_mesh.url) as plain:
        copies = await plain.subscribe(subjects.wake("tester"))
        await plain.flush()
        await client.ask(plan({"id": "sub", "task": WRITE}))
        subtask = json.loads((await copies.next_msg()).data) | {"task_id": "child"}
        parent = await client.submit(plan(step("r", "read", gate="never")))
        await until_step(bare_mesh, parent, "r")
        subtask["parent"]["task_id"] = parent
        subtask["body"] = plan(step("r", "read", gate="never"))
        await eventually(lambda: is_empty(client, streams.WAKE))
        bare_mesh.services["planner"].kill()
        await jetstream.store(client._bus, subjects.wake("tester"), json.dumps(subtask).encode())
        (held,) = await (await plain.jetstream().pull_subscribe_bind("planner", streams.WAKE)).fetch(1, 20)
        await held.nak(3600)
        await NatsQueues(client._bus).send_wake("tester", wakes.Cancel(task_id="child", by="tester"))
        acknowledgements = await plain.subscribe(f"$JS.ACK.{streams.WAKE}.>")
        await asyncio.sleep(3.5)  # The subject here is a cancel that is over three leases old.

        await asyncio.to_thread(bare_mesh.serve, "planner", "router", "scoper", PROBE, env=QUICK)

        answers = [(await acknowledgements.next_msg(20)).data for _ in range(5)]
        assert b"" not in answers, "the cancel was acknowledged"
        await plain.publish(held.reply, b"-NAK")
        await eventually(lambda: is_empty(client, streams.WAKE))
        assert (await client.get("child")).status == "cancelled"
