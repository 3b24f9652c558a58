"""A wake that a full disk kept in its queue is deleted once its task has ended, whatever timers lie before it."""

import asyncio

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop
from taskyard_planner.adapters.upkeep.leftovers import FinishedWakes
from taskyard_planner.service import running_tasks
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, SETTINGS


def test_only_the_old_wakes_of_a_task_that_has_ended_are_deleted():
    async def main():
        bus = await new_mesh(SETTINGS)
        context = await planner_context(bus, SETTINGS, router=MemoryRouter({}), scoper=MemoryScoper())
        async with running_tasks(context):
            for task_id, seconds in (("asleep", 10**6), ("ended", 0)):
                body = encode({"task_id": task_id, "steps": [{"sleep": seconds}]})
                await jetstream.store(bus, subjects.submit("me"), body)
            await asyncio.sleep(1)
        for task_id in ("asleep", "ended", "queued"):
            await context.queues.send_wake("me", wakes.Cancel(task_id=task_id, by="me"))

        sweeper, seen = FinishedWakes(bus, SETTINGS.lease_seconds), []
        for _ in range(2):
            await sweeper.sweep()
            left = [msgspec.json.decode(each.body) for each in bus.server.streams[streams.WAKE].messages.values()]
            seen.append([(each["kind"], each["task_id"]) for each in left])
            await asyncio.sleep(4 * SETTINGS.lease_seconds)
        return seen

    young, old = VirtualTimeLoop(EPOCH).run(main())

    assert young == [("timer", "asleep"), ("cancel", "asleep"), ("cancel", "ended"), ("cancel", "queued")]
    assert old == [("timer", "asleep"), ("cancel", "asleep"), ("cancel", "queued"), ("news", "ended")]
