"""A workflow counts as idle only if it can do nothing until a call ends. Otherwise sound code would seem to differ."""

import asyncio
import gc

import pytest

from taskyard.agent.workflows.execution import Execution


async def by_wait(inner):
    await asyncio.wait([asyncio.create_task(inner)])


async def by_gather(inner):
    await asyncio.gather(inner)


async def by_group(inner):
    async with asyncio.TaskGroup() as group:
        group.create_task(inner)


@pytest.mark.parametrize("join", [by_wait, by_gather, by_group])
async def test_it_is_not_idle_between_the_end_of_a_task_and_the_waking_of_its_parent(join):
    execution = Execution([], 1)
    main = execution.start(lambda: join(join(asyncio.sleep(0))))

    while not main.done():
        assert not execution.is_idle()
        await asyncio.sleep(0)


async def test_it_is_idle_once_nothing_has_moved_for_a_turn():
    execution = Execution([], 1)
    main = execution.start(lambda: by_gather(asyncio.Event().wait()))

    async with asyncio.timeout(10):
        while not execution.is_idle():  # noqa: ASYNC110
            await asyncio.sleep(0)

    assert execution.changed.is_set()
    main.cancel()


async def test_a_failure_that_nobody_reads_after_a_handover_is_not_logged(caplog):
    async def fail():
        raise ValueError("Its replay raises this again.")

    await asyncio.wait([Execution([], 1).start(fail)])
    gc.collect()

    assert "never retrieved" not in caplog.text
