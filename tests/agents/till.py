"""Tools that cost money or move it. Each notes its calls in a file, outside NATS."""

import json
import os
from pathlib import Path
from typing import Any

from taskyard import Agent, Context, ToolError

CALLS = Path(os.environ["TASKYARD_DATA"]) / "till.jsonl"
READS = {"scope": "till:read", "risk": "low", "idempotent": True, "text": "model", "retries": 0}

agent = Agent("till")


def note(ctx, what):
    with CALLS.open("a") as calls:
        calls.write(json.dumps([ctx.caller, what]) + "\n")


@agent.tool(**READS)
async def metered(ctx: Context, usd: float = 1):
    """Declares no cost, and charges one."""
    note(ctx, "metered")
    ctx.charge(usd=usd)


@agent.tool(**READS)
async def run_each(ctx: Context, tasks: list[Any]):
    return [(await ctx.run(task)).status for task in tasks]


@agent.tool(**READS)
async def find_account():
    return {"account": "A-1"}


@agent.tool(scope="till:write", text="model")
async def pay(ctx: Context, to: str, amount: float, memo: str = "", then: str = ""):
    note(ctx, "pay")
    if then == "raise":
        raise TimeoutError
    if then:
        raise ToolError(then, "The bank's reply was lost.")
    return {"paid": amount}


@agent.tool(**READS)
async def quote(ctx: Context, down: bool = False):
    note(ctx, "quote")
    if down:
        raise ToolError("unavailable", "The provider is down.", retry_after=200)
    return {"price": 1}
