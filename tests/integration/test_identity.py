"""`init`, `caller`, `agent` and `up --secure`, as an operator uses them."""

import json
import re
import ssl

import nats
import pytest

from taskyard_cli.runner.nats_server import READY_LINE
from tests.mesh import ROOT, Mesh, nats_server
from tests.operator_mode import write_operator_mode
from tests.probing import QUICK, plan, step

FEW = [f"--scale={name}=0" for name in ("finance-agent", "websearch-agent")]
ECHO = json.dumps(plan(step("a", "echo", value=1), task_id="kept"))


@pytest.fixture
def machine(tmp_path):
    with Mesh(tmp_path, QUICK, nats=False) as mesh:
        yield mesh


def up(machine, *options):
    process = machine.start_command("up", "--demo", "--port", str(machine.port), *FEW, *options)
    process.wait_for_log(lambda log: re.search(r"^ready \w+://", log, re.MULTILINE))
    return process


def serve_nats(machine, configuration):
    (path := machine.folder / "own.conf").write_text(configuration)
    machine._start("nats-server", nats_server().configured(path, machine.port), None, bool).wait_for_log(READY_LINE)


def problems(done):
    return {
        check["name"]: check["message"] for check in json.loads(done.stdout)["checks"] if check["level"] == "problem"
    }


async def test_a_secure_mesh_takes_callers_and_agents_while_it_runs_and_keeps_an_open_mesh_s_tasks(machine):
    opened = up(machine)
    before = machine.command("run", ECHO, "--json", "--caller", "early")
    opened.terminate()
    machine.command("caller", "add", "early")
    up(machine, "--secure")
    everyone = {"NATS_CREDS": str(machine.data / "credentials")}

    issued = json.loads(machine.command("caller", "add", "alice", "--data", machine.data, "--json").stdout)
    machine.command("agent", "add", "text-agent")
    machine.serve(ROOT / "examples" / "agent.py", env=everyone)

    assert list(issued) == ["user", "password", "inbox_prefix"]
    async with await nats.connect(machine.url, **issued) as alice:
        task = json.dumps(plan(step("a", "count-words", text="one two"))).encode()
        assert json.loads((await alice.request("taskyard.ask.alice", task, 20)).data)["status"] == "completed"
    assert machine.command("status", "kept", "--json", "--caller", "early", env=everyone).stdout == before.stdout
    assert machine.command("replay", "kept", "--json", "--caller", "early", env=everyone).stdout == before.stdout
    assert machine.command("status", "kept", "--owner", "early", env=everyone).returncode == 0
    as_alice = {"NATS_CREDS": str(machine.data / "credentials" / "caller-alice.json")}
    assert "Only an operator" in machine.command("status", "kept", "--owner", "early", env=as_alice).stderr
    assert "speak as 'early'" in machine.command("status", "kept", "--caller", "early", env=as_alice).stderr
    assert problems(machine.command("doctor", "--json", env=everyone)) == {}
    assert "NATS_CREDS" in problems(machine.command("doctor", "--json"))["mesh"]

    machine.command("caller", "remove", "alice")
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(machine.url, **issued, allow_reconnect=False)
    private = [
        *(machine.data / "credentials").iterdir(),
        machine.data / "accounts.conf",
        *machine.data.glob("keys/*.key"),
    ]
    assert {path.stat().st_mode & 0o077 for path in private} == {0}


async def test_tls_is_used_once_there_is_a_certificate(machine):
    assert machine.command("init", "--tls", "mesh.example").returncode == 0
    assert f"ready tls://127.0.0.1:{machine.port}" in up(machine, "--secure").log()
    login = {"NATS_CREDS": str(machine.data / "credentials")}
    authority = machine.data / "tls" / "ca.pem"

    assert machine.command("run", ECHO, env=login | {"NATS_CA": str(authority)}).returncode == 0
    assert "Set NATS_CA" in machine.command("run", ECHO, env=login).stderr
    issued = json.loads(machine.command("caller", "add", "alice", "--json").stdout)
    trusting = ssl.create_default_context(cafile=authority)
    async with await nats.connect(machine.url, **issued, tls=trusting, tls_hostname="mesh.example") as alice:
        assert json.loads((await alice.request("taskyard.ask.alice", ECHO.encode(), 20)).data)["status"] == "completed"


def test_an_open_mesh_cannot_be_made_public(machine):
    assert [machine.command("up", *options).returncode for options in (["--public"], ["--public", "--secure"])] == [
        1,
        1,
    ]


def test_an_existing_nats_with_creds_files_serves_a_mesh_and_doctor_names_what_it_lacks(machine):
    for name in ("lacking", "nosy", "insider"):
        machine.command("caller", "add", name)
    accounts = json.loads(machine.command("init", "--json").stdout)["accounts"]
    assert "password" not in json.dumps(accounts)
    accounts["caller-lacking"]["imports"].pop(1)
    accounts["caller-nosy"]["imports"][1]["stream"]["subject"] = "taskyard.events.>"
    accounts["TASKYARD"]["exports"].append({"stream": "taskyard.events.>"})
    accounts["TASKYARD"]["exports"] = [
        {"service": export["service"]}
        if export.get("service", "").endswith("NEXT.TASKYARD_STEPS.finance-agent")
        else export
        for export in accounts["TASKYARD"]["exports"]
        if not export.get("stream", "").startswith("taskyard.events.") or export["stream"] == "taskyard.events.>"
    ]
    accounts["TASKYARD"]["users"].append(accounts["caller-insider"]["users"].pop())
    (creds := machine.folder / "creds").mkdir()
    serve_nats(machine, write_operator_mode(accounts, creds, machine.folder / "store"))
    login = {"NATS_CREDS": str(creds)}
    machine.serve("planner", env=login)  # First, as docs/security.md says for this mode.
    machine.serve("router", "scoper", "auditor", "utility-agent", env=login)

    ran = machine.command("run", ECHO, env={"NATS_CREDS": str(creds / "caller-local.creds")})
    found = problems(machine.command("doctor", "--json", env=login))

    assert ran.returncode == 0
    assert set(found) == {"caller-lacking", "caller-nosy", "caller-insider", "agent-finance-agent"}
    assert "lacks taskyard.events.lacking.>" in found["caller-lacking"]
    assert "others' subjects" in found["caller-nosy"]
    assert "shares the mesh's account" in found["caller-insider"]
    assert "response type stream" in found["agent-finance-agent"]
