"""The workflow of `taskyard-steps`, whose steps are local. `taskyard serve` runs it in a process of its own.

The steps are idempotent, so one that a crash cuts off runs again, as a peer's does. The agent has as many slots as
utility-agent.
"""

import asyncio

from taskyard import Agent, Flow

agent = Agent("bench-steps", concurrency=128)


async def echo(value: str, delay_ms: int) -> str:
    if delay_ms:
        await asyncio.sleep(delay_ms / 1000)
    return value


@agent.workflow(scope="bench:run", text="never")
async def local_steps(flow: Flow, values: list[str], length: int, delay_ms: int) -> list[str]:
    """Pass each value through `length` local steps that give it back."""

    async def chain(value: str) -> str:
        for _ in range(length):
            value = await flow.step("echo", echo, value, delay_ms, idempotent=True)
        return value

    return [await chain(values[0])] if len(values) == 1 else await flow.map(chain, values, max_parallel=len(values))
