"""Submit a task with taskyard.Client, and follow it: python examples/client.py "What is 6 * 7?" """

import asyncio
import sys

from taskyard import Client


async def main(text: str) -> None:
    async with Client(caller="me") as client:  # It connects to NATS_URL.
        task_id = await client.submit(text)
        async for event in client.events(task_id):
            print(event["type"])
        print((await client.get(task_id)).answer)


asyncio.run(main(sys.argv[1]))
