"""One system's turn: start it on empty storage, warm it, measure each workload, kill its driver, and stop it.

- One at a time, tasks run for a third of the workload's window, and the first is left out.
- At the fixed rate, tasks start for the length of the window, whether or not others have ended.
- Under load, each task that ends is replaced at once. `load` says how the tasks a second are counted.
- CPU is user and system time, from before that load until the system is idle again, over all of its tasks. It sums the
  servers, the workers and the load generator. The harness and strace are left out.
- Peak memory is the largest sum of the same processes' PSS, sampled each second under that load. The kernel's file
  cache is left out.
- Recovery runs from the kill until each task that was in flight has a checked result, so it includes starting the
  process again. A task that had not been stored yet is sent again.
"""

import contextlib
import json
import select
import socket
from collections.abc import Callable
from pathlib import Path

from taskyard_cli.local.server.nats_server import HOST
from tests.benchmarks.peers.disks import DISKS
from tests.benchmarks.peers.stage import Stage
from tests.benchmarks.peers.systems import system
from tests.benchmarks.peers.work import KILL, WORKLOADS

_PATIENCE_SECONDS = 180
_SAMPLE_SECONDS = 1


class Generator:
    """The harness's end of `load.serve`."""

    def __init__(self, stage: Stage, command: list, *, syncs: bool = False) -> None:
        self._stage = stage
        self.command = command
        with socket.create_server((HOST, 0)) as listener:
            self.process = stage.start(*command, listener.getsockname()[1], syncs=syncs)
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


def warm_up(stage: Stage, name: str) -> tuple[Generator, dict]:
    """Start a system and run its first tasks. Gives its load generator, and the settings that it read back."""
    generator = Generator(stage, system(name).start(stage), syncs=system(name).generator_syncs)
    stage.check_loopback()
    facts = generator.order("warm_up")
    stage.settle()
    return generator, facts


def take_turn(name: str, disk: str, workloads: list[str], scale: float, nats_server: Path) -> dict:
    with Stage() as stage:
        stage.disk = DISKS[disk]
        stage.environment["TASKYARD_NATS_SERVER"] = str(nats_server)
        generator, facts = warm_up(stage, name)
        run = {"system": name, "disk": disk, "facts": facts}
        run["workloads"] = {each: _measure(stage, generator, each, scale) for each in workloads if each != KILL}
        if KILL in workloads and (driver := system(name).driver):
            run[KILL] = _kill(stage, generator, driver)
        stage.check_loopback()
        return run


def _measure(stage: Stage, generator: Generator, workload: str, scale: float) -> dict:
    seconds, sizes = WORKLOADS[workload].seconds * scale, []
    alone = generator.order("one_at_a_time", workload, seconds=seconds / 3)
    # Under strace, latencies at the fixed rate are not reported, so their time is saved.
    paced = [] if stage.disk else generator.order("open_loop", workload, seconds=seconds)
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


def _kill(stage: Stage, generator: Generator, driver: str) -> dict:
    if driver == "planner":  # `taskyard up` starts it again.
        (victim,) = (process for process in stage.processes() if process.cmdline()[-2:] == ["serve", "planner"])
        task_ids, killed_at = generator.order("kill", victim.pid)
    elif driver == "handler":
        (victim,) = (process for process in stage.started if "Task" in process.args)
        stage.started.remove(victim)
        task_ids, killed_at = generator.order("kill", victim.pid)
        victim.wait()
        stage.start(*victim.args)
    else:
        stage.started.remove(victim := generator.process)
        task_ids, killed_at = generator.order("kill", victim.pid)
        victim.wait()
        generator = Generator(stage, generator.command)
    return {"in_flight": len(task_ids), "seconds": generator.order("recover", task_ids) - killed_at}
