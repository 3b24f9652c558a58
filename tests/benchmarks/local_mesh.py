"""What `testing.mesh` costs a test, each round in a new process: python -m tests.benchmarks.local_mesh

A figure is the median of 7 processes, with one agent.
"""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 7


async def one_round():
    took = {}

    @contextlib.contextmanager
    def timed(name):
        began = time.perf_counter(), time.process_time()
        yield
        took[name] = time.perf_counter() - began[0], time.process_time() - began[1]

    async with contextlib.AsyncExitStack() as stack:
        with timed("Imports and the first mesh"):
            from taskyard import Agent, testing

            agent = Agent("echo")

            @agent.tool(scope="echo:read", risk="low", idempotent=True, examples=["repeat hello"])
            def echo(text: str) -> str:
                """Repeat a text."""
                return text

            mesh = await stack.enter_async_context(testing.mesh(agent))
        step = {"capability": "echo", "input": {"text": "hello"}}
        for name in ("The first task", "A later task"):
            with timed(name):
                assert (await mesh.client.ask({"steps": [step]})).status == "completed"
        task_id = await mesh.client.submit({"steps": [{"sleep": 3 * 86400}, step]})
        with timed("Advancing three days"):
            await mesh.advance(seconds=3 * 86400)
        assert (await mesh.client.get(task_id)).status == "completed"
        with timed("A crash and restart"):
            await mesh.crash(agent)
        with timed("A later mesh, started and stopped"):
            async with testing.mesh(agent):
                pass
        with timed("The first task in plain words"):
            assert (await mesh.client.ask("repeat hello")).status == "completed"
        with timed("The first list"):
            assert (await mesh.client.list()).tasks
    print(json.dumps(took))


def main():
    with tempfile.TemporaryDirectory() as compiled:
        # As after an install, the source is compiled. The first round does that, and is not counted.
        env = os.environ | {"PYTHONPYCACHEPREFIX": compiled, "PYTHONDONTWRITEBYTECODE": "", "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-m", __spec__.name, "round"]
        _, *rounds = (json.loads(subprocess.check_output(command, env=env)) for _ in range(ROUNDS + 1))
    print(f"{'Median of ' + str(ROUNDS):36}{'ms':>6}{'CPU ms':>8}")
    for name in rounds[0]:
        wall, cpu = (statistics.median(each[name][column] for each in rounds) * 1000 for column in (0, 1))
        print(f"{name:36}{wall:6.0f}{cpu:8.0f}")


if __name__ == "__main__":
    asyncio.run(one_round()) if sys.argv[1:] == ["round"] else main()
