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

from taskyard import Agent, Context, Flow, TaskyardError, ToolError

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
async def chime(ctx: Context, seconds: float):
    note({"what": "chimed", "task": ctx.task_id})
    await asyncio.sleep(seconds)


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


@agent.tool(**WRITES, rate="4/s")
async def metered(mark: str):
    note({"what": "metered", "mark": mark, "at": time.time()})


@agent.tool(**WRITES, exclusive="account")
async def tally(mark: str, account: int):
    note({"what": "tallying", "mark": mark, "account": account, "at": time.time()})
    await asyncio.sleep(0.3)
    note({"what": "tallied", "mark": mark, "at": time.time()})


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


class Errands:
    """The calls that the workflows make. Each writes to the ledger under the errand's mark."""

    def __init__(self, flow, job):
        self._flow, self._mark, self._pauses, self._stamps = flow, job["mark"], job["pauses"], job["stamps"]

    def note(self, what, **more):
        note({"what": what, "order": self._mark, "task": self._flow.task_id} | more)

    async def book(self, name):
        given = {"order": self._mark, "name": name, "seconds": self._pauses.get(name, 0)}
        undo = ("unbook", given | {"receipt": "${output.receipt}"})
        return {name: (await self._flow.call("book", given, key=name, undo=undo))["receipt"]}

    async def stamp(self, name):
        def stamp():
            self.note("stamped", name=name, receipt=(receipt := uuid.uuid4().hex))
            time.sleep(self._pauses[name])
            return {name: receipt}

        return await self._flow.step(name, stamp, key=name) if name in self._stamps else {}

    async def square_and_book(self, number):
        async def square(number):
            self.note("squared", name=number, key=self._flow.idempotency_key)
            await asyncio.sleep(self._pauses["square"])
            return number**2

        return await self._flow.step("square", square, number, idempotent=True), await self.book(f"each-{number}")

    async def echo(self, value, key):
        return (await self._flow.call("look", {"seconds": 0, "after": value}, key=key))["receipt"]


@agent.workflow(scope="till:write", text="never")
async def errand(flow: Flow, job: dict, continues: bool = False, receipts: dict | None = None):
    """Makes every kind of call. Later inputs hold what earlier calls gave, so a replay that gets another would park."""
    calls = Errands(flow, job)
    calls.note("loaded")
    try:
        receipts = receipts or await calls.stamp("first") | await calls.book("a")
        if continues:
            flow.continue_as({"job": job, "receipts": receipts})
        token = str(await flow.uuid())
        winner = await flow.race(flow.wait("race"), flow.sleep(0.5))
        items, beside = await flow.gather(flow.map(calls.square_and_book, range(3), 2), calls.stamp("beside"))
        echoes = await asyncio.gather(calls.echo(winner, "winner"), calls.echo(token, "token"))
        await flow.sleep(job["pauses"]["nap"])
        shipped, inner = await flow.call("ship", {"job": job})
        notes = [await flow.wait("note") for _ in range(2)]
        for more in (*(booked for _, booked in items), beside, inner, await calls.stamp("last"), await calls.book("z")):
            receipts = receipts | more
        if job["fails"]:
            await flow.call("stumble", {"mark": f"{job['mark']}/s"})
    except asyncio.CancelledError:
        calls.note("cancelled")
        raise
    except BaseException as error:
        if not (isinstance(error, Exception) or continues):  # It is being let go, so this call must go nowhere.
            await calls.book("unloaded")
        raise
    return {
        "receipts": receipts,
        "winner": winner,
        "squares": [square for square, _ in items],
        "echoes": [echoes[0], echoes[1] == token],
        "shipped": shipped,
        "notes": notes,
    }


@agent.workflow(scope="till:write", text="never")
async def ship(flow: Flow, job: dict):
    booked = await Errands(flow, job).book("inner")
    return [await flow.wait("shipped"), booked]
