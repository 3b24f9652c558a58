"""Tools that a test can hold back and approve."""

import asyncio
from pathlib import Path

from taskyard import Agent, Context, ToolError

agent = Agent("desk-agent")
harmless = {"scope": "desk:read", "risk": "low", "idempotent": True, "text": "never"}


@agent.tool(**harmless)
async def hold(until: str) -> dict[str, bool]:
    """Wait for a file."""
    while not await asyncio.to_thread(Path(until).exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return {"released": True}


@agent.tool(**harmless, view={"text": ["{text}"], "link": {"title": "{text}", "url": "{url}"}})
async def repeat(text: str, url: str = "") -> dict[str, str]:
    """Say <img src=x onerror=alert(1)> again."""
    return {"text": text, "url": url}


@agent.tool(scope="billing:write", risk="high", text="never")
async def refund(order: int, amount: float, note: str = "") -> dict[str, float]:
    """Give a customer's money back."""
    return {"refunded": amount}


@agent.tool(**harmless)
async def settle(ctx: Context, order: int) -> dict[str, str]:
    """Refund an order through a task of its own."""
    result = await ctx.run({"steps": [{"id": "pay", "capability": "refund", "input": {"order": order, "amount": 5}}]})
    return {"status": result.status}


@agent.tool(scope="desk:write", risk="medium", text="never")
async def book(seat: int) -> dict[str, int]:
    """Book a seat. There is no seat 13."""
    if seat == 13:
        raise ToolError("no_data", "There is no seat 13.")
    return {"seat": seat}


@agent.tool(**harmless)
async def look(seat: int) -> dict[str, int]:
    """Look at a seat."""
    return await book(seat)


@agent.tool(**harmless, exclusive="form")
async def stamp(form: int, until: str) -> dict[str, bool]:
    """Stamp a form, one call at a time, once a file exists."""
    return await hold(until)


@agent.tool(**harmless, secret=["password"])
async def unlock(door: str, password: str) -> dict[str, object]:
    """Try a password on a door."""
    return {"door": door, "opened": password == "open sesame"}
