"""What is kept for a task that waits long, and what is dropped once it has ended."""

from taskyard.bus import streams
from taskyard.contract.messages.listing import ExpiredTask
from taskyard.contract.result import Spent
from taskyard.journal import facts
from taskyard.journal.state import Entry
from taskyard.journal.store import Journal
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.stores.retries import RetryStore
from taskyard_planner.adapters.upkeep.expiry import expire
from tests.unit.planner.memory import new_mesh
from tests.unit.planner.planner import EPOCH, SETTINGS, first_entry
from tests.unit.planner.test_newer_releases import left_in, on_a_planner, submit

FINISH = Entry(EPOCH, facts.Finish(status="failed", answer="", spent=Spent()))


async def stored(bus, task_id, *more):
    journal, start = Journal(bus, "me", task_id), first_entry(run=task_id)
    await journal.append(start.fact, [start, *more])
    return journal


async def test_a_task_is_kept_while_its_retry_waits_and_expires_with_it():
    bus = await new_mesh(SETTINGS)
    old, retry = await stored(bus, "old", FINISH), await stored(bus, "retry")
    await RetryStore(bus).record(old.state(), "retry", 0, wait_for_room=True)

    await expire(bus, ExpiredTask(caller="me", task_id="old", run="old"))
    assert await old.last_event()

    await retry.append(retry.state().start, [FINISH])
    await expire(bus, ExpiredTask(caller="me", task_id="retry", run="retry"))
    assert [bus.server.streams[name].messages for name in (streams.JOURNAL, streams.BLOBS)] == [{}, {}]


def test_the_timer_of_a_task_that_has_ended_is_dropped_long_before_it_is_due():
    async def scene(context):
        for name in ("ended", "waiting"):
            await submit(context, {"task_id": name, "steps": [{"sleep": 365 * 24 * 3600}]})
        await context.queues.send_wake("me", wakes.Cancel(task_id="ended", by="me"))

    assert [wake["task_id"] for wake in left_in(on_a_planner(scene), streams.WAKE)] == ["waiting"]
