"""One system's turn: start it on empty storage, measure each workload, kill its driver, and stop it."""

import contextlib
import json
import select
import socket
from collections.abc import Callable
from pathlib import Path

from taskyard_cli.local.server.nats_server import HOST
from tests.benchmarks.peers.stage import Stage
from tests.benchmarks.peers.systems import SYSTEMS
from tests.benchmarks.peers.work import KILL, WORKLOADS

_PATIENCE_SECONDS = 180
_SAMPLE_SECONDS = 1


class Generator:
    """The harness's end of `load.serve`."""

    def __init__(self, stage: Stage, command: list) -> None:
        self._stage = stage
        with socket.create_server((HOST, 0)) as listener:
            self.process = stage.start(*command, listener.getsockname()[1])
            stage.wait_for("the load generator", lambda: select.select([listener], [], [], 0.1)[0])
            self._socket = stage.cleanup.enter_context(listener.accept()[0])

    def order(self, verb: str, *arguments: object, seconds: float = 0, meanwhile: Callable[[], None] = lambda: None):
        def answered() -> bool:
            meanwhile()
            return bool(select.select([self._socket], [], [], _SAMPLE_SECONDS)[0])

        self._socket.sendall(json.dumps([verb, *arguments, *[seconds] * bool(seconds)]).encode() + b"\n")
        self._stage.wait_for(f"the end of {verb}", answered, _PATIENCE_SECONDS + seconds)
        with self._socket.makefile() as answers, contextlib.suppress(ConnectionError, ValueError):
            return json.loads(answers.readline())
        raise self._stage.failure(f"The load generator ended during {verb}")


def take_turn(name: str, workloads: list[str], scale: float, nats_server: Path) -> dict:
    system = SYSTEMS[name]
    with Stage() as stage:
        stage.environment["TASKYARD_NATS_SERVER"] = str(nats_server)
        command = system.start(stage)
        generator = Generator(stage, command)
        run = {"system": name, "facts": generator.order("warm_up")}
        stage.settle()
        run["workloads"] = {each: _measure(stage, generator, each, scale) for each in workloads if each != KILL}
        if KILL in workloads and system.driver:
            run[KILL] = _kill(stage, generator, command, system.driver)
        return run


def _measure(stage: Stage, generator: Generator, workload: str, scale: float) -> dict:
    seconds, sizes = WORKLOADS[workload].seconds * scale, []
    alone = generator.order("one_at_a_time", workload, seconds=seconds / 3)
    paced = generator.order("open_loop", workload, seconds=seconds)
    stage.settle()
    before = stage.cpu_seconds()
    loaded = generator.order(
        "closed_loop", workload, seconds=seconds, meanwhile=lambda: sizes.append(stage.megabytes())
    )
    sizes.append(stage.megabytes())
    stage.settle()
    return loaded | {
        "cpu_ms": (stage.cpu_seconds() - before) / loaded["tasks"] * 1000,
        "peak_mb": max(sizes),
        "one_at_a_time_ms": [round(each * 1000, 2) for each in alone],
        "fixed_rate_ms": [round(each * 1000, 2) for each in paced],
    }


def _kill(stage: Stage, generator: Generator, command: list, driver: str) -> dict:
    if driver == "planner":  # `taskyard up` starts it again.
        (victim,) = (process for process in stage.processes() if process.cmdline()[-2:] == ["serve", "planner"])
        task_ids, killed_at = generator.order("kill", victim.pid)
    else:
        stage.started.remove(victim := generator.process)
        task_ids, killed_at = generator.order("kill", victim.pid)
        victim.wait()
        generator = Generator(stage, command)
    return {"in_flight": len(task_ids), "seconds": generator.order("recover", task_ids) - killed_at}
