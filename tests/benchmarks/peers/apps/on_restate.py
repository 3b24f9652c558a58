"""Restate's caller. `restate_services` has the handlers, and `servers.restate` the server's settings.

A task is one request to the ingress, with the task's id as its idempotency key, so it is safe to send again as a
Taskyard task is. The requests go through aiohttp on kept connections. The SDK's own client is built on httpx, which
would spend more of the shared cores than the handlers do.
"""

import sys

import aiohttp
import uvloop

from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import Work


class Restate:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url

    async def run(self, work: Work, task_id: str) -> list[str]:
        task = {"values": work.values(task_id), "length": work.length, "delay_ms": work.delay_ms}
        async with self._session.post(self._url, json=task, headers={"Idempotency-Key": task_id}) as response:
            response.raise_for_status()
            return await response.json()


async def main(url: str) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await load.serve(Restate(session, url))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
