"""Tools that have their effects through `ctx.run`, on the probe agent. FLOWS_VERSION stands for a new deployment."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from taskyard import Agent, Context, ToolError

FOLDER = Path(os.environ["TASKYARD_DATA"])
VERSION = int(os.environ.get("FLOWS_VERSION", "1"))
FLOW = {"scope": "flows:run", "risk": "low", "idempotent": True, "text": "never"}

agent = Agent("flows")


def task(name, capability="write", /, **input):
    return {"steps": [{"id": name, "capability": capability, "input": input}]}


async def wait_for(gate):
    while not (FOLDER / gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.02)


@agent.tool(**FLOW, retries=0)
async def refund_then_fail(ctx: Context, name: str, capability: str = "write", input: dict | None = None):
    refund = await ctx.run(task(name, capability, **input or {}))
    if refund.error or not (FOLDER / name).exists():
        raise ToolError("unavailable", "The mail server is down.")
    return {"refund": refund.task_id}


@agent.tool(**FLOW)
async def reordered(ctx: Context, name: str):
    fields = {"order": "A-17", "amount": 20 if VERSION == 1 else 20.0}
    await ctx.run(task(name, value=fields if VERSION == 1 else dict(reversed(fields.items()))))
    await wait_for(name)
    await ctx.run(task(f"{name}-email"))


@agent.tool(**FLOW)
async def stamped(ctx: Context, name: str, capability: str = "write", nested: bool = False):
    """Puts the clock into its sub-task, fails once, and hides any error of `ctx.run`."""
    inner = task(name, capability, value=time.time())
    with contextlib.suppress(Exception):
        await ctx.run(task("outer", "delegate", task=inner) if nested else inner)
    if ctx.attempt == 1 and not (FOLDER / name).exists():
        raise ToolError("unavailable", "Try again.")


@agent.tool(**FLOW)
async def polls(ctx: Context, name: str):
    """Reads something new in each attempt, before the effect that it has had already."""
    await ctx.run(task(f"{name}-look", "read", value=time.time()))
    await ctx.run(task(name))
    if ctx.attempt == 1:
        raise ToolError("unavailable", "Try again.")


@agent.tool(**FLOW)
async def forked(ctx: Context, name: str):
    """In its second attempt, a new effect is asked for while the earlier one is still on its way."""

    async def earlier():
        await asyncio.sleep(0.3)
        await ctx.run(task(name))

    if ctx.attempt == 1:
        await earlier()
        raise ToolError("unavailable", "Try again.")
    await asyncio.gather(ctx.run(task(f"{name}-new")), earlier())


@agent.tool(**FLOW)
async def forgetful(ctx: Context, name: str):
    if ctx.attempt == 1:
        await ctx.run(task(name))
        raise ToolError("unavailable", "Try again.")


@agent.tool(**FLOW)
async def tolerant(ctx: Context, name: str):
    await ctx.run(task(name, "flaky-write"))


@agent.tool(**FLOW)
async def gathers(ctx: Context, name: str, count: int):
    await asyncio.gather(*(ctx.run(task(name, "read", value=number, gate=name)) for number in range(count)))


async def refund_or_undo(ctx, name):
    await ctx.run(task(name))
    try:
        await wait_for(name)
    except BaseException:
        await ctx.run(task(f"{name}-undo"))
        raise


@agent.tool(**FLOW)
async def undoes(ctx: Context, name: str):
    await refund_or_undo(ctx, name)


@agent.tool(**FLOW, timeout=2, retries=0)
async def undoes_soon(ctx: Context, name: str):
    await refund_or_undo(ctx, name)


@agent.tool(scope="flows:run", text="never")
async def launches(ctx: Context, name: str):
    return {"status": (await ctx.run(task(name, "launch"))).status}
