"""Ask with nats-py alone: python examples/nats_client.py "What is 6 * 7?" """

import asyncio
import os
import sys

import nats


async def main(text: str) -> None:
    async with await nats.connect(os.environ.get("NATS_URL", "nats://127.0.0.1:4222")) as connection:
        reply = await connection.request("taskyard.ask.me", text.encode(), timeout=60)
        print(reply.data.decode())


asyncio.run(main(sys.argv[1]))
