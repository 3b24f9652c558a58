"""A planner that is stopped stores what it has decided, unless the journal has moved on."""

import asyncio

import pytest

from taskyard.journal.state import begin
from taskyard.journal.store import Journal
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.runtime.runner import TaskRunner
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import SETTINGS, first_entry, parse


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
