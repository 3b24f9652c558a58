"""What more replicas of an agent add, and what taking them away costs."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
import uuid

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard_cli.bench import waiting_agent
from taskyard_cli.bench.scenario import Bench, Figure
from taskyard_cli.client.concurrency import map_concurrently
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.local.process_group import ProcessGroup, taskyard_command

_REPLICAS = 8
_TASKS = 80
"""For each replica."""
_TASK_SECONDS = 120
_START_SECONDS = 120


async def scaling(bench: Bench) -> list[Figure]:
    client, tasks = bench.client, bench.tasks or _TASKS
    with contextlib.closing(_Replicas(client)) as replicas:
        rates = []
        for count in (1, _REPLICAS):
            await replicas.grow_to(count)
            await _run(client, count * waiting_agent.SLOTS, bench.in_flight)
            started = time.perf_counter()
            await _run(client, count * tasks, bench.in_flight)
            rates.append(count * tasks / (time.perf_counter() - started))
        shrinking = asyncio.create_task(replicas.shrink_to(1))
        ran = await map_concurrently(lambda _: _completes(client), iter(shrinking.done, True), bench.in_flight)
        await shrinking
    return [
        Figure("1 replica", rates[0], "tasks/s"),
        Figure(f"{_REPLICAS} replicas", rates[1], "tasks/s"),
        Figure(f"{_REPLICAS} replicas against 1", rates[1] / rates[0], "times"),
        Figure("completed while scaling down", ran.count(True), "tasks"),
        Figure("failed while scaling down", ran.count(False), "tasks"),
    ]


class _Replicas:
    def __init__(self, client: AdminClient) -> None:
        self._client = client
        self._group = ProcessGroup()
        self._running: list[subprocess.Popen[bytes]] = []

    async def grow_to(self, count: int) -> None:
        command = taskyard_command("serve", waiting_agent.__file__)
        environment = os.environ | {"NATS_URL": ",".join(self._client.bus.servers), "NATS_CREDS": ""}
        while len(self._running) < count:
            self._running.append(self._group.start(command, environment, subprocess.DEVNULL))
        give_up = time.monotonic() + _START_SECONDS
        while await self._serving() < count:
            if time.monotonic() > give_up or any(each.poll() is not None for each in self._running):
                raise TaskyardError("unavailable", f"{count} replicas of {waiting_agent.agent.name} did not start.")

    async def shrink_to(self, count: int) -> None:
        """One at a time, with SIGTERM, as an autoscaler does."""
        while len(self._running) > count:
            await asyncio.sleep(waiting_agent.SECONDS * 1.5)
            self._running[-1].send_signal(signal.SIGTERM)
            await asyncio.to_thread(self._running[-1].wait)
            self._running.pop()

    def close(self) -> None:
        self._group.kill()

    async def _serving(self) -> int:
        services = (await mesh_status(self._client)).services
        return sum(len(service.replicas) for service in services if service.name == waiting_agent.agent.name)


async def _completes(client: AdminClient) -> bool:
    value = uuid.uuid4().hex
    task = {"steps": [{"id": "wait", "capability": "bench-wait", "input": {"value": value}}]}
    result = await client.ask(task, timeout=_TASK_SECONDS)
    return result.status == "completed" and result.results["wait"].output == {"value": value}


async def _run(client: AdminClient, count: int, in_flight: int) -> None:
    async def run_one(_: int) -> None:
        if not await _completes(client):
            raise TaskyardError("tool_failed", "A task did not echo its value, so nothing is reported.")

    await map_concurrently(run_one, range(count), in_flight)
