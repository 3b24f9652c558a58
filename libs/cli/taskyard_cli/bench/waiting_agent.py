"""The agent that `scaling` serves. Its tool is not idempotent, so a step that is cut off fails its task."""

import asyncio

from taskyard import Agent

SLOTS = 4
SECONDS = 0.5

agent = Agent("bench-waiting", concurrency=SLOTS)


@agent.tool(name="bench-wait", scope="bench:wait", risk="low", text="never")
async def wait(value: str) -> dict[str, str]:
    """Wait, and give the value back."""
    await asyncio.sleep(SECONDS)
    return {"value": value}
