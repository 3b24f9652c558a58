"""LangGraph, with its checkpoints in PostgreSQL or in SQLite. A task is a thread of a compiled graph.

With `durability="sync"`, each step's writes and a checkpoint are stored before the next step starts. The default is
faster, but starts the next step while the checkpoint is still being written. The SQLite saver uses WAL mode, and leaves
`synchronous` at `FULL`. Nothing limits the steps that run at once, and LangSmith is off.

After the kill, the caller invokes each thread again, with no time-out to wait for.
"""

import asyncio
import contextlib
import itertools
import operator
import sys
from typing import Annotated, TypedDict

import uvloop
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from tests.benchmarks.peers import load
from tests.benchmarks.peers.work import POSTGRES_FACTS, WORKLOADS, Work

POOL = 16


class Chain(TypedDict):
    values: list[str]


class FanOut(TypedDict):
    values: list[str]
    echoed: Annotated[list[str], operator.add]


def graph_of(work: Work) -> StateGraph:
    async def echo(state: Chain) -> dict:
        if work.delay_ms:
            await asyncio.sleep(work.delay_ms / 1000)
        return {"values" if work.width == 1 else "echoed": state["values"]}

    async def spread(state: FanOut) -> list[Send]:
        return [Send("echo", {"values": [value]}) for value in state["values"]]

    if work.width > 1:
        return StateGraph(FanOut).add_node(echo).add_conditional_edges(START, spread, ["echo"]).add_edge("echo", END)
    steps = [(f"s{number}", echo) for number in range(work.length)]
    return StateGraph(Chain).add_sequence(steps).add_edge(START, "s0").add_edge(steps[-1][0], END)


class LangGraph:
    def __init__(self, savers: list, facts: dict) -> None:
        self.facts = facts
        self._graphs = {
            work: itertools.cycle([graph_of(work).compile(checkpointer=saver) for saver in savers])
            for work in WORKLOADS.values()
        }

    async def run(self, work: Work, task_id: str) -> list[str]:
        return await self._invoke(work, task_id, {"values": work.values(task_id)})

    async def resume(self, work: Work, task_id: str) -> list[str]:
        """With no input, a graph goes on from its thread's last checkpoint."""
        state = await next(self._graphs[work]).aget_state({"configurable": {"thread_id": task_id}})
        return await (self._invoke(work, task_id, None) if state.created_at else self.run(work, task_id))

    async def _invoke(self, work: Work, task_id: str, given: dict | None) -> list[str]:
        # By default, the next step does not wait for the checkpoint.
        thread = {"configurable": {"thread_id": task_id}}
        state = await next(self._graphs[work]).ainvoke(given, thread, durability="sync")
        return state["values" if work.width == 1 else "echoed"]


@contextlib.asynccontextmanager
async def on_postgres(url: str):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg_pool import AsyncConnectionPool

    options = {"autocommit": True, "prepare_threshold": 0}
    async with AsyncConnectionPool(url, min_size=POOL, kwargs=options, open=False) as pool:
        # A saver holds a lock for each query, so one alone would use the pool a connection at a time.
        savers = [AsyncPostgresSaver(pool) for _ in range(POOL)]
        await savers[0].setup()
        async with pool.connection() as connection:
            facts = dict(await (await connection.execute(POSTGRES_FACTS)).fetchall())
        yield LangGraph(savers, facts)


@contextlib.asynccontextmanager
async def on_sqlite(path: str):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        await saver.setup()
        pragmas = ("journal_mode", "synchronous")
        yield LangGraph(
            [saver], {name: (await saver.conn.execute_fetchall(f"PRAGMA {name}"))[0][0] for name in pragmas}
        )


async def main(place: str) -> None:
    async with (on_postgres if place.startswith("postgresql:") else on_sqlite)(place) as system:
        await load.serve(system)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
