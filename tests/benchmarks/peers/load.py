"""The load generator, which runs beside each system's client. It needs the standard library alone.

A system is an object with `async run(work, task_id)`, which gives the task's values. One that drives tasks in this
process also has `resume`, with the same arguments, and may have `facts`: its settings, as it reads them back.
"""

import asyncio
import json
import math
import os
import signal
import sys
import uuid
from time import monotonic

from tests.benchmarks.peers.work import WORKLOADS, Work


def tasks_a_second(spans: list[tuple[float, float]], start: float, end: float) -> float:
    """A task counts for the share of its time that lies in the window, so tasks that end in bunches do no harm."""
    shares = (max(0, min(ended, end) - max(began, start)) / (ended - began) for began, ended in spans)
    return sum(shares) / (end - start)


class Load:
    def __init__(self, system) -> None:
        self._system = system
        self._lanes: asyncio.Future | None = None

    async def warm_up(self) -> dict:
        """Pools fill, and what is imported late is imported."""
        await asyncio.gather(*(self._task(WORKLOADS["one"]) for _ in range(WORKLOADS["one"].in_flight)))
        return getattr(self._system, "facts", {})

    async def one_at_a_time(self, workload: str, seconds: float) -> list[float]:
        spans = [await self._task(WORKLOADS[workload])]
        while len(spans) < 2 or monotonic() < spans[0][1] + seconds:
            spans.append(await self._task(WORKLOADS[workload]))
        return [ended - began for began, ended in spans[1:]]

    async def closed_loop(self, workload: str, seconds: float) -> dict:
        """The window opens after one round, and the load stays on until every task that touches it has ended."""
        work, spans = WORKLOADS[workload], []
        start, behind = math.inf, work.in_flight

        async def lane() -> None:
            nonlocal start, behind
            past = False
            while behind:
                spans.append(span := await self._task(work))
                if len(spans) == work.in_flight:
                    start = monotonic()
                if not past and span[1] >= start + seconds:
                    past, behind = True, behind - 1

        await asyncio.gather(*(lane() for _ in range(work.in_flight)))
        return {"tasks": len(spans), "tasks_a_second": tasks_a_second(spans, start, start + seconds)}

    async def run_all(self, workload: str, tasks: int, in_flight: int) -> None:
        numbers = iter(range(tasks))

        async def lane() -> None:
            for _ in numbers:
                await self._task(WORKLOADS[workload])

        await asyncio.gather(*(lane() for _ in range(in_flight)))

    async def open_loop(self, workload: str, seconds: float) -> list[float]:
        """Each task is timed from when it was due, so a generator that is held up hides nothing."""
        work, start, tasks = WORKLOADS[workload], monotonic(), []
        for number in range(math.ceil(seconds * work.rate)):
            due = start + number / work.rate
            await asyncio.sleep(due - monotonic())
            # A timer may also fire a little early.
            tasks.append((min(due, monotonic()), asyncio.create_task(self._task(work))))
        return [(await task)[1] - due for due, task in tasks]

    async def fill(self) -> list[str]:
        """Run `wait` for a round, and give the tasks that are then in flight. No more are started."""
        work, done, full, running = WORKLOADS["wait"], 0, asyncio.Event(), set()

        async def lane(number: int) -> None:
            nonlocal done
            # Spread out, so that the kill finds tasks at every step.
            await asyncio.sleep(number / work.in_flight * work.length * work.delay_ms / 1000)
            while not full.is_set():
                running.add(task_id := uuid.uuid4().hex)
                await self._task(work, task_id)
                running.remove(task_id)
                if (done := done + 1) == work.in_flight:
                    full.set()

        self._lanes = asyncio.gather(*(lane(number) for number in range(work.in_flight)))
        self._lanes.add_done_callback(lambda _: full.set())
        await full.wait()
        if self._lanes.done():
            self._lanes.result()  # A task has failed.
        return list(running)

    async def recover(self, task_ids: list[str]) -> float:
        """When the last of them had its result. The monotonic clock is the same in every process."""
        if self._lanes:
            await self._lanes
        else:
            await asyncio.gather(*(self._task(WORKLOADS["wait"], task_id, "resume") for task_id in task_ids))
        return monotonic()

    async def _task(self, work: Work, task_id: str = "", verb: str = "run") -> tuple[float, float]:
        task_id, began = task_id or uuid.uuid4().hex, monotonic()
        result = await getattr(self._system, verb)(work, task_id)
        ended = monotonic()
        if result != work.values(task_id):
            raise ValueError(f"Task {task_id} gave a wrong result: {str(result)[:500]}")
        return began, ended


async def serve(system) -> None:
    """Take the harness's orders, a line of JSON each, from the port that is the last argument."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[-1]))
    load = Load(system)
    while line := await reader.readline():
        verb, *arguments = json.loads(line)
        if verb == "kill":
            # Both happen here, with nothing between, so that the list is exact even if the victim is this process.
            task_ids = await load.fill()
            writer.write(json.dumps([task_ids, monotonic()]).encode() + b"\n")
            os.kill(arguments[0], signal.SIGKILL)
        else:
            writer.write(json.dumps(await getattr(load, verb)(*arguments)).encode() + b"\n")
