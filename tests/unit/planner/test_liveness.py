"""Planners take what a dead one held within seconds, and nothing from one that lives. Time is virtual."""

import asyncio
from random import Random

import pytest

from taskyard.bus import jetstream, streams
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.journal import facts
from taskyard.journal.store import Journal
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.service import running_tasks
from tests.unit.planner.faults import Network, Process, ProcessLoop
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, tool

SETTINGS = Settings(lease_seconds=60)
SOON = 3
"""Seconds in which a dead planner's tasks must have a new holder."""
HELD = {"capability": "slow", "input": {}}
"""A step that never ends, since no agent is up."""


class Planners:
    """A mesh of planners alone, on a network that loses nothing."""

    def __init__(self, bus):
        self.bus = bus
        self.processes = []
        self._network = Network(bus.server, Random(0), 0)
        self._tasks = 0

    async def start(self):
        async def main(bus):
            await bus.start()
            ports = {"router": MemoryRouter({"slow": [tool("slow")]}), "scoper": MemoryScoper()}
            process.context = await planner_context(bus, SETTINGS, **ports)
            async with running_tasks(process.context):
                await asyncio.Event().wait()

        self.processes.append(process := Process(self._network, main))
        await asyncio.sleep(1)
        return process

    async def submit(self, *steps, count=1):
        """Give the ids, once planners have got as far with the tasks as they can."""
        task_ids = [f"task-{self._tasks + number}" for number in range(count)]
        self._tasks += count
        for task_id in task_ids:
            await jetstream.store(self.bus, subjects.submit("me"), encode({"task_id": task_id, "steps": steps}))
        await asyncio.sleep(5)
        return task_ids

    async def count(self, kind, task_ids):
        """How many facts of a kind each task has."""
        counts = []
        for task_id in task_ids:
            await (journal := Journal(self.bus, "me", task_id)).read()
            counts.append(sum(isinstance(fact, kind) for _, fact in journal.entries))
        return counts

    def deliveries(self, stream):
        return self.bus.server.streams[stream].consumers["planner"].info()["delivered"]["consumer_seq"]

    def roster(self):
        claims = self.bus.server.streams[streams.bucket_stream(streams.CLAIMS)]
        return list(claims.on(streams.bucket_subject(streams.CLAIMS, "planner.roster.*")))


def on_planners(scene):
    async def main():
        slow = Manifest(name="slow", agent="agent", capabilities=["slow"], scope="test:run", risk="low")
        planners = Planners(await new_mesh(SETTINGS, [slow]))
        try:
            await scene(planners)
        finally:
            for process in planners.processes:  # Their tasks must run once more, to be cancelled.
                process.kill()
                process.thaw()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.sleep(0)

    ProcessLoop(EPOCH, lambda _: None).run(main())


@pytest.mark.parametrize("dead", [[0], [1], [2], [0, 1]], ids=str)
def test_each_message_of_the_dead_is_delivered_once_more_and_no_other_is(dead):
    async def scene(planners):
        processes = [await planners.start() for _ in range(3)]
        task_ids = await planners.submit(HELD, count=60)
        is_orphan = [
            any(subjects.journal("me", task_id) in processes[number].context.offers for number in dead)
            for task_id in task_ids
        ]
        assert 0 < sum(is_orphan) < 60

        for number in dead:
            processes[number].kill()
        await asyncio.sleep(SOON)

        assert await planners.count(facts.Takeover, task_ids) == is_orphan
        await asyncio.sleep(2 * SETTINGS.lease_seconds)
        assert planners.deliveries(streams.TASKS) == 60 + sum(is_orphan)
        assert len(planners.roster()) == 3 - len(dead)

    on_planners(scene)


def test_a_successor_takes_a_task_that_a_timer_holds_and_leaves_later_timers_alone():
    async def scene(planners):
        first = await planners.start()
        woken = await planners.submit({"sleep": 2}, HELD)
        await planners.submit({"sleep": 86_400}, count=20)
        (before,), delivered = await planners.count(facts.Takeover, woken), planners.deliveries(streams.WAKE)

        first.kill()
        await planners.start()
        await asyncio.sleep(SOON)

        assert await planners.count(facts.Takeover, woken) == [before + 1]
        assert planners.deliveries(streams.WAKE) == delivered + 1

    on_planners(scene)


def test_a_frozen_planner_keeps_its_tasks_even_if_another_dies_meanwhile():
    async def scene(planners):
        frozen = await planners.start()
        task_ids = await planners.submit(HELD, count=5)
        _, dying = await planners.start(), await planners.start()

        frozen.freeze()
        dying.kill()
        await asyncio.sleep(SETTINGS.lease_seconds / 3)
        frozen.thaw()
        await asyncio.sleep(SOON)

        assert await planners.count(facts.Takeover, task_ids) == [0] * 5
        assert len(planners.roster()) == 2

    on_planners(scene)


@pytest.mark.parametrize("seconds", [(0, 0.3), (2, 20), (20, 2)], ids=["one reconnects", "restart", "restart too"])
def test_a_planner_that_reconnects_keeps_its_tasks_however_late_it_is_after_a_restart_of_nats(seconds):
    async def scene(planners):
        processes = [await planners.start() for _ in seconds]
        task_ids = await planners.submit(HELD, count=10)

        for process, away in zip(processes, seconds, strict=True):
            if away:
                process.disconnect(away)
        await asyncio.sleep(SETTINGS.lease_seconds)

        assert await planners.count(facts.Takeover, task_ids) == [0] * 10

    on_planners(scene)


def test_a_planner_that_was_taken_for_dead_joins_again_and_can_take_over_in_its_turn():
    async def scene(planners):
        first = await planners.start()
        task_ids = await planners.submit(HELD)
        second = await planners.start()

        first.disconnect(5)
        await asyncio.sleep(10)
        assert await planners.count(facts.Takeover, task_ids) == [1]
        second.kill()
        await asyncio.sleep(SOON)

        assert await planners.count(facts.Takeover, task_ids) == [2]

    on_planners(scene)


def test_planners_that_die_in_quick_succession_do_not_have_a_healthy_task_given_up():
    async def scene(planners):
        process = await planners.start()
        task_ids = await planners.submit(HELD)

        for _ in range(3 * SETTINGS.max_crashes):
            process.kill()
            process = await planners.start()
            await asyncio.sleep(SOON)
        await asyncio.sleep(SETTINGS.lease_seconds)

        assert await planners.count(facts.Finish, task_ids) == [0]
        assert process.context.offers

    on_planners(scene)


def test_a_dead_limiter_s_lease_ends_with_it():
    async def scene(planners):
        first, second = await planners.start(), await planners.start()
        leads = [
            lambda each=each: each.context.tickets.lease(each.context.node.instance, 60) for each in (first, second)
        ]
        assert [await lead() for lead in leads] == [True, False]

        first.kill()
        await asyncio.sleep(SOON)

        assert await leads[1]()

    on_planners(scene)


def test_a_planner_that_stops_leaves_the_roster():
    async def scene(planners):
        (await planners.start()).stop()
        await asyncio.sleep(SOON)

        assert not planners.roster()

    on_planners(scene)
