"""What a planner does not understand, it leaves for a newer one: a fact, a wake or a format."""

import asyncio

import msgspec
import pytest

from taskyard.bus import jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.journal import facts
from taskyard.journal.event import JOURNAL_FORMAT
from taskyard.journal.store import Journal
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.service import running_tasks
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, SETTINGS

TOOL = Manifest(name="read", agent="absent", capabilities=["read"], scope="test:run", risk="low", idempotent=True)
READ = {"steps": [{"id": "read", "capability": "read"}]}
"""No agent answers, so it runs until it is cancelled."""
MANY_DELIVERIES = SETTINGS.lease_seconds * (SETTINGS.max_crashes + 10)
NEWER = pytest.mark.parametrize(
    "newer", [{"type": "taskyard.task.signal"}, {"format": JOURNAL_FORMAT + 1}], ids=["fact", "format"]
)


def on_a_planner(scene):
    """Run a scene beside a real planner, and give it time to go wrong. Gives the bus."""

    async def main():
        bus = await new_mesh(SETTINGS, [TOOL])
        context = await planner_context(
            bus, SETTINGS, router=MemoryRouter({"read": [TOOL.ref()]}), scoper=MemoryScoper()
        )
        async with running_tasks(context):
            await scene(context)
            await asyncio.sleep(MANY_DELIVERIES)
        return bus

    return VirtualTimeLoop(EPOCH).run(main())


def left_in(bus, stream):
    return [msgspec.json.decode(message.body) for message in bus.server.streams[stream].messages.values()]


async def submit(context, task):
    await jetstream.store(context.node.bus, subjects.submit("me"), encode(task))
    await asyncio.sleep(1)


async def append_as_a_newer_planner(context, task_id, newer):
    journal = Journal(context.node.bus, "me", task_id)
    last = await journal.last_event()
    takeover = {"type": facts.EVENT_TYPES[facts.Takeover], "data": msgspec.Raw(b'{"driver": "new", "holder": "new"}')}
    event = msgspec.structs.replace(last, seq=last.seq + 1, **takeover | newer)
    await jetstream.store(context.node.bus, journal.subject, encode([event]))
    await context.journals.nudge(journal)
    return event


@pytest.mark.parametrize("wake", [{"kind": "from-the-future"}, {"kind": "cancel", "format": 2, "by": "me"}])
def test_a_newer_wake_stays_in_its_queue(wake):
    wake = wake | {"task_id": "task"}

    bus = on_a_planner(lambda context: jetstream.store(context.node.bus, subjects.wake("me"), encode(wake)))

    assert (left_in(bus, streams.WAKE), left_in(bus, streams.DEAD)) == ([wake], [])


@pytest.mark.parametrize("body", [b"not a wake", b"{}", b"[]", b'{"kind": "cancel", "task_id": 1}'])
def test_a_wake_that_no_release_can_read_is_a_dead_letter(body):
    bus = on_a_planner(lambda context: jetstream.store(context.node.bus, subjects.wake("me"), body))

    assert left_in(bus, streams.WAKE) == []
    assert ["cannot read a wake" in letter["reason"] for letter in left_in(bus, streams.DEAD)] == [True]


@NEWER
def test_a_task_with_a_newer_event_is_left_with_its_wakes(newer):
    async def scene(context):
        await submit(context, READ | {"task_id": "task"})
        await append_as_a_newer_planner(context, "task", newer)
        await context.queues.send_wake("me", wakes.Cancel(task_id="task", by="me"))

    bus = on_a_planner(scene)

    assert newer.items() <= left_in(bus, streams.JOURNAL)[-1][-1].items()
    assert [len(left_in(bus, stream)) for stream in (streams.TASKS, streams.WAKE, streams.DEAD)] == [1, 1, 0]


def refuse_every_body(monkeypatch):
    def parse(*_):
        raise TaskyardError("invalid_task", "It has a field that is new to this release.")

    monkeypatch.setattr(Arrival, "parse", parse)


@NEWER
def test_a_started_task_keeps_its_message_though_its_body_has_newer_fields(newer, monkeypatch):
    async def scene(context):
        await submit(context, READ | {"task_id": "task"})
        refuse_every_body(monkeypatch)
        await append_as_a_newer_planner(context, "task", newer)

    assert len(left_in(on_a_planner(scene), streams.TASKS)) == 1


def test_a_started_task_goes_on_under_a_planner_that_would_have_refused_its_body(monkeypatch):
    async def scene(context):
        await submit(context, READ | {"task_id": "task", "budget": {"seconds": 3 * SETTINGS.lease_seconds}})
        refuse_every_body(monkeypatch)
        await (journal := context.journals.open("me", "task")).read()
        driver = encode({"driver": journal.state().message_id, "holder": "one that then dies"})
        await append_as_a_newer_planner(context, "task", {"data": msgspec.Raw(driver)})

    assert left_in(on_a_planner(scene), streams.JOURNAL)[-1][-1]["data"]["error"]["code"] == "timeout"


@NEWER
def test_the_retry_of_such_a_task_is_left_and_not_rejected(newer):
    async def scene(context):
        await submit(context, READ | {"task_id": "task", "budget": {"seconds": 0.5}})
        await append_as_a_newer_planner(context, "task", newer)
        await submit(context, {"retry_of": "task"})

    bus = on_a_planner(scene)

    assert left_in(bus, streams.TASKS) == [{"retry_of": "task"}]
    assert newer.items() <= left_in(bus, streams.JOURNAL)[-1][-1].items()


@NEWER
def test_the_parent_of_such_a_task_is_left_and_not_failed(newer):
    async def scene(context):
        await submit(context, {"task_id": "task", "steps": [{"id": "sub", "task": READ}]})
        await (journal := context.journals.open("me", "task")).read()
        await append_as_a_newer_planner(context, journal.state().steps["sub"].subtask, newer)

    bus = on_a_planner(scene)

    kinds = {event["type"] for events in left_in(bus, streams.JOURNAL) for event in events}
    assert facts.EVENT_TYPES[facts.Finish] not in kinds
    assert [len(left_in(bus, stream)) for stream in (streams.TASKS, streams.DEAD)] == [1, 0]


def test_a_reader_passes_over_a_newer_fact():
    async def scene(context):
        await submit(context, READ | {"task_id": "task"})
        event = await append_as_a_newer_planner(context, "task", {"type": "taskyard.task.signal"})
        journal = Journal(context.node.bus, "me", "task")

        assert (await journal.read())[-1].type == event.type
        assert journal.state().holder != "new"

    on_a_planner(scene)
