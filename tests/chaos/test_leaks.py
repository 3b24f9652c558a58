"""What a planner keeps of callers who have gone. It runs in this process, so that its insides can be counted."""

import asyncio
import gc
import json

import pytest

from taskyard.bus import jetstream, streams
from taskyard.bus.queue import Delivery
from taskyard.config.settings import load_settings
from taskyard.journal.state import State
from taskyard.runtime.host import running
from taskyard_planner.service import service
from tests.mesh import eventually
from tests.probing import PROBE, ledger, plan, step

pytestmark = pytest.mark.timeout(400)

CLIENTS = 1000


async def ask_and_vanish(port, n):
    """Ask twice and ask after the task, and then drop the socket with the replies unread."""
    task = json.dumps(plan(step("r", "read"), task_id="same"))
    requests = [(f"ask.c{n}", task), (f"ask.c{n}", task), (f"control.c{n}.get", '{"task_id": "same"}')]
    lines = ['CONNECT {"verbose": false}', f"SUB _INBOX.c{n} 1", f"SUB taskyard.events.c{n}.> 2"]
    lines += [f"PUB taskyard.{subject} _INBOX.c{n} {len(body)}\r\n{body}" for subject, body in requests]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write("\r\n".join([*lines, "PING", ""]).encode())
    await reader.readuntil(b"PONG")
    writer.transport.abort()


async def test_clients_that_leave_without_closing_leave_nothing_behind(bare_mesh):
    async with running(service, load_settings(bare_mesh.env)) as node:
        await asyncio.to_thread(bare_mesh.serve, "router", "scoper", PROBE, env={"TASKYARD_EMBEDDINGS": "off"})

        async def census():
            gc.collect()
            queued = (await jetstream.call(node.bus, f"STREAM.INFO.{streams.TASKS}"))["state"]["messages"]
            return {
                "queued": queued,
                "consumers": (await jetstream.call(node.bus, "INFO"))["consumers"],
                "asyncio tasks": len(asyncio.all_tasks()),
                "subscriptions": len(node.bus.nats._subs),
                "requests": len(node.bus._waiting),
                "tasks in memory": sum(type(thing) in (State, Delivery) for thing in gc.get_objects()),
            }

        async with bare_mesh.client() as client:
            assert (await client.ask(plan(step("r", "read")))).status == "completed"
        before = await census()

        for first in range(0, CLIENTS, 50):
            await asyncio.gather(*(ask_and_vanish(bare_mesh.port, n) for n in range(first, first + 50)))
        await eventually(lambda: len(ledger(bare_mesh, "same", "ended")) >= CLIENTS, 300)

        grown = {}

        async def is_back():
            grown.clear()
            grown.update(
                {name: (before[name], count) for name, count in (await census()).items() if count > before[name]}
            )
            return not grown

        try:
            await eventually(is_back, 30)
        finally:
            assert grown == {}
