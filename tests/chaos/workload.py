"""The tasks of a chaos run, and the callers who send them."""

import asyncio
import random
import time
from typing import NamedTuple

import msgspec

from taskyard import Client, TaskyardError
from taskyard.bus.connection import persist
from tests.probing import plan, step

IN_FLIGHT = 200
_REPEAT_EVERY = 10


class Job(NamedTuple):
    task_id: str
    task: dict
    by_ask: bool
    repeated: bool
    """Sent again once it has ended, as by a caller who lost the reply."""


def draw_jobs(seed, count):
    rng = random.Random(f"tasks {seed}")
    shapes = rng.choices([_single, _chain, _fan, _nested, _delegated, _large], [30, 40, 20, 5, 3, 2], k=count)
    return [
        Job(f"t{n}", shape(rng, f"t{n}"), rng.random() < 0.5, n % _REPEAT_EVERY == 0) for n, shape in enumerate(shapes)
    ]


def _pay(rng, mark, name, **more):
    return step(name, "pay", mark=f"{mark}/{name}", seconds=rng.choice([0, 0, 0.02, 0.05, 0.4]), **more)


def _single(rng, mark):
    return plan(_pay(rng, mark, "a"))


def _chain(rng, mark):
    look = step("b", "look", seconds=rng.choice([0, 0.05]), after="${a.receipt}")
    return plan(_pay(rng, mark, "a"), look, _pay(rng, mark, "c", after="${b.receipt}"))


def _fan(rng, mark):
    names = [f"p{n}" for n in range(rng.randint(2, 4))]
    return plan(*(_pay(rng, mark, name) for name in names), step("join", "look", names, seconds=0), parallel=True)


def _nested(rng, mark):
    return plan({"id": "sub", "task": _chain(rng, f"{mark}/sub")}, _pay(rng, mark, "z", needs=["sub"]))


def _delegated(rng, mark):
    return plan(step("sub", "delegate", task=_single(rng, f"{mark}/sub")), _pay(rng, mark, "z"))


def _large(rng, mark):
    size = rng.choice([70_000, 200_000, 1_200_000])
    return plan(step("g", "grow", size=size), step("w", "weigh", text="${g.text}", size=size), _pay(rng, mark, "z"))


class Load:
    """Sends jobs as they are released, so that the faults are spread over all of them."""

    def __init__(self, clients: list[Client], jobs: list[Job]):
        self.answers = {job.task_id: [] for job in jobs}
        """Every Result that a caller was given for each task."""
        self.in_flight = 0
        self.ended = 0
        self._clients = clients
        self._jobs = jobs
        self._places = asyncio.Semaphore(IN_FLIGHT)
        self._sending = []
        self._news_at = time.monotonic()

    def release(self, up_to):
        for n in range(len(self._sending), up_to):
            self._sending.append(asyncio.create_task(self._send(self._clients[n % len(self._clients)], self._jobs[n])))

    @property
    def held_back(self):
        return len(self._sending) - self.ended - self.in_flight

    def stalled(self, seconds):
        return time.monotonic() - self._news_at > seconds

    async def finish(self, patience):
        """Wait for every task. False if some are left, and none has ended for `patience` seconds."""
        self.release(len(self._jobs))
        self._news_at = time.monotonic()
        while (await asyncio.wait(self._sending, timeout=0.5))[1] and not self.stalled(patience):
            pass
        all_ended = self.ended == len(self._jobs)
        for sending in self._sending:
            if sending.done():
                sending.result()
        self.stop()
        await asyncio.wait(self._sending)
        return all_ended

    def stop(self):
        for sending in self._sending:
            sending.cancel()

    async def _send(self, client, job):
        answers = self.answers[job.task_id]
        async with self._places:
            self.in_flight += 1
            try:
                if job.by_ask:
                    result = await client.ask(job.task, task_id=job.task_id)
                else:
                    await persist(lambda: client.submit(job.task, task_id=job.task_id))
                    result = await persist(lambda: client.wait(job.task_id))
                answers.append(msgspec.to_builtins(result))
                if job.repeated:
                    answers.append(msgspec.to_builtins(await client.ask(job.task, task_id=job.task_id)))
            except TaskyardError as error:
                answers.append({"task_id": job.task_id, "status": f"raised {error.code}: {error}", "results": {}})
            finally:
                self.in_flight -= 1
                self.ended += 1
                self._news_at = time.monotonic()
