"""`ctx.progress`, with no NATS."""

import asyncio
import threading

import pytest

from taskyard import Agent, Context, Flow, testing
from taskyard.contract.result import ProgressNote
from tests.mesh import eventually


def agent_of(function, **options):
    agent = Agent("notes")
    agent.tool(scope="notes:read", name="work", **options)(function)
    return agent


async def test_call_tool_passes_on_notes_however_a_tool_gives_them():
    def plain(ctx: Context) -> None:
        ctx.progress("called", sum([0.1] * 3) / 0.3)
        asyncio.run(ctx.progress(7))

    async def awaited(ctx: Context) -> None:
        await ctx.progress("awaited", 0)
        await asyncio.create_task(ctx.progress("in a task"))

    notes = []
    for function in (plain, awaited):
        await testing.call_tool(agent_of(function), "work", progress=lambda *note: notes.append(note))
        await testing.call_tool(agent_of(function), "work")
    assert notes == [("called", 1), ("7", None), ("awaited", 0), ("in a task", None)]


@pytest.mark.parametrize("fraction", [-0.1, 50, float("nan"), float("inf")])
async def test_a_fraction_is_from_0_to_1(fraction):
    async def work(ctx: Context) -> None:
        await ctx.progress("far", fraction)

    with pytest.raises(ValueError, match="must be from 0 to 1"):
        await testing.call_tool(agent_of(work), "work")


async def test_notes_are_masked_before_they_are_cut_and_a_tool_that_never_waits_is_heard():
    seen, secret = threading.Event(), "open-sesame-" * 5

    async def work(ctx: Context, key: str) -> None:
        while not seen.is_set():
            await ctx.progress("\ud800" + "." * 479 + key)

    agent = agent_of(work, secret=["key"])

    @agent.workflow(scope="notes:read", secret=["key"])
    async def job(flow: Flow, key: str) -> None:
        await flow.progress("\ud800" + "." * 479 + key)
        await flow.call("work", {"key": key})

    async with testing.mesh(agent) as mesh:
        task_id = await mesh.client.submit({"steps": [{"capability": "job", "input": {"key": secret}}]})

        async def both():
            progress = (await mesh.client.get(task_id)).progress
            return len(progress) == 2 and progress

        try:
            progress = await eventually(both)
        finally:
            seen.set()
        result = await mesh.client.wait(task_id)

    assert progress == dict.fromkeys(["step1", "step1.work"], ProgressNote("?" + "." * 479 + "[secret]"))
    assert (result.status, result.progress) == ("completed", {})
