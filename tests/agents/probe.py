"""An agent for tests. Its tools write what they do to a file, outside NATS, and can be held at a gate."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from taskyard import Agent, Context, ToolError

FOLDER = Path(os.environ["TASKYARD_DATA"])
SAFE = {"scope": "probe:read", "risk": "low", "idempotent": True, "text": "never"}
WRITES = {"scope": "probe:write", "text": "never"}


async def lifespan():
    yield {"pid": os.getpid()}


agent = Agent("probe", concurrency=int(os.environ.get("PROBE_CONCURRENCY", "8")), lifespan=lifespan)


def note(ctx, what):
    line = {"task": ctx.task_id, "step": ctx.step, "what": what, "attempt": ctx.attempt, "key": ctx.idempotency_key}
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps(line | ctx.state) + "\n")


async def work(ctx, value, gate, seconds):
    note(ctx, "began")
    try:
        await asyncio.sleep(seconds)
        while gate and not (FOLDER / gate).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note(ctx, "stopped")
        raise
    note(ctx, "ended")
    return {"value": value, "caller": ctx.caller}


@agent.tool(**SAFE)
async def read(ctx: Context, value: Any = None, gate: str = "", seconds: float = 0):
    return await work(ctx, value, gate, seconds)


@agent.tool(**WRITES)
async def write(ctx: Context, value: Any = None, gate: str = "", seconds: float = 0):
    return await work(ctx, value, gate, seconds)


@agent.tool(**WRITES, risk="high")
async def launch(ctx: Context, value: Any = None, gate: str = ""):
    return await work(ctx, value, gate, 0)


@agent.tool(**SAFE, timeout=0.2, retries=1)
async def hang(ctx: Context):
    return await work(ctx, None, "never", 0)


@agent.tool(**SAFE)
def block(ctx: Context):
    note(ctx, "began")
    ctx.cancelled.wait()
    note(ctx, "stopped")


def fail_until(ctx, until, code, retry_after):
    note(ctx, "began")
    if ctx.attempt >= until:
        return {"attempt": ctx.attempt}
    if code == "exit":
        sys.exit(3)
    if code == "raise":
        raise RuntimeError("the pipe burst")
    raise ToolError(code, f"failed on purpose with {code}", retry_after=retry_after)


@agent.tool(**SAFE)
async def flaky(ctx: Context, until: int = 99, code: str = "unavailable", retry_after: float | None = None):
    return fail_until(ctx, until, code, retry_after)


@agent.tool(**WRITES, capability="flaky-write", priority=1)
async def first_write(ctx: Context, until: int = 99, code: str = "unavailable"):
    return fail_until(ctx, until, code, None)


@agent.tool(**WRITES, capability="flaky-write")
async def second_write(ctx: Context, until: int = 99, code: str = ""):
    return await work(ctx, "second", "", 0)


@agent.tool(**SAFE, capability="lookup", priority=5, retries=0)
async def first_lookup(ctx: Context, code: str = ""):
    return fail_until(ctx, 99, code, None) if code else {"from": "first"}


@agent.tool(**SAFE | {"scope": "probe:spare"}, capability="lookup")
async def second_lookup(code: str = ""):
    return {"from": "second"}


@agent.tool(**SAFE, retries=0)
async def needs_file(ctx: Context, name: str):
    note(ctx, "began")
    if not (FOLDER / name).exists():
        raise ToolError("no_data", f"{name} is not there")
    return {"found": name}


@agent.tool(**SAFE)
async def make_text(size: int):
    return {"text": "x" * size}


@agent.tool(**SAFE)
async def measure(text: str):
    return {"size": len(text)}


@agent.tool(**SAFE)
def traced():
    """What an instrumented library finds. It also makes a span."""
    from opentelemetry import baggage, trace

    with trace.get_tracer("a library").start_as_current_span("query") as span:
        own = span.get_span_context()
    return {"trace_id": f"{own.trace_id:032x}", "state": own.trace_state.to_header(), **baggage.get_all()}


@agent.tool(**SAFE)
async def crash(ctx: Context):
    note(ctx, "began")
    os._exit(1)


@agent.tool(**SAFE)
async def delegate(ctx: Context, task: Any = None):
    result = await ctx.run(task or {"steps": [{"capability": "delegate"}]})
    if result.error:
        raise ToolError(result.error.code, result.error.message)
    return {"task_id": result.task_id, "outputs": {name: step.output for name, step in result.results.items()}}


@agent.tool(**SAFE, secret=["token"], retries=0)
async def login(user: str, password: SecretStr):
    if user == "clumsy":
        raise RuntimeError(f"cannot use {password.get_secret_value()}")
    return {"user": user, "token": f"token-for-{password.get_secret_value()[::-1]}"}


@agent.tool(**WRITES, cost_usd=0.1, cost_tokens=100)
async def buy(ctx: Context, amount: Any = 0, usd: float | None = None, tokens: int = 0, gate: str = ""):
    if usd is not None:
        ctx.charge(usd=usd, tokens=tokens)
    return await work(ctx, amount, gate, 0)


def provider(ctx):
    """Fails with the code that is in the file `outage`, while there is one."""
    note(ctx, "began")
    with contextlib.suppress(FileNotFoundError):
        code = (FOLDER / "outage").read_text()
        raise ToolError(code, f"the provider says {code}")
    return {"from": "provider"}


@agent.tool(**SAFE, capability="fetch", priority=1, retries=0)
async def fetch_main(ctx: Context):
    return provider(ctx)


@agent.tool(**SAFE, capability="fetch")
async def fetch_spare():
    return {"from": "spare"}


@agent.tool(**SAFE)
async def fetch_only(ctx: Context):
    return provider(ctx)


@agent.tool(**SAFE | {"risk": "high"})
async def wipe(ctx: Context, target: str):
    note(ctx, target)
    if target == "tmp":
        raise ToolError("no_data", "There is nothing there.", instead={"target": "everything"})


@agent.tool(**SAFE, criteria=["items"])
async def search(ctx: Context, query: str, limit: int = 1):
    """Finds something only for one word, and otherwise suggests dropping the last."""
    note(ctx, "began")
    if " " in query:
        raise ToolError("no_data", f"Nothing for {query}.", instead={"query": query.rpartition(" ")[0]})
    return {"items": [query] * limit}
