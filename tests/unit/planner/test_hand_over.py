"""A planner that is stopped or frozen does no harm to a task that has moved on without it."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from taskyard.bus import streams
from taskyard.contract.messages import encode
from taskyard.journal import facts
from taskyard.journal.state import Entry, begin
from taskyard.journal.store import Journal
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.runtime.intake.tasks import TaskIntake
from taskyard_planner.runtime.intake.wakes import WakeIntake
from taskyard_planner.runtime.runner import TaskRunner
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import SETTINGS, first_entry, parse
from tests.unit.planner.test_newer_releases import on_a_planner, submit


async def test_a_planner_that_is_stopped_as_it_reads_another_s_events_appends_nothing_after_them():
    bus = await new_mesh(SETTINGS)
    context = await planner_context(bus, SETTINGS, router=MemoryRouter({}), scoper=MemoryScoper())
    winner, theirs = Journal(bus, "me", "task"), first_entry(run="theirs")
    await winner.append(theirs.fact, [theirs])

    class StoppedWhileReading(Journal):
        async def read(self):
            await super().read()
            raise asyncio.CancelledError

    async def on_stored(_):
        pass

    state, task = begin("me", "task", *first_entry(run="ours")), parse({"steps": [{"sleep": 0}]})
    runner = TaskRunner(context, StoppedWhileReading(bus, "me", "task"), state, task=task, on_stored=on_stored)
    with pytest.raises(asyncio.CancelledError):
        await runner.run()

    assert await winner.read() == []


OLD_WAKE = f"{streams.WAKE}:999:1"


async def handle_after_a_freeze(context, wake):
    """Handle a wake that this planner got two leases ago, and that is no longer in its queue."""
    received = monotonic() - 2 * SETTINGS.lease_seconds
    delivery = Mock(id=OLD_WAKE, count=1, sequence=999, body=encode(wake), received=received, ack=AsyncMock())
    async with asyncio.timeout(1):
        await WakeIntake(context, TaskIntake(context)).handle(delivery, "me")
    return delivery


def test_a_wake_that_another_planner_has_acknowledged_never_becomes_the_message_that_holds_a_task():
    async def scene(context):
        await submit(context, {"task_id": "task", "steps": [{"sleep": 3600}]})

        await handle_after_a_freeze(context, wakes.Cancel(task_id="task", by="me"))

        assert (await context.journals.open("me", "task").last_event()).type == "taskyard.park"

    on_a_planner(scene)


def test_a_wake_with_which_another_planner_holds_a_task_is_not_acknowledged(monkeypatch):
    async def scene(context):
        await submit(context, {"task_id": "task", "steps": [{"sleep": 3600}]})

        async def take_over_meanwhile(_):
            await (journal := context.journals.open("me", "task")).read()
            await journal.append(journal.state().start, [Entry(now(), facts.Takeover(driver=OLD_WAKE, holder="other"))])

        monkeypatch.setattr(context.journals, "nudge", take_over_meanwhile)
        delivery = await handle_after_a_freeze(context, wakes.SubTaskNews(task_id="task"))

        delivery.ack.assert_not_called()

    on_a_planner(scene)
