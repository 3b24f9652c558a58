"""`taskyard up`, and the temporary mesh of `taskyard run`."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from taskyard import SyncClient
from tests.mesh import ROOT, SERVICES, Mesh, eventually_sync, ready_url

SLOW = json.dumps({"steps": [{"capability": "echo", "input": {"value": 1, "delay_ms": 50_000}}]})


@pytest.fixture
def machine(tmp_path):
    """Nothing running, NATS_URL not set, and a folder of its own for temporary files."""
    (tmp_path / "tmp").mkdir()
    with Mesh(tmp_path, {"NATS_URL": None, "DEMO_MODE": None, "TMPDIR": str(tmp_path / "tmp")}, nats=False) as mesh:
        yield mesh


def only(*names):
    return [f"--scale={name}=0" for name in SERVICES if name not in names]


def children(process, *words):
    """Its children, or those whose command line holds these words."""
    found = []
    for child in psutil.Process(process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if set(words) <= set(child.cmdline()):
                found.append(child)
    return found


def ended(processes):
    def is_dead(process):
        try:
            # A process shows as a zombie once its first thread ends, while the others still hold its ports and locks.
            return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)
        except psutil.NoSuchProcess:
            return True

    return all(map(is_dead, processes))


def test_up_serves_plain_clients_restarts_what_dies_and_stops_cleanly(machine):
    up = machine.start_command("up", "--demo", "--port", "0", "--scale", "utility-agent=2")
    url = ready_url(up)
    assert sorted(child.cmdline()[-1] for child in children(up, "serve")) == sorted([*SERVICES, "utility-agent"])
    (server,) = children(up, "--config")
    assert {found.laddr.ip for found in server.net_connections() if found.status == "LISTEN"} == {"127.0.0.1"}

    example = [sys.executable, ROOT / "examples" / "nats_client.py", "What is the stock price of AAPL?"]
    result = json.loads(subprocess.check_output(example, env=machine.env | {"NATS_URL": url}, timeout=60))
    assert (result["status"], result["demo"]) == ("completed", True)

    for victim in (server, *children(up, "serve", "planner")):
        victim.kill()
    up.wait_for_log(lambda log: log.count("planner: Serving") == 2)
    assert "nats-server was killed by signal 9" in up.log()
    with SyncClient(url, caller="me") as client:
        assert client.get(result["task_id"]).answer == result["answer"]
        assert "42" in client.ask("What is 6 * 7?", timeout=60).answer

    running = children(up)
    assert up.terminate() == 0
    assert ended(running)


def test_up_holds_its_data_folder_and_takes_its_children_with_it_when_killed(machine):
    up = machine.start_command("up", "--port", "0", *only("scoper"))
    ready_url(up)
    second = machine.command("up", "--port", "0", *only())
    assert second.returncode == 2
    assert f"is in use by another `taskyard up` (process {up.pid})" in second.stderr
    running = children(up)
    up.kill()
    eventually_sync(lambda: ended(running))
    assert machine.data.exists()


def test_up_names_a_busy_port(machine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = machine.command("up", "--port", str(port))
    assert done.returncode == 2
    assert f"Cannot listen on port {port}" in done.stderr


def test_up_names_an_added_service_that_cannot_start(machine, tmp_path):
    package = tmp_path / "site" / "extra-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[taskyard.services]\nextra-agent = absent_module:agent\n")
    done = machine.command("up", "--port", "0", *only(), env={"PYTHONPATH": str(package.parent)})
    assert (done.returncode, done.stdout) == (2, "")
    assert "extra-agent could not start" in done.stderr
    assert "No module named 'absent_module'" in done.stderr
    assert "Traceback" not in done.stderr


def test_run_answers_on_a_temporary_mesh_and_leaves_nothing(machine, tmp_path):
    done = machine.command("run", "--demo", "--json", ROOT / "examples" / "demo-task.json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["demo"]) == (0, "completed", True)
    assert "INFO" not in done.stderr
    assert not list((tmp_path / "tmp").glob("taskyard-*"))
    assert not list(machine.data.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process(machine, tmp_path, number):
    run = machine.start_command("run", "--demo", SLOW)
    eventually_sync(lambda: len(children(run, "serve")) == 2)
    running = children(run)
    run.signal(number)
    assert run.wait() == (2 if number == signal.SIGINT else -9)
    eventually_sync(lambda: ended(running))
    assert "Traceback" not in run.log()
    assert not list((tmp_path / "tmp").glob("taskyard-*"))
