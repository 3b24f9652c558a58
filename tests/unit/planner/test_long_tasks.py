"""What a planner keeps of a long task saves reading and writing, and changes no answer."""

import asyncio
from random import Random

import pytest

from taskyard.bus import jetstream, streams
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.result import Spent
from taskyard.contract.task import Budget
from taskyard.journal.facts import Account, Park
from taskyard.journal.state import Entry
from taskyard.journal.store import Journal
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop
from taskyard_planner.adapters.stores.ledgers import LedgerStore
from taskyard_planner.api.task_verbs import find_task
from taskyard_planner.engine.budget import Charge, Ledger
from taskyard_planner.runtime.watching import wait_until
from taskyard_planner.service import running_tasks
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, SETTINGS, first_entry


def on_a_planner(scene, settings=SETTINGS):
    async def main():
        bus = await new_mesh(settings)
        context = await planner_context(bus, settings, router=MemoryRouter({}), scoper=MemoryScoper())
        async with running_tasks(context):
            return await scene(context)

    return VirtualTimeLoop(EPOCH).run(main())


def naps(count):
    return {"id": "naps", "for_each": list(range(count)), "max_parallel": 2, "task": {"steps": [{"sleep": 1}]}}


async def run_until(context, steps, condition):
    await jetstream.store(context.node.bus, subjects.submit("me"), encode({"task_id": "task", "steps": steps}))
    return await wait_until(context, Journal(context.node.bus, "me", "task"), condition)


def record_messages(server):
    received, receive = [], server.receive
    server.receive = lambda subject, body, *rest: (received.append((subject, body)), receive(subject, body, *rest))
    return received


def test_a_loop_whose_items_wait_is_not_read_from_its_start_at_each_wake():
    def reads_from_the_start(count):
        async def scene(context):
            received = record_messages(context.node.bus.server)
            assert (await run_until(context, [naps(count)], lambda _: False)).finish.status == "completed"
            first = encode({"seq": 1, "next_by_subj": subjects.journal("me", "task")})
            return sum(body == first for _, body in received)

        return on_a_planner(scene)

    assert 0 < reads_from_the_start(30) <= reads_from_the_start(10) + 2


async def park_a_long_task(context):
    await run_until(context, [naps(10), {"wait": {"signal": "go"}}], lambda state: state.steps["naps"].outcome)
    await asyncio.sleep(1)
    await find_task(context, await context.recent.view("me", "task"))
    assert (await context.recent.view("me", "task")).entries


def test_a_long_task_that_waits_is_let_go_within_minutes():
    async def scene(context):
        await park_a_long_task(context)
        await asyncio.sleep(120)
        return [(await cursor("me", "task")).entries for cursor in (context.recent.view, context.recent.take)]

    assert on_a_planner(scene) == [[], []]


def test_a_task_that_is_gone_is_not_taken_for_the_next_with_its_id():
    async def scene(context):
        await park_a_long_task(context)
        context.node.bus.server.streams[streams.JOURNAL].messages.clear()
        await run_until(context, [{"id": "new", "sleep": 600}], lambda state: state.holder is None)
        seen, _ = await find_task(context, await context.recent.view("me", "task"))
        await context.queues.send_wake("me", wakes.Cancel(task_id="task", by="me"))
        ended = await wait_until(context, Journal(context.node.bus, "me", "task"), lambda _: False)
        return list(seen.steps), ended.finish.status

    assert on_a_planner(scene) == (["new"], "cancelled")


def test_a_long_ledger_is_written_in_small_pieces_and_answers_as_a_whole_one_does():
    random, top = Random(0), Account("top", Budget(usd=8, steps=10_000))
    parts = [Account(f"part{n}", Budget(usd=random.choice([0.02, 5]))) for n in range(100)]

    async def scene(context):
        bus, whole, refused = context.node.bus, Ledger(), set()
        received, planners = record_messages(bus.server), [LedgerStore(bus), LedgerStore(bus)]
        for turn in range(1500):
            if turn % 400 == 0:
                planners[0] = LedgerStore(bus)
            attempt = random.randint(0, turn) if random.random() < 0.3 else turn
            charge = Charge([top, parts[attempt % 100]], str(attempt), Spent(usd=random.randint(0, 2) / 100))
            expected = whole.grant(charge)
            assert await random.choice(planners).reserve([charge]) == [expected]
            refused.add(not isinstance(expected, Spent))
        assert refused == {True, False}
        return max(len(body) for _, body in received), len(encode(whole))

    largest_write, whole_size = on_a_planner(scene)

    assert largest_write < whole_size / 3


def test_a_task_that_goes_on_early_leaves_only_the_timer_that_it_needs():
    async def scene(context):
        async def timers_after(name):
            await context.queues.send_wake("me", wakes.Signal(task_id="task", name=name, signal_id="1", by="me"))
            await asyncio.sleep(1)
            queued = context.node.bus.server.streams[streams.WAKE].messages.values()
            return [round((wakes.decode(each.body).at - EPOCH) / 1000) for each in queued]

        steps = [{"wait": {"signal": "a", "timeout": 9000}}, {"wait": {"signal": "b", "timeout": 5000}}]
        await run_until(context, steps, lambda state: state.holder is None)
        return [await timers_after(name) for name in ("other", "a", "b")]

    assert on_a_planner(scene) == [[9], [5], []]


def test_events_that_were_read_before_can_be_read_again_from_any_place():
    async def scene(context):
        await run_until(context, [naps(3)], lambda _: False)
        events = await (journal := Journal(context.node.bus, "me", "task")).read()
        for after in range(-1, len(events)):
            for until in (after + 1, len(events)):
                assert await journal.read_again(after, until) == events[max(after, 0) : until]

    on_a_planner(scene)


@pytest.mark.parametrize("appends", [32, 33, 34, 500])
def test_a_long_journal_is_read_whole_and_in_order_among_those_of_other_tasks(appends):
    async def main():
        bus, random, start = await new_mesh(SETTINGS), Random(appends), first_entry()
        journals = [Journal(bus, "me", name) for name in ("task", "other")]
        for journal in journals:
            await journal.append(start.fact, [start])
        while len(journals[0].entries) < appends:
            await random.choice(journals).append(start.fact, [Entry(EPOCH, Park(until=random.random()))])
        reader = Journal(bus, "me", "task")
        assert [event.seq for event in await reader.read()] == list(range(1, appends + 1))
        assert reader.entries == journals[0].entries
        await reader.append(start.fact, [Entry(EPOCH, Park(until=0))])

    VirtualTimeLoop(EPOCH).run(main())


def test_more_timers_than_a_planner_may_hold_are_put_off_and_all_fire():
    async def scene(context):
        bus, names = context.node.bus, [f"task-{number}" for number in range(6)]
        for name in names:
            await jetstream.store(bus, subjects.submit("me"), encode({"task_id": name, "steps": [{"sleep": 100}]}))
        ends = [await wait_until(context, Journal(bus, "me", name), lambda _: False) for name in names]
        assert {state.finish.status for state in ends} == {"completed"}
        return [(await Journal(bus, "me", name).last_event()).time.timestamp() - EPOCH for name in names]

    assert sum(seconds < 101 for seconds in on_a_planner(scene, Settings(max_held_tasks=2))) == 2
