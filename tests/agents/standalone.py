"""An agent that serves itself, on the light install. With `run` it serves until stopped, and with `ask` asks once."""

import asyncio
import sys

from taskyard import Agent, Client
from taskyard.providers import Provider
from taskyard.testing import call_tool

agent = Agent("standalone")
TASK = {"steps": [{"id": "it", "capability": "motto"}]}


@agent.tool(scope="motto:read", risk="low", idempotent=True)
async def motto() -> str:
    """Fetch the motto."""
    with Provider("Mottoes", "MOTTOES", "http://127.0.0.1:9") as provider:
        return (await provider.get("/motto")).body.decode()


async def ask() -> None:
    print(await call_tool(agent, "motto"))
    async with agent.serving(), Client() as client:
        print((await client.ask(TASK)).results["it"].output)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        agent.run()
    else:
        asyncio.run(ask())
