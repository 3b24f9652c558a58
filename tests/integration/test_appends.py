"""A planner that stops between the parts of a long append stores each fact once."""

import asyncio
import contextlib

from taskyard.bus import jetstream
from taskyard.config.settings import load_settings
from taskyard.runtime.host import running
from taskyard_planner.service import service
from tests.probing import PROBE, QUICK, all_events, kinds, new_id, plan, step


async def test_a_planner_that_stops_in_the_middle_of_an_append_repeats_no_event(bare_mesh, monkeypatch):
    env = QUICK | {"TASKYARD_DRAIN_SECONDS": "0.1"}
    bare_mesh.serve("router", "scoper", env=env)
    store, parts, between_parts = jetstream.store, [], asyncio.Event()

    async def stall_once_after_the_first_part(bus, subject, *arguments, **options):
        if subject.startswith("taskyard.journal."):
            parts.append(subject)
            if len(parts) == 2:
                between_parts.set()
                await asyncio.Event().wait()
        return await store(bus, subject, *arguments, **options)

    monkeypatch.setattr(jetstream, "store", stall_once_after_the_first_part)
    # The routes alone, one event each, are more than one message may hold.
    task = plan(*(step(f"{n:0>120}", "read") for n in range(900)), parallel=True)
    async with contextlib.AsyncExitStack() as planner, bare_mesh.client() as client:
        await planner.enter_async_context(running(service, load_settings(bare_mesh.env | env)))
        (await asyncio.to_thread(bare_mesh.serve, PROBE, env=env)).terminate()
        task_id = await client.submit(task, task_id=new_id())
        await asyncio.wait_for(between_parts.wait(), 30)
        await planner.aclose()
        bare_mesh.serve("planner", env=env)
        await client.cancel(task_id)
        events = await all_events(client, task_id)

    assert len(parts) > 2, "the planner stored nothing as it stopped"
    assert [kinds(events).count(kind) for kind in ("start", "plan", "route")] == [1, 1, 900]
