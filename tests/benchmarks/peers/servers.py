"""How each system's servers are set up and started. Each function gives the command for its load generator.

Every server listens on a free loopback port and reports to nobody. The load generators and workers are in `apps/`.
"""

import json
import os
import pwd
import secrets
import socket
import subprocess
import sys
import urllib.request
from functools import partial
from pathlib import Path

from taskyard_cli.local.process_group import taskyard_command
from taskyard_cli.local.server.configuration import configuration
from taskyard_cli.local.server.nats_server import HOST, READY_LINE, checked
from tests.benchmarks.peers.apps.floor import ROLES
from tests.benchmarks.peers.install import HOME, PYTHON, RESTATE_SERVER
from tests.benchmarks.peers.stage import Stage
from tests.ports import free_port
from tests.upgrade.releases import Release

_RESTATE_SETTINGS = """
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-port = {node}
default-num-partitions = {partitions}
log-filter = "warn"
log-disable-ansi-codes = true

[admin]
bind-address = "{host}:{admin}"

[ingress]
bind-address = "{host}:{ingress}"
"""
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


_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def app_command(python: object, name: str, *arguments: object) -> list:
    return [python, "-m", f"{__package__}.apps.{name}", *arguments]


def taskyard(
    stage: Stage, *, fsync: bool, form: str = "plan", partitions: int = 1, release: Release | None = None
) -> list:
    """`taskyard up --secure --demo`: nats-server and seven services, a process each, on default settings.

    With `fsync`, a task is synced before it runs, and each journal append before the steps that follow from it. The
    step queue is in memory. Without it, streams survive a killed process but not a power cut. The auditor syncs its own
    database either way, later and in blocks. `up` starts a killed planner again.

    A `release` runs its own command and Client, on the same nats-server as today's code.
    """
    port, data = free_port(), stage.folder / "data"
    command = [release.command] if release else taskyard_command()
    stage.environment["NATS_URL"] = url = f"nats://{HOST}:{port}"
    stage.run(*command, "caller", "add", "bench", "--data", data)
    if form == "workflow":
        stage.run(*command, "agent", "add", "bench-steps", "--data", data)
    # With --demo, no agent can reach a provider.
    up = [*command, "up", "--secure", "--demo", "--port", port, "--data", data, "--fsync" if fsync else "--no-fsync"]
    mesh = stage.start_until(f"ready {url}", *up)
    if partitions > 1:  # A mesh grows only while NATS is up and its planners are not.
        stage.stop(mesh)
        nats_server = checked(Path(stage.environment["TASKYARD_NATS_SERVER"]))
        alone = stage.start(*nats_server.configured(data / "up.conf", port))
        stage.wait_for("nats-server", partial(_listens, port))
        login = {"NATS_CREDS": str(data / "credentials")}
        stage.run(*command, "partitions", partitions, "--data", data, env=stage.environment | login)
        stage.stop(alone)
        stage.start_until(f"ready {url}", *up)
    if form == "workflow":
        stage.environment["NATS_CREDS"] = str(data / "credentials/agent-bench-steps.json")
        stage.start(*command, "serve", Path(__file__).parent / "apps/taskyard_agent.py")
        stage.wait_for("the workflow's agent", lambda: "serving bench-steps" in stage.logged())
    stage.environment["NATS_CREDS"] = str(data / "credentials/caller-bench.json")
    return app_command(release.command.with_name("python") if release else sys.executable, "on_taskyard", form)


def floor(stage: Stage, *, fsync: bool, design: str = "") -> list:
    """nats-server as `taskyard up --open` sets it up, and a process for each of the floor's roles."""
    port, file = free_port(), stage.folder / "nats.conf"
    url = f"nats://{HOST}:{port}"
    file.write_text(configuration(stage.folder, secure=False, fsync=fsync))
    stage.start(*checked(Path(stage.environment["TASKYARD_NATS_SERVER"])).configured(file, port))
    stage.wait_for("nats-server", lambda: READY_LINE in stage.logged())
    for role in ROLES:
        stage.start(*app_command(sys.executable, "floor", role, url, design))
    stage.wait_for("the floor's processes", lambda: stage.logged().count("floor is up") == len(ROLES))
    return app_command(sys.executable, "floor", "caller", url, design)


def restate(stage: Stage, *, form: str) -> list:
    """One Restate node, and a process for each service that the form needs.

    It syncs its log by default. It has a partition for each core, since its default of 24 is for larger machines.
    Left to itself it would listen on every interface and send telemetry, and it would log each invocation.
    """
    ports = {name: free_port() for name in ("node", "admin", "ingress")}
    file, partitions = stage.folder / "restate.toml", len(os.sched_getaffinity(0))
    file.write_text(_RESTATE_SETTINGS.format(host=HOST, partitions=partitions, **ports))
    stage.start(RESTATE_SERVER, "--no-logo", "--config-file", file)
    services = {name: free_port() for name in (("Task", "Echo") if form == "calls" else ("Task",))}
    for name, port in services.items():
        stage.start(*app_command(PYTHON, "restate_services", name, HOST, port))
    stage.wait_for("Restate and its services", lambda: all(map(_listens, (*ports.values(), *services.values()))))
    stage.check_loopback()
    admin, ingress = (f"http://{HOST}:{ports[name]}" for name in ("admin", "ingress"))
    for port in services.values():
        deployment = {"uri": f"http://{HOST}:{port}"}
        stage.wait_for("a service's registration", partial(_accepts, f"{admin}/deployments", deployment))
    url = f"{ingress}/Task/{form}"
    stage.wait_for("Restate's partitions", partial(_accepts, url, {"values": [""], "length": 1, "delay_ms": 0}))
    return app_command(PYTHON, "on_restate", url)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _accepts(url: str, body: dict) -> bool:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with _direct.open(request, timeout=30):
            return True
    except OSError:
        return False


def temporal(stage: Stage) -> list:
    """The development server on a database file, with no UI, no version check and one partition for the task queue.

    Each change to a workflow's history is synced before it is acted on. SQLite is in WAL mode, since the server's
    default, a rollback journal, is as durable and syncs more often.
    """
    port = free_port()
    stage.start(
        *(HOME / "temporalio-cli/bin/temporal", "server", "start-dev", "--headless", "--disable-config-file"),
        *("--ip", HOST, "--port", port, "--db-filename", stage.folder / "temporal.db"),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        *(f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL_SETTINGS.items()),
    )
    stage.wait_for("Temporal's server", lambda: "Temporal Server:" in stage.logged())
    return app_command(PYTHON, "on_temporal", f"{HOST}:{port}")


def on_postgres(stage: Stage, *, app: str) -> list:
    """PostgreSQL on its default settings, which sync each commit, but for 512 MB of `shared_buffers`.

    Commits that come together share a sync. Under root it runs as `nobody`, who must be able to read the folder that
    it is installed in.
    """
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
    return app_command(PYTHON, app, f"postgresql://bench:{password}@{HOST}:{port}/postgres")
