"""Temporal. The worker shares a process with the client, since a workflow can only start eagerly that way.

Workflows and activities both start eagerly, with no sandbox. Local activities would be faster, but they are recorded
only when their workflow task ends, so a chain of quick ones would run to its end with nothing stored.

After the kill, a new worker polls and the client waits on the same workflow ids. A task then waits out the workflow
task's time-out, which is 10 s by default, or the activity's and 1 s more before its retry.
"""

import asyncio
import sys
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import Work

QUEUE = "bench"
# It has no default, and is how long a dead worker's activity is waited for. This is Taskyard's lease.
TIMEOUT = timedelta(seconds=10)


@activity.defn
async def echo(value: str, delay_ms: int) -> str:
    if delay_ms:
        await asyncio.sleep(delay_ms / 1000)
    return value


@workflow.defn
class Task:
    @workflow.run
    async def run(self, values: list[str], length: int, delay_ms: int) -> list[str]:
        for _ in range(length):
            steps = (
                workflow.execute_activity(echo, args=[value, delay_ms], start_to_close_timeout=TIMEOUT)
                for value in values
            )
            values = list(await asyncio.gather(*steps))
        return values


class Temporal:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self, work: Work, task_id: str) -> list[str]:
        return await self._client.execute_workflow(
            Task.run,
            args=[work.values(task_id), work.length, work.delay_ms],
            id=task_id,
            task_queue=QUEUE,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            request_eager_start=True,
        )

    async def resume(self, work: Work, task_id: str) -> list[str]:
        try:
            return await self.run(work, task_id)
        except WorkflowAlreadyStartedError:
            return await self._client.get_workflow_handle(task_id).result()


async def main(address: str) -> None:
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Task],
        activities=[echo],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=256,
        max_concurrent_activities=256,
        max_concurrent_workflow_task_polls=16,
        max_concurrent_activity_task_polls=16,
        max_eager_activity_reservations_per_workflow_task=50,
    ):
        await load.serve(Temporal(client))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
