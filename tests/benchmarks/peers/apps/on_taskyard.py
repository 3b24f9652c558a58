"""Taskyard, through `Client.ask`: `on_taskyard FORM`. NATS_URL and NATS_CREDS name the mesh and the caller.

- As a `plan`, each step is utility-agent's `echo`. A planner sends 64 of one caller's steps at once
  (`TASKYARD_MAX_SENT_STEPS`), and the agent has 128 slots. So no step of `wait` queues, and some of the fan-out's do.
- As a `workflow`, a task is the one in `taskyard_agent`.

`servers.taskyard` describes the mesh. The last release runs this module too, with its own Client.
"""

import sys

import uvloop

from taskyard import Client
from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import Work


class Plan:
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
        results = await completed(self._client, {"parallel": True, "steps": steps}, task_id)
        return [results[step].output["value"] for step in last]


class Workflow:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self, work: Work, task_id: str) -> list[str]:
        given = {"values": work.values(task_id), "length": work.length, "delay_ms": work.delay_ms}
        task = {"steps": [{"id": "w", "capability": "local-steps", "input": given}]}
        return (await completed(self._client, task, task_id))["w"].output


async def completed(client: Client, task: dict, task_id: str) -> dict:
    result = await client.ask(task, task_id=task_id)
    if result.status != "completed":
        raise ValueError(f"Task {task_id} is {result.status}: {result.answer[:500]}")
    return result.results


async def main(form: str) -> None:
    async with Client() as client:
        await load.serve({"plan": Plan, "workflow": Workflow}[form](client))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
