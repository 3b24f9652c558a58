"""`init`, `caller`, `agent` and `up --secure`, as an operator uses them."""

import json
import re
import ssl

import nats
import pytest

from taskyard import TaskyardError
from taskyard_cli.admin.identity.api_keys import add_key
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.admin.identity.withdrawing import withdraw
from taskyard_cli.local.server.nats_server import READY_LINE
from tests.mesh import ROOT, Mesh, eventually, nats_server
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
    machine.serve("planner", "router", "scoper", "auditor", "utility-agent", env=login)

    ran = machine.command("run", ECHO, env={"NATS_CREDS": str(creds / "caller-local.creds")})
    found = problems(machine.command("doctor", "--json", env=login))

    assert ran.returncode == 0
    assert set(found) == {"caller-lacking", "caller-nosy", "caller-insider", "agent-finance-agent"}
    assert "lacks taskyard.events.lacking.>" in found["caller-lacking"]
    assert "others' subjects" in found["caller-nosy"]
    assert "shares the mesh's account" in found["caller-insider"]
    assert "response type stream" in found["agent-finance-agent"]


async def test_a_password_is_rotated_and_a_removed_name_goes_to_nobody_even_after_a_restore(tmp_path):
    async def status(login):
        async with await nats.connect(mesh.url, **login, allow_reconnect=False) as alice:
            reply = await alice.request("taskyard.control.alice.get", b'{"task_id": "kept"}', 20)
            return json.loads(reply.data)["status"]

    with Mesh(tmp_path / "first", QUICK, nats=False) as mesh:
        up(mesh, "--secure")
        mesh.env["NATS_CREDS"] = str(mesh.data / "credentials")
        old = json.loads(mesh.command("caller", "add", "alice", "--json").stdout)
        assert mesh.command("run", ECHO, "--caller", "alice").returncode == 0

        new = json.loads(mesh.command("caller", "rotate", "alice", "--json").stdout)
        assert await status(new) == "completed"
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await status(old)

        mesh.command("api-key", "add", "alice")
        assert mesh.command("caller", "remove", "alice").returncode == 0
        assert json.loads(mesh.command("api-key", "list", "--json").stdout) == {"keys": []}
        for command in ("caller", "api-key"):
            refused = mesh.command(command, "add", "alice")
            assert (refused.stdout, "alice was removed" in refused.stderr) == ("", True)
        assert mesh.command("backup", tmp_path / "mesh.zip").returncode == 0

    with Mesh(tmp_path / "second", QUICK) as mesh:
        Registry(mesh.data).add_caller("alice")
        assert "is removed too" in mesh.command("restore", tmp_path / "mesh.zip").stderr
        assert "alice was removed" in mesh.command("caller", "add", "alice").stderr


def test_a_removed_agent_s_name_and_one_that_had_only_api_keys_are_not_issued_again(tmp_path):
    registry = Registry(tmp_path)
    first = registry.add_agent("billing")
    assert registry.rotate("agent", "billing") == registry.add_agent("billing") != first
    add_key(tmp_path / "api-keys.json", "team/bob")

    assert [withdraw(registry, *who) for who in (("agent", "billing"), ("caller", "team/bob"), ("caller", "x"))] == [
        True,
        True,
        False,
    ]
    assert registry.removed.identities() == ["agent-billing", "caller-team/bob"]
    with pytest.raises(TaskyardError, match="billing was removed"):
        registry.add_agent("billing")
    with pytest.raises(TaskyardError, match="has no agent"):
        registry.rotate("agent", "billing")
    (tmp_path / "removed" / "agent-billing.json").unlink()
    assert registry.add_agent("billing").password != first.password


async def test_the_second_form_of_acknowledgement_is_granted_and_doctor_tries_it(tmp_path):
    mesh = Mesh(tmp_path, QUICK, secure=True)
    with (mesh.data / "nats.conf").open("a") as configuration:
        configuration.write("\nfeature_flags { js_ack_fc_v2: true }\n")
    granted = mesh.registry.accounts_file.read_text()
    # The auditor's and finance-agent's accounts lack the grant, and websearch-agent's is cut short. The scoper's
    # permissions are those of the first release too.
    wrong = re.sub(r"\$JS\.ACK\.\*\.\*(\.[\w*]+\.(auditor|finance-agent))", r"$JS.OTHER\1", granted)
    wrong = wrong.replace("catalog.policy.pins", "catalog.policy.other")
    mesh.registry.accounts_file.write_text(wrong.replace("websearch-agent.*.*.*.*.>", "websearch-agent.>"))

    with mesh:
        scoper = mesh.serve("scoper")
        scoper.wait_for_log("The catalog does not have the policy's pins")
        scoper.kill()
        found = problems(mesh.command("doctor", "--json"))
        assert "lacks $JS.ACK.*.*.TASKYARD_JOURNAL.auditor." in found["auditor"]
        assert "lacks $JS.ACK.*.*.TASKYARD_STEPS.finance-agent." in found["agent-finance-agent"]
        assert "others' subjects, such as $JS.ACK.TASKYARD_STEPS.not-" in found["agent-websearch-agent"]
        assert "lacks $KV.taskyard_catalog.policy.pins" in found["scoper"]
        assert "agent-utility-agent" not in found

        mesh.kill_nats()
        mesh.registry.prepare()
        mesh.start_nats()
        mesh.serve("planner", "router", "scoper", "auditor", "utility-agent")
        assert mesh.command("run", ECHO).returncode == 0
        async with await mesh.connect("planner", "") as inside:

            async def acknowledged(stream, consumer):
                info = await inside.jetstream().consumer_info(stream, consumer)
                return info.ack_floor.stream_seq == info.delivered.stream_seq > 0

            await eventually(lambda: acknowledged("TASKYARD_STEPS", "utility-agent"))
            await eventually(lambda: acknowledged("TASKYARD_JOURNAL", "auditor"))
        assert problems(mesh.command("doctor", "--json")) == {}
