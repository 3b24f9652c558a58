"""The tasks of a chaos run, and the callers who send them.

Tasks are chains, parallel plans, sub-tasks, large values, `ctx.run` flows, and tools that raise after their effect.
Every twelfth is an order, of which half fail and a fifth are cancelled, and another twelfth are workflows. The paying
tools are not idempotent, and write each effect to the ledger. The seed fixes the tasks and the faults, but not how the
processes interleave.
"""

import asyncio
import random
import time
from functools import partial
from typing import NamedTuple

import msgspec

from taskyard import Client, TaskyardError
from taskyard.bus.retry import retry
from tests.chaos.check import Retry
from tests.chaos.errands import draw_errand
from tests.chaos.orders import Order, Told, draw_order
from tests.probing import plan, step

IN_FLIGHT = 200
_REPEAT_EVERY = 10
_ORDER_EVERY = 12


class Job(NamedTuple):
    task_id: str
    task: dict
    by_ask: bool
    repeated: bool
    """Sent again once it has ended, as by a caller who lost the reply."""
    retries: str
    """If it fails, its caller will `never` retry, or sends each retry `once`, `twice` in turn, or two `together`."""
    forces: bool
    """Whether its caller goes on to `force`, if a plain retry does not complete it."""


def draw_jobs(seed, count):
    rng = random.Random(f"tasks {seed}")
    weights = {_single: 24, _chain: 32, _fan: 16, _nested: 5, _delegated: 3, _large: 2}
    weights |= {_raising: 4, _nested_raising: 2, _stumbling: 4, _flow: 8}
    return [
        Job(
            task_id=f"t{n}",
            task=shape(rng, f"t{n}"),
            by_ask=rng.random() < 0.5,
            repeated=n % _REPEAT_EVERY == 0,
            retries=rng.choice(["never", "once", "twice", "together"]),
            forces=rng.random() < 0.5,
        )
        for n, shape in enumerate(rng.choices(list(weights), list(weights.values()), k=count))
    ]


def with_orders(seed, jobs):
    """The jobs, with some replaced by tasks that branch, loop, sleep, wait and undo: as plans, and as workflows."""
    draws = {
        1: partial(draw_order, random.Random(f"orders {seed}")),
        7: partial(draw_errand, random.Random(f"errands {seed}")),
    }
    return [draw(job.task_id) if (draw := draws.get(n % _ORDER_EVERY)) else job for n, job in enumerate(jobs)]


def _pay(rng, mark, name, **more):
    return step(name, "pay", mark=f"{mark}/{name}", seconds=rng.choice([0, 0, 0.02, 0.05, 0.4]), **more)


def _pay_and_raise(rng, mark, name):
    how = rng.choice(["timeout", "unavailable", "rate_limited", "no_data", "bytes"])
    return step(name, "pay-and-raise", mark=f"{mark}/{name}", seconds=rng.choice([0, 0.05]), how=how)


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


def _raising(rng, mark):
    """`z` names no need, so only the plan's order keeps it from running after the failure."""
    return plan(_pay(rng, mark, "a"), _pay_and_raise(rng, mark, "r"), _pay(rng, mark, "z"))


def _nested_raising(rng, mark):
    return plan({"id": "sub", "task": _raising(rng, f"{mark}/sub")}, _pay(rng, mark, "z"))


def _stumbling(rng, mark):
    return plan(_pay(rng, mark, "a"), step("s", "stumble", mark=f"{mark}/s"), _pay(rng, mark, "z", needs=["s"]))


def _flow(rng, mark):
    inner = f"{mark}/flow"
    steps = [_pay(rng, inner, "a"), rng.choice([_pay, _pay, _pay, _pay_and_raise])(rng, inner, "b")]
    flow = step("flow", "flow", mark=inner, steps=steps, seconds=rng.choice([0.5, 1]), stumbles=rng.random() < 0.3)
    return plan(flow, _pay(rng, mark, "z", needs=["flow"]))


def _large(rng, mark):
    size = rng.choice([70_000, 200_000, 1_200_000])
    return plan(step("g", "grow", size=size), step("w", "weigh", text="${g.text}", size=size), _pay(rng, mark, "z"))


async def persist(call):
    """Repeat a request for as long as the mesh cannot take it."""
    while True:
        try:
            return await call()
        except TaskyardError as error:
            if error.code not in ("unavailable", "overloaded"):
                raise
        await asyncio.sleep(0.2)


class Load:
    """Sends jobs as they are released, so that the faults are spread over all of them."""

    def __init__(self, clients: list[Client], jobs: list[Job | Order], *, disk_fills=False):
        self.answers = {job.task_id: [] for job in jobs if isinstance(job, Job)}
        """Every Result that a caller was given for each task."""
        self.orders = []
        """What was told of each order, and of each retry of one."""
        self.retries = {}
        """Each retry that was sent, by its own id, the earliest first."""
        self.overloaded = 0
        self.in_flight = 0
        self.ended = 0
        self._clients = clients
        self._jobs = jobs
        self._disk_fills = disk_fills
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

    async def until_one_ends(self, patience):
        before = self.ended
        while self.in_flight and self.ended == before and not self.stalled(patience):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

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
        async with self._places:
            self.in_flight += 1
            try:
                if isinstance(job, Order):
                    await self._order(client, job)
                    return
                await self._answer(client, job, job.task_id, job.task)
                latest = job.task_id
                for force in () if job.retries == "never" else (False, True) if job.forces else (False,):
                    if self._status(latest) != "completed":
                        latest = await self._retry(client, job, latest, force)
            finally:
                self.in_flight -= 1
                self.ended += 1
                self._news_at = time.monotonic()

    async def _order(self, client, order):
        first = await self._see_through(client, Told(order, order.task_id), order.task)
        if order.is_retried and first["status"] != "completed":
            await self._see_through(client, Told(order, f"{order.task_id}-retry"), {"retry_of": order.task_id})

    async def _see_through(self, client, told, task):
        """Submit an order or its retry, send each of its signals twice, and perhaps cancel it."""
        order, task_id, is_first = told.order, told.task_id, told.task_id == told.order.task_id
        self.orders.append(told)

        async def signal(name, own_id, after=0.0):
            await asyncio.sleep(after)
            signal_id = f"{task_id}/{own_id}"
            for _ in range(2):
                try:
                    await persist(lambda: client.signal(task_id, name, signal_id, signal_id=signal_id))
                except TaskyardError as error:
                    told.signals[signal_id].append(error.code)
                else:
                    told.signals[signal_id].append("stored")

        async def cancel():
            await asyncio.sleep(order.cancel_after)
            await persist(lambda: client.cancel(task_id))

        await persist(lambda: client.submit(task, task_id=task_id))
        async with asyncio.TaskGroup() as group:
            if is_first:
                group.create_task(signal("race", "race", order.race_after))
            if is_first and order.cancel_after is not None:
                group.create_task(cancel())
            group.create_task(signal("shipped", "shipped", 3 * order.race_after))
            for number in (1, 2):
                await signal("note", f"note-{number}")
        told.result = msgspec.to_builtins(await persist(lambda: client.wait(task_id)))
        return told.result

    async def _retry(self, client, job, failed, force):
        """The id of the retry that ran, or `failed` if none did."""
        ids = [f"{failed}-{'force' if force else 'retry'}{n}" for n in range(1 if job.retries == "once" else 2)]

        async def send(task_id):
            self.retries[task_id] = Retry(job.task_id, failed, force)
            await self._answer(client, job, task_id, {"retry_of": failed, "force": force})

        if job.retries == "together":
            await asyncio.gather(*map(send, ids))
        else:
            for task_id in ids:
                await send(task_id)
        return next((task_id for task_id in ids if self._status(task_id) != "rejected"), failed)

    def _status(self, task_id):
        return self.answers[task_id][0]["status"]

    async def _answer(self, client, job, task_id, task):
        answers = self.answers.setdefault(task_id, [])

        async def ask():
            return await client.ask(task, task_id=task_id)

        async def submit():
            await retry(lambda: client.submit(task, task_id=task_id))
            return await retry(lambda: client.wait(task_id))

        try:
            answers.append(await self._once_there_is_room(ask if job.by_ask else submit))
            if job.repeated and self._status(task_id) != "rejected":
                answers.append(await self._once_there_is_room(ask))
        except TaskyardError as error:
            answers.append({"task_id": task_id, "status": f"raised {error.code}: {error}", "results": {}})

    async def _once_there_is_room(self, send):
        """A caller sends a task again after `overloaded`. Only a full disk is a reason to be told that."""
        while True:
            try:
                result = await send()
            except TaskyardError as error:
                if not (self._disk_fills and error.code == "overloaded"):
                    raise
            else:
                if not (self._disk_fills and result.status == "rejected" and result.error.code == "overloaded"):
                    return msgspec.to_builtins(result)
            self.overloaded += 1
            await asyncio.sleep(0.5)
