"""Workflows that make each kind of call, and tools that say how far they have come."""

import asyncio
import time
from pathlib import Path

from taskyard import Agent, Context, Flow, ToolError

agent = Agent("errands-agent")
harmless = {"scope": "desk:read", "risk": "low", "idempotent": True, "text": "never"}
workflow = agent.workflow(scope="desk:run")


def until_exists(gate: str) -> None:
    while gate and not Path(gate).exists():
        time.sleep(0.02)


@agent.tool(**harmless, secret=["password"])
async def sift(ctx: Context, rows: int, gate: str = "", password: str = "") -> int:
    """Sift rows, and then wait for a file."""
    for row in range(1, rows + 1):
        await ctx.progress(f"row {row} {password}".strip(), row / rows / 2)
    await asyncio.to_thread(until_exists, gate)
    await ctx.progress("almost")
    await ctx.progress("sifted", 1)
    return rows


@agent.tool(**harmless)
def grind(ctx: Context, gate: str) -> None:
    """Grind in a thread until a file exists."""
    ctx.progress("grinding")
    until_exists(gate)


@agent.tool(**harmless)
async def peek(shelf: int) -> int:
    """Look at a shelf. There is no shelf 13."""
    if shelf == 13:
        raise ToolError("no_data", "There is no shelf 13.")
    return shelf


@agent.tool(scope="billing:write", risk="high", text="never")
async def repay(order: str) -> str:
    """Pay an order back."""
    return order


@workflow
async def errand(flow: Flow, gate: str = "") -> dict[str, int]:
    """Weigh, catch a failure, win a race, and ask."""

    def weigh() -> int:
        flow.progress("weighing", 0.25)
        until_exists(gate)
        return 5

    weight = await flow.step("weigh", weigh)
    await flow.now()
    try:
        await flow.call("peek", {"shelf": 13})
    except ToolError:
        await flow.race(flow.sleep(3600), flow.call("peek", {"shelf": 1}))
    await flow.progress("asking", 0.5)
    return {"weight": weight if await flow.ask("Go on?", bool) else 0}


@workflow
async def laps(flow: Flow, left: int) -> None:
    """Win a race, and start afresh."""
    await flow.race(flow.sleep(3600), flow.call("peek", {"shelf": 1}))
    if left:
        flow.continue_as({"left": left - 1})


@workflow
async def survey(flow: Flow) -> list[object]:
    """Ask for a boolean, a text and a number."""
    return [await flow.ask("Sure?", bool), await flow.ask("Name?"), await flow.ask("How many?", int)]


@workflow
async def repayments(flow: Flow) -> list[str]:
    """Pay an order back, in a branch."""
    return await flow.map(lambda order: flow.call("repay", {"order": order}, key=order), ["o-1"])


@workflow
async def stocktake(flow: Flow, shelves: int) -> int:
    """Look at many shelves."""
    return sum(await flow.map(lambda shelf: flow.call("peek", {"shelf": 100 + shelf}), range(shelves), 50))


@workflow
async def fickle(flow: Flow, shelf_file: str) -> None:
    """Look at the shelf that a file names. A replay differs if the file has changed."""
    await flow.call("peek", {"shelf": int(await asyncio.to_thread(Path(shelf_file).read_text))})
    await flow.wait("go")
