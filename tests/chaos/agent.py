"""The agent of a chaos run. `pay` has a real side effect: a line in a ledger that NATS knows nothing of."""

import asyncio
import json
import os
import uuid
from pathlib import Path
from typing import Any

import msgspec

from taskyard import Agent, Context, ToolError

LEDGER = Path(os.environ["TASKYARD_DATA"]) / "ledger.jsonl"
SAFE = {"scope": "till:read", "risk": "low", "idempotent": True, "text": "never", "timeout": 600}

agent = Agent("till", concurrency=int(os.environ["TILL_CONCURRENCY"]))


def note(line):
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps(line) + "\n")


@agent.tool(scope="till:write", text="never", timeout=600)
async def pay(ctx: Context, mark: str, seconds: float, after: Any = None):
    receipt = uuid.uuid4().hex
    line = {"mark": mark, "receipt": receipt, "pid": os.getpid()}
    note(line | {"what": "effect", "task": ctx.task_id, "step": ctx.step, "attempt": ctx.attempt})
    await asyncio.sleep(seconds)
    note(line | {"what": "returned"})
    return {"mark": mark, "receipt": receipt}


@agent.tool(**SAFE)
async def look(seconds: float, after: Any = None):
    await asyncio.sleep(seconds)
    return {"receipt": after}


@agent.tool(**SAFE)
async def grow(size: int):
    return {"text": "x" * size}


@agent.tool(**SAFE)
async def weigh(text: str, size: int):
    if text != "x" * size:
        raise ToolError("invalid_input", f"{len(text)} characters came in place of {size}.")
    return {"size": size}


@agent.tool(**SAFE)
async def delegate(ctx: Context, task: Any):
    return msgspec.to_builtins(await ctx.run(task))
