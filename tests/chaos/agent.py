"""The agent of a chaos run. `pay` has a real side effect: a line in a ledger that NATS knows nothing of."""

import asyncio
import contextlib
import hashlib
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

import msgspec

from taskyard import Agent, Context, TaskyardError, ToolError

FOLDER = Path(os.environ["TILL_FOLDER"])
VERSION = int(os.environ.get("TILL_VERSION", "0"))
WRITES = {"scope": "till:write", "text": "never", "timeout": 600}
SAFE = {"scope": "till:read", "risk": "low", "idempotent": True, "text": "never", "timeout": 600}

agent = Agent("till", concurrency=int(os.environ["TILL_CONCURRENCY"]))


def note(line):
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps(line | {"pid": os.getpid()}) + "\n")


def is_first_time(mark):
    (FOLDER / "seen").mkdir(exist_ok=True)
    try:
        (FOLDER / "seen" / hashlib.sha256(mark.encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@agent.tool(**WRITES)
async def pay(ctx: Context, mark: str, seconds: float, after: Any = None):
    return await _pay(ctx, mark, seconds, raises=False)


async def _pay(ctx, mark, seconds, *, raises):
    line = {"mark": mark, "receipt": uuid.uuid4().hex}
    place = {"task": ctx.task_id, "step": ctx.step, "attempt": ctx.attempt, "key": ctx.idempotency_key}
    note(line | place | {"what": "effect", "raises": raises})
    await asyncio.sleep(seconds)
    note(line | {"what": "returned"})
    return line


@agent.tool(**WRITES)
async def pay_and_raise(ctx: Context, mark: str, seconds: float, how: str, after: Any = None):
    """Pays, and the first time then fails in a way that looks as if it had not."""
    raises = is_first_time(mark)
    paid = await _pay(ctx, mark, seconds, raises=raises)
    if not raises:
        return paid
    if how == "bytes":
        return b"\xff"
    raise TimeoutError if how == "timeout" else ToolError(how, "The bank hung up.")


@agent.tool(**WRITES)
async def book(ctx: Context, order: str, name: str, seconds: float):
    return await _enter(ctx, "booked", order, name, seconds, uuid.uuid4().hex)


@agent.tool(**WRITES)
async def unbook(ctx: Context, order: str, name: str, seconds: float, receipt: str):
    return await _enter(ctx, "unbooked", order, name, seconds, receipt)


async def _enter(ctx, what, order, name, seconds, receipt):
    place = {"task": ctx.task_id, "key": ctx.idempotency_key, "at": time.time()}
    note({"what": what, "order": order, "name": name, "receipt": receipt} | place)
    await asyncio.sleep(seconds)
    return {"receipt": receipt}


@agent.tool(**SAFE, retries=0)
async def stumble(mark: str):
    """Fails the first time, with no effect, so a retry needs no force."""
    if is_first_time(mark):
        raise ToolError("no_data", "Meant to fail.")


@agent.tool(**SAFE, retries=0)
async def flow(ctx: Context, mark: str, steps: list[dict], seconds: float, stumbles: bool):
    """Runs each step as a sub-task, and pauses after it. Every other version writes its keys in the opposite order."""
    results = {}
    try:
        for step in steps:
            result = await ctx.run({"steps": [_as_this_version_writes(step)]})
            if result.error:
                meant = result.error.code == "outcome_unknown" or step["capability"] == "pay-and-raise"
                raise ToolError("no_data", "Meant to fail." if meant else f"{step['id']} failed: {result.error}")
            results |= result.results
            note({"what": "paused", "mark": mark})
            await asyncio.sleep(seconds)
            note({"what": "resumed", "mark": mark})
    except asyncio.CancelledError:
        # No task with a flow is cancelled, so this is a hand-over, and another replica will finish the flow.
        # If this payment is let through, the checker finds an effect that no Result tells of.
        with contextlib.suppress(TaskyardError):
            await ctx.run({"steps": [{"capability": "pay", "input": {"mark": f"undo of {mark}", "seconds": 0}}]})
        raise
    if stumbles:
        await stumble(mark)
    return {"plan": [], "results": msgspec.to_builtins(results)}


def _as_this_version_writes(value):
    if not isinstance(value, dict) or VERSION % 2 == 0:
        return value
    return {name: _as_this_version_writes(value[name]) for name in reversed(value)}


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
