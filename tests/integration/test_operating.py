"""What an operator sees: `doctor`, `status --watch` and the link to a trace."""

import json
import subprocess

import pytest

from taskyard.config.settings import load_settings
from taskyard_cli.admin.identity.registry import Registry
from taskyard_cli.client.mesh_status import MeshStatus, ReplicaStatus, ServiceStatus
from taskyard_cli.client.watch import Rates
from taskyard_cli.commands.mesh import checks
from taskyard_cli.local.process_group import ProcessGroup
from taskyard_cli.local.server.nats_server import HOST, READY_LINE
from tests.mesh import Mesh, eventually, nats_server
from tests.probing import PROBE, QUICK, plan, step

JAEGER = "http://127.0.0.1:16686/jaeger"


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    """Live, with no provider's key. Every provider's address is a closed port."""
    env = QUICK | {"TASKYARD_JAEGER_URL": f"{JAEGER}/", "DEMO_MODE": None, "TASKYARD_SEARXNG_URL": None}
    with Mesh(tmp_path_factory.mktemp("operated"), env, secure=True) as running:
        running.admit("agent", "probe")
        running.serve("planner", "router", "scoper", "auditor", "utility-agent", "websearch-agent")
        yield running


def doctor(mesh, level="problem", *options, **env):
    ran = mesh.command("doctor", "--json", *options, env=env)
    found = json.loads(ran.stdout)["checks"]
    assert ran.returncode == (2 if any(check["level"] == "problem" for check in found) else 0)
    return {check["name"]: check["message"] for check in found if check["level"] == level}


async def test_a_step_waits_for_an_agent_with_no_replica_and_doctor_says_so(mesh):
    mesh.serve(PROBE).terminate()
    async with mesh.client("local") as client:
        task_id = await client.submit(plan(step("w", "write")))

        async def backlog():
            services = (await client._connection.request("status"))["services"]
            return next(service["backlog"] for service in services if service["name"] == "probe")

        await eventually(backlog)
        assert doctor(mesh) == {
            "probe": "It has no replica, and has 1 message waiting. Start one with `taskyard serve`."
        }
        mesh.serve(PROBE)
        assert (await client.wait(task_id, timeout=60)).status == "completed"


def test_doctor_names_wrong_credentials_and_missing_keys(mesh, tmp_path):
    wrong = tmp_path / "wrong.json"
    wrong.write_text(json.dumps({"user": "local", "password": "guess"}))
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys" / "token.key").write_text("not a key")
    (tmp_path / "audit.head").write_bytes((mesh.data / "audit.head").read_bytes())

    found = doctor(mesh, "problem", "--data", str(tmp_path), NATS_CREDS=str(wrong))

    assert "wants other credentials" in found["mesh"]
    assert "audit.key is missing" in found["keys"]
    assert "token.key is not an Ed25519 private key" in found["keys"]
    assert "TASKYARD_TAVILY_API_KEY" in doctor(mesh, "warning")["providers"]


def test_doctor_warns_of_a_lost_token_key_and_not_of_a_server_that_it_does_not_need(tmp_path, monkeypatch):
    Registry(tmp_path).prepare()
    (tmp_path / "keys" / "token.key").unlink()
    monkeypatch.setattr(checks, "find_nats_server", lambda _: None)

    settings = load_settings({"TASKYARD_DATA": str(tmp_path), "NATS_URL": f"nats://{HOST}:1"})
    found = {check.name: check for check in checks.check_machine(settings)}

    assert (found["keys"].level, found["nats-server"].level) == ("warning", "ok")
    assert "token.key is missing" in found["keys"].message


def test_doctor_and_backup_name_a_nats_with_no_jetstream(tmp_path):
    group = ProcessGroup()
    with Mesh(tmp_path, nats=False) as mesh:
        server = group.start([str(nats_server().path), "-a", HOST, "-p", str(mesh.port)], {}, subprocess.PIPE)
        try:
            assert any(READY_LINE.encode() in line for line in server.stdout)
            assert "has no JetStream" in doctor(mesh)["mesh"]
            assert "has no JetStream" in mesh.command("backup", "backup.zip").stderr
        finally:
            group.kill()
            server.communicate()


async def test_watch_shows_work_and_errors_as_they_happen(mesh):
    watch, piped = mesh.start_command("status", "--watch", "--json"), mesh.start_command("status", "--watch")

    def rows():
        looks = [json.loads(line) for line in watch.log().split("\n")[:-1]]
        return [row for look in looks for row in look["services"] if row["name"] == "utility-agent"]

    first = (await eventually(rows))[0]
    async with mesh.client("local") as client:
        assert (await client.ask(plan(step("c", "calculator", expression="1 / 0")))).status == "failed"
    await eventually(lambda: [row for row in rows() if row["rate"] and row["errors"] == first["errors"] + 1])
    piped.wait_for_log("utility-agent")

    assert (first["replicas"], first["rate"]) == (1, None)
    assert (watch.terminate(), piped.terminate()) == (0, 0)
    assert piped.log().splitlines()[1].split() == ["SERVICE", "REPLICAS", "BACKLOG", "RATE/S", "ERRORS"]
    assert "\x1b" not in piped.log()


def test_a_rate_makes_no_jump_when_replicas_come_go_or_restart():
    rates = Rates()

    def rate(now, **totals):
        replicas = [ReplicaStatus(name, handled=total) for name, total in totals.items()]
        return rates.rows(MeshStatus([ServiceStatus("agent", replicas)]), now)[0].rate

    seen = [rate(0, a=100), rate(2, a=110, b=900), rate(4, a=120), rate(6, a=4, b=940)]

    assert seen == [None, 5, 5, 12]


async def test_a_result_links_to_its_trace_and_the_journal_does_not(mesh):
    task = json.dumps(plan(step("e", "echo", value=1), task_id="linked"))
    plain = await mesh.connect("local")
    asked, rejected, got = [
        json.loads((await plain.request(f"taskyard.{subject}", body.encode(), timeout=30)).data)
        for subject, body in (
            ("ask.local", task),
            ("ask.local", "{"),
            ("control.local.get", '{"task_id": "linked", "events": true}'),
        )
    ]
    await plain.close()

    for result in (asked, rejected, got):
        assert result["trace_url"] == f"{JAEGER}/trace/{result['trace_id']}"
    assert JAEGER not in json.dumps(got["events"])
    assert f"Trace {asked['trace_url']}\n" in mesh.command("status", "linked").stdout
    ran = mesh.command("run", task)
    assert (asked["trace_url"] in ran.stderr, asked["trace_url"] in ran.stdout) == (True, False)
