"""How each system's servers are started. Each function gives the command for its load generator."""

import asyncio
import os
import pwd
import secrets
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nats

from taskyard.bus import streams
from taskyard.bus.connection import Bus
from taskyard.config.settings import load_settings
from taskyard_cli.local.process_group import taskyard_command
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.nats_server import HOST, READY_LINE, checked
from tests.benchmarks.peers import floor
from tests.benchmarks.peers.install import HOME, PYTHON
from tests.benchmarks.peers.stage import Stage
from tests.ports import free_port

_TEMPORAL_SETTINGS = {
    "system.enableEagerWorkflowStart": "true",
    "system.enableActivityEagerExecution": "true",
    # With one worker, more partitions only forward tasks to one another.
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "frontend.enableServerVersionCheck": "false",
}
# PostgreSQL leaves its process group, so the shell stops it when the pipe closes, however the harness ended.
_UNTIL_CLOSED = '"$@" & read -r _; kill -QUIT $!; wait'


def _module(python: object, name: str, *arguments: object) -> list:
    return [python, "-m", f"{__package__}.{name}", *arguments]


def _taskyard(stage: Stage, *, fsync: bool) -> list:
    port, data = free_port(), stage.folder / "data"
    stage.environment["NATS_URL"] = url = f"nats://{HOST}:{port}"
    stage.run(*taskyard_command("caller", "add", "bench", "--data", str(data)))
    # With --demo, no agent can reach a provider.
    options = ["--secure", "--demo", "--port", str(port), "--data", str(data), "--fsync" if fsync else "--no-fsync"]
    stage.start(*taskyard_command("up", *options))
    stage.wait_for("the mesh", lambda: f"ready {url}" in stage.logged())
    stage.environment["NATS_CREDS"] = str(data / "credentials/caller-bench.json")
    return _module(sys.executable, "on_taskyard")


def _floor(stage: Stage, *, fsync: bool) -> list:
    port, file = free_port(), stage.folder / "nats.conf"
    url = f"nats://{HOST}:{port}"
    file.write_text(configuration(stage.folder, secure=False, fsync=fsync))
    stage.start(*checked(Path(stage.environment["TASKYARD_NATS_SERVER"])).configured(file, port))
    stage.wait_for("nats-server", lambda: READY_LINE in stage.logged())

    async def create_streams() -> None:
        bus, settings = Bus(url, "_INBOX.bench"), load_settings(stage.environment)
        async with await nats.connect(**bus.options()) as connection:
            await bus.attach(connection)
            await streams.create_streams(bus, settings)
            for name, (stream, subject) in floor.CONSUMERS.items():
                await streams.create_consumer(bus, settings, stream, name, subject)

    asyncio.run(create_streams())
    for role in floor.ROLES:
        stage.start(*_module(sys.executable, "floor", role, url))
    stage.wait_for("the floor's processes", lambda: stage.logged().count("floor is up") == len(floor.ROLES))
    return _module(sys.executable, "floor", "caller", url)


def _temporal(stage: Stage) -> list:
    port = free_port()
    stage.start(
        *(HOME / "temporalio-cli/bin/temporal", "server", "start-dev", "--headless", "--disable-config-file"),
        *("--ip", HOST, "--port", port, "--db-filename", stage.folder / "temporal.db"),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        *(f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL_SETTINGS.items()),
    )
    stage.wait_for("Temporal's server", lambda: "Temporal Server:" in stage.logged())
    return _module(PYTHON, "on_temporal", f"{HOST}:{port}")


def _on_postgres(stage: Stage, *, module: str) -> list:
    programs, folder, port = HOME / "postgresql/bin", stage.folder / "postgres", free_port()
    folder.mkdir()
    (folder / "password").write_text(password := secrets.token_hex())
    options = {"cwd": folder, "env": stage.environment, "stdout": stage.log, "stderr": stage.log}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        for path in (folder, folder / "password"):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    folder.chmod(0o700)
    login = ("--username=bench", "--pwfile=password", "--auth=scram-sha-256")
    stage.run(programs / "initdb", "--no-locale", "--encoding=UTF8", *login, "data", **options)
    settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--shared_buffers=512MB"]
    command = ["/bin/sh", "-c", _UNTIL_CLOSED, "sh", *stage.disk, programs / "postgres", "-D", "data", *settings]
    shell = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **options)
    stage.cleanup.callback(shell.communicate)
    stage.wait_for("PostgreSQL", lambda: "ready to accept connections" in stage.logged())
    return _module(PYTHON, module, f"postgresql://bench:{password}@{HOST}:{port}/postgres")


@dataclass(frozen=True)
class System:
    start: Callable[[Stage], list]
    driver: str | None
    """The process that is killed: the `planner`, or the one that has the load `generator` in it."""
    needs: tuple[str, ...] = ()


SYSTEMS = {
    "taskyard-fsync": System(partial(_taskyard, fsync=True), "planner"),
    "taskyard": System(partial(_taskyard, fsync=False), "planner"),
    "floor-fsync": System(partial(_floor, fsync=True), None),
    "floor": System(partial(_floor, fsync=False), None),
    "temporal": System(_temporal, "generator", ("uvloop", "temporalio", "temporalio-cli")),
    "dbos": System(partial(_on_postgres, module="on_dbos"), "generator", ("uvloop", "dbos", "postgresql")),
    "langgraph-postgres": System(
        partial(_on_postgres, module="on_langgraph"),
        "generator",
        ("uvloop", "langgraph", "langgraph-checkpoint-postgres", "psycopg[binary]", "postgresql"),
    ),
    "langgraph-sqlite": System(
        lambda stage: _module(PYTHON, "on_langgraph", stage.folder / "checkpoints.db"),
        "generator",
        ("uvloop", "langgraph", "langgraph-checkpoint-sqlite"),
    ),
}
OURS = ("taskyard-fsync", "taskyard")
