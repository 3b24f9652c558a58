"""A workflow counts as idle only if it can do nothing until a call ends. Otherwise sound code would seem to differ."""

import asyncio
import gc
import time

import pytest

from taskyard.agent.workflows import branches
from taskyard.agent.workflows.execution import Branch, Execution, Unloaded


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


async def test_branches_that_are_all_unloaded_log_nothing(caplog):
    async def unloaded():
        raise Unloaded

    with pytest.raises(Unloaded):
        await branches.run_all(Execution([], 1), branches.below(Branch(), "gather", 2), [unloaded] * 2, 2)
    gc.collect()

    assert "never retrieved" not in caplog.text


async def test_a_sleep_that_ends_in_the_turn_of_an_unload_logs_nothing(caplog):
    execution = Execution([], 1)
    main = execution.start(lambda: asyncio.sleep(0.001))
    await asyncio.sleep(0)
    time.sleep(0.005)  # noqa: ASYNC251 (its timer is then due in the next turn, after this task)
    await asyncio.sleep(0)

    execution.unload()
    await asyncio.wait([main])

    assert not caplog.text
