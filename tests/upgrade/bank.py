"""The agent that runs on both sides of an upgrade, so it uses only the SDK of the oldest release.

Its folder, `BANK`, holds a ledger of what it did. Once that folder has the file `upgraded`, what stalled goes on and
what failed works.
"""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from taskyard import Agent, Context, ToolError

FOLDER = Path(os.environ["BANK"])
SAFE = {"scope": "bank:read", "risk": "low", "idempotent": True, "text": "never", "retries": 0}

agent = Agent("bank", concurrency=16)


def note(what, mark, ctx):
    with (FOLDER / "ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps({"what": what, "mark": mark, "key": ctx.idempotency_key}) + "\n")


async def meet(trouble):
    while trouble and not (FOLDER / "upgraded").exists():
        if trouble == "fail":
            raise ToolError("unavailable", "The line is down.")
        await asyncio.sleep(0.1)


@agent.tool(scope="bank:write", text="never")
async def pay(ctx: Context, mark: str, after: Any = None, trouble: str = ""):
    note("effect", mark, ctx)
    await meet(trouble)
    return {"paid": mark, "after": after}


@agent.tool(scope="bank:write", text="never", risk="high")
async def wire(ctx: Context, mark: str, after: Any = None):
    note("effect", mark, ctx)
    return {"paid": mark, "after": after}


@agent.tool(**SAFE)
async def check(ctx: Context, mark: str, trouble: str):
    note("began", mark, ctx)
    await meet(trouble)
    return {"checked": mark}


@agent.tool(**SAFE)
async def settle(ctx: Context, mark: str, capabilities: list[str], trouble: str = ""):
    """Runs a sub-task for each capability. The keys are not in sorted order, as in most programs."""
    paid = []
    for capability in capabilities:
        given = {"mark": f"{mark}/{capability}", "after": len(paid)}
        result = await ctx.run({"steps": [{"id": "only", "input": given, "capability": capability}]})
        if result.status != "completed":
            raise ToolError("tool_failed", f"{capability} ended {result.status}: {result.error}")
        paid.append(result.results["only"].output["paid"])
    await meet(trouble)
    return {"paid": paid}


@agent.tool(**SAFE, secret=["password", "token"])
async def log_in(password: str):
    return {"token": password[::-1]}


@agent.tool(**SAFE, secret=["token"])
async def show_token(token: str):
    return {"length": len(token), "masked": "[secret]" in token}


@agent.tool(**SAFE)
async def statement(lines: int):
    return {"text": "".join(f"line {n}\n" for n in range(lines))}


@agent.tool(**SAFE)
async def last_line(text: str):
    return {"line": text.splitlines()[-1], "length": len(text)}


@agent.tool(
    scope="bank:read",
    risk="low",
    idempotent=True,
    examples=["What is the balance of my savings account?", "Show the balance of the checking account"],
    vocabulary={"account": {"savings": ["savings"], "checking": ["checking"]}},
)
async def balance(account: str):
    """The balance of a bank account."""
    return {"account": account}
