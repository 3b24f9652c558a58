"""The tools that `flows` loops over. Each gives back its value."""

import uuid

from taskyard import Agent

agent = Agent("bench-flows", concurrency=64)


@agent.tool(name="bench-priced", scope="bench:run", risk="low", idempotent=True, cost_usd=0.0001, text="never")
async def priced(value: int) -> dict[str, int]:
    """Cost a hundredth of a cent."""
    return {"value": value}


@agent.tool(name="bench-risky", scope="bench:run", risk="high", idempotent=True, text="never")
async def risky(value: int) -> dict[str, int]:
    """Wait for an operator."""
    return {"value": value}


@agent.tool(name="bench-secret", scope="bench:run", risk="low", idempotent=True, secret=["token"], text="never")
async def secret(value: int) -> dict[str, int | str]:
    """Add a new secret."""
    return {"value": value, "token": uuid.uuid4().hex}
