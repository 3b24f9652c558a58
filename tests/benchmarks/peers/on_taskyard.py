"""Taskyard, through its public Client. NATS_URL and NATS_CREDS name the mesh and the caller."""

import uvloop

from taskyard import Client
from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import Work


class Taskyard:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self, work: Work, task_id: str) -> list[str]:
        steps, last = [], []
        wait = {"delay_ms": work.delay_ms} if work.delay_ms else {}
        for value in work.values(task_id):
            for _ in range(work.length):
                step = f"s{len(steps)}"
                steps.append({"id": step, "capability": "echo", "input": {"value": value, **wait}})
                value = f"${{{step}.value}}"
            last.append(step)
        result = await self._client.ask({"parallel": True, "steps": steps}, task_id=task_id)
        if result.status != "completed":
            raise ValueError(f"Task {task_id} is {result.status}: {result.answer[:500]}")
        return [result.results[step].output["value"] for step in last]


async def main() -> None:
    async with Client() as client:
        await load.serve(Taskyard(client))


if __name__ == "__main__":
    uvloop.run(main())
