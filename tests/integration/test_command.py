"""The commands, against a mesh that is running."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import uuid

import pytest

from taskyard_cli.local.process_group import taskyard_command
from tests.mesh import ROOT, SERVICES, Mesh, eventually_sync

ECHO = json.dumps({"steps": [{"id": "say", "capability": "echo", "input": {"value": "hello"}}]})
SLOW = json.dumps({"steps": [{"id": "say", "capability": "echo", "input": {"value": 1, "delay_ms": 50_000}}]})


@pytest.fixture
def task_id():
    return uuid.uuid4().hex


def test_piped_run_prints_the_answer_alone(mesh):
    done = mesh.command("run", "-", input="What is 6 * 7?")
    assert done.returncode == 0, done.stderr
    assert "42" in done.stdout
    assert "\x1b" not in done.stdout


def test_on_a_terminal_run_shows_the_tree_and_then_the_answer(mesh):
    screen, terminal = pty.openpty()
    environment = mesh.env | {"TERM": "xterm"}
    with subprocess.Popen(taskyard_command("run", ECHO), stdout=terminal, env=environment, cwd=mesh.folder) as run:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:  # Linux ends a pty with EIO.
            while chunk := output.read(65536):
                shown += chunk
    tree, _, answer = shown.decode().rpartition("say: echo")
    assert run.returncode == 0
    assert "✓" in tree
    assert answer.count("hello") == 2  # The step's input, and then the answer.


@pytest.mark.parametrize(
    ("arguments", "status", "code"),
    [
        ([ECHO, "--dry-run"], "planned", 0),
        (['{"steps": [{"capability": "teleport"}]}'], "failed", 2),
        (['{"steps": '], "rejected", 1),
    ],
)
def test_the_exit_code_follows_the_status(mesh, arguments, status, code):
    done = mesh.command("run", "--json", *arguments)
    assert (json.loads(done.stdout)["status"], done.returncode) == (status, code)


def test_a_finished_task_can_be_looked_up_and_tailed_but_not_cancelled(mesh, task_id):
    me = ("--caller", "looker")
    assert mesh.command("run", ECHO, "--task-id", task_id, *me).returncode == 0
    assert f"Task {task_id}: completed" in mesh.command("status", task_id, *me).stdout
    events = [json.loads(line) for line in mesh.command("tail", task_id, "--json", *me).stdout.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("taskyard.start", "taskyard.finish")
    late = mesh.command("cancel", task_id, *me)
    assert (late.returncode, late.stdout) == (2, f"Task {task_id} had already ended: completed.\n")

    def listed():
        overview = json.loads(mesh.command("status", "--json", "--owner", "looker").stdout)
        return task_id in [task["task_id"] for task in overview["tasks"]] and overview

    overview = eventually_sync(listed)
    assert {service["name"] for service in overview["services"] if service["replicas"]} >= set(SERVICES)


def test_ctrl_c_and_cancel_each_stop_a_running_task(mesh, task_id):
    tail = mesh.start_command("tail", "--caller", task_id)
    tail.wait_for_log("Following")
    runs = [mesh.start_command("run", SLOW, "--json", "--caller", task_id, "--task-id", name) for name in "ab"]
    tail.wait_for_log(lambda log: "a  dispatch" in log and "b  dispatch" in log)
    runs[0].signal(signal.SIGINT)
    assert mesh.command("cancel", "b", "--caller", task_id).returncode == 0
    for run in runs:
        assert run.wait() == 2
        assert '"status":"cancelled"' in run.log()
    tail.wait_for_log(lambda log: log.count("finish    cancelled") == 2)
    assert tail.terminate() == 0


def test_an_unknown_task_is_not_found(mesh):
    done = mesh.command("status", "never-sent", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "not_found")


def test_list_tools_shows_what_each_takes(mesh):
    rows = [line.split() for line in mesh.command("list-tools").stdout.splitlines()]
    assert ["calculator", "calculator", "utility-agent", "calc:eval", "low", "expression"] in rows


def test_bench_reports_speed_and_memory(mesh):
    done = mesh.command("bench", "--json", "--tasks", "8", "--in-flight", "4")
    scenarios = json.loads(done.stdout)["scenarios"]
    assert {figure["name"] for figure in scenarios["memory"]} >= set(SERVICES)
    assert [figure["unit"] for figure in scenarios["latency"] + scenarios["throughput"]] == ["ms", "ms", "tasks/s"]
    assert all(figure["value"] > 0 for figures in scenarios.values() for figure in figures)


def test_the_example_client_follows_a_task(mesh):
    mesh.admit("caller", "me")
    command = [sys.executable, ROOT / "examples" / "client.py", "What is 6 * 7?"]
    printed = subprocess.check_output(command, env=mesh.env, cwd=mesh.folder, text=True, timeout=60)
    events, _, answer = printed.partition("taskyard.finish\n")
    assert events.startswith("taskyard.start\n")
    assert "42" in answer


def test_the_typed_example_says_what_each_step_does(mesh):
    mesh.admit("caller", "me")
    command = [sys.executable, ROOT / "examples" / "typed_events.py", "What is 6 * 7?"]
    printed = subprocess.check_output(command, env=mesh.env, cwd=mesh.folder, text=True, timeout=60)
    assert printed == "calculator goes to calculator.\nThe task is completed.\n"


def test_a_live_mesh_with_the_example_agents(bare_mesh):
    examples = (ROOT / "examples" / "agent.py", ROOT / "examples" / "inventory")
    bare_mesh.serve("planner", "router", "scoper", *examples, env={"DEMO_MODE": None, "TASKYARD_EMBEDDINGS": "off"})
    steps = [
        {"id": "count", "capability": "count-words", "input": {"text": "to be or not"}},
        {"id": "stock", "capability": "stock-level", "input": {"sku": "BOLT-8"}},
    ]
    results = json.loads(bare_mesh.command("run", "--json", json.dumps(steps)).stdout)["results"]
    assert (results["count"]["output"]["words"], results["stock"]["output"]["units"]) == (4, 1200)

    refused = bare_mesh.command("run", "--demo", "What time is it?")
    assert refused.returncode == 1
    assert "the mesh at NATS_URL is live" in refused.stderr

    doctor = bare_mesh.command("doctor", "--json")
    levels = {check["name"]: check["level"] for check in json.loads(doctor.stdout)["checks"]}
    assert doctor.returncode == 0
    assert [levels[name] for name in ("planner", "router", "auditor", "inventory")] == [
        "ok",
        "warning",
        "warning",
        "ok",
    ]


def test_with_nothing_at_nats_url_doctor_still_checks_the_machine(tmp_path):
    with Mesh(tmp_path, {"TASKYARD_POLCY": "policy.yaml"}, nats=False) as mesh:
        doctor = mesh.command("doctor", "--json")
        run = mesh.command("run", "What time is it?")
    checks = {check["name"]: check for check in json.loads(doctor.stdout)["checks"]}
    assert [checks[name]["level"] for name in ("python", "nats-server", "mesh")] == ["ok", "ok", "problem"]
    assert "Did you mean TASKYARD_POLICY?" in checks["settings"]["message"]
    assert (doctor.returncode, run.returncode) == (2, 2)
    assert run.stderr.startswith("taskyard: Cannot connect to NATS")


def test_soak_samples_each_service_as_the_tasks_go_by(mesh):
    scenarios = json.loads(mesh.command("bench", "soak", "--json", "--tasks", "20").stdout)["scenarios"]
    sampled = [figure["name"] for figure in scenarios["soak"] if figure["name"].startswith("planner")]
    assert sampled == [*(f"planner after {count}" for count in range(0, 21, 2)), "planner, growth in second half"]
    assert list(scenarios) == ["soak"]
