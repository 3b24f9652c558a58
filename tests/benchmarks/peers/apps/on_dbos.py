"""DBOS. Workflows are called directly, which spares them the queue's writes and its polling.

It commits a workflow's start, each step's result, and its end. Nothing limits the steps that run at once, and there is
no Conductor key. After the kill, `DBOS.launch` recovers the pending workflows with no time-out to wait for.
"""

import asyncio
import sys

import psycopg
import uvloop
from dbos import DBOS, SetWorkflowID

from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import POSTGRES_FACTS, Work

POOL = 64


@DBOS.step()
async def echo(value: str, delay_ms: int) -> str:
    if delay_ms:
        await asyncio.sleep(delay_ms / 1000)
    return value


@DBOS.workflow()
async def task(values: list[str], length: int, delay_ms: int) -> list[str]:
    for _ in range(length):
        values = list(await asyncio.gather(*(echo(value, delay_ms) for value in values)))
    return values


class Dbos:
    def __init__(self, url: str) -> None:
        with psycopg.connect(url) as connection:
            self.facts = dict(connection.execute(POSTGRES_FACTS).fetchall())

    async def run(self, work: Work, task_id: str) -> list[str]:
        with SetWorkflowID(task_id):
            return await task(work.values(task_id), work.length, work.delay_ms)

    async def resume(self, work: Work, task_id: str) -> list[str]:
        """`launch` has recovered each workflow that had begun."""
        if await DBOS.get_workflow_status_async(task_id) is None:
            return await self.run(work, task_id)
        handle = await DBOS.retrieve_workflow_async(task_id)
        return await handle.get_result(polling_interval_sec=0.1)


if __name__ == "__main__":
    url = sys.argv[1]
    DBOS(config={"name": "bench", "system_database_url": url, "sys_db_pool_size": POOL, "log_level": "WARNING"})
    DBOS.launch()
    uvloop.run(load.serve(Dbos(url)))
