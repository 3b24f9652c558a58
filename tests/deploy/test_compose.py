"""compose.yaml: what it says, its services as local processes, and the real stack where there is an engine."""

import hmac
import io
import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from zipfile import ZipFile

import httpx
import nats
import pytest
import yaml

from taskyard import TaskyardError
from taskyard.contract.subjects import MESH_SERVICES
from taskyard.testing import ScriptedModel
from taskyard_cli import plugins
from taskyard_cli.admin.identity.registry import Registry
from tests.collector import Collector
from tests.conftest import _docker_answers
from tests.deploy import dockerfile
from tests.deploy.containers import OVERRIDE, Stack, resolve, served
from tests.mesh import ROOT, eventually_sync
from tests.postgres import running_postgres

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(400)]

QUESTION = "What is the stock price of AAPL?"
SECRETS = {"SIGNING_KEY": "a-signing-key", "TASKYARD_FINNHUB_API_KEY": "for-finance", "BRAVE_API_KEY": "for-search"}
SECRETS |= {"TASKYARD_MODEL_API_KEY": "for-the-model", "ANTHROPIC_API_KEY": "for-another-model"}
SECRETS |= {"TASKYARD_OIDC_CLIENT_SECRET": "for-the-gateway"}
OPTIONAL = ("--profile", "model", "--profile", "knowledge", "--profile", "bridge")
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("shout")
server.tool("loudly")(lambda text: text.upper())
server.run()
"""
WRITTEN = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
PROFILES = {profile for service in WRITTEN.values() for profile in service.get("profiles", ())}


@pytest.fixture(scope="module")
def everything():
    return resolve("-f", OVERRIDE, "--profile", "*", **SECRETS)


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def stack(tmp_path_factory, collector):
    """What `up` starts with the override. Tests may add to it."""
    services = resolve("-f", OVERRIDE, "--profile", "commands", **SECRETS, TASKYARD_LEASE_SECONDS="5")
    port = httpx.URL(collector.env["http/protobuf"]["OTEL_EXPORTER_OTLP_ENDPOINT"]).port
    with Stack(tmp_path_factory.mktemp("stack"), services, collector=port) as running:
        running.up(*served(services))
        yield running


def replicas(stack):
    status = json.loads(stack.run("admin", "status", "--json").stdout)
    return {service["name"]: len(service["replicas"]) for service in status["services"]}


def test_up_starts_the_mesh_and_what_watches_it():
    services = resolve()
    assert services.keys() - served(services) == {"init", "nats", "proxy", "jaeger", "prometheus"}
    assert all(services[name]["command"] == ["serve", name] for name in served(services))
    assert {*MESH_SERVICES, "gateway", "finance-agent", "websearch-agent", "utility-agent"} <= services.keys()
    assert plugins.services().keys() <= WRITTEN.keys()
    assert services["planner"]["environment"]["DEMO_MODE"] == "1"
    live = resolve(DEMO_MODE="0")
    assert {live[name]["environment"]["DEMO_MODE"] for name in served(live)} == {"0"}


def test_demo_waits_for_every_service_that_up_starts(everything):
    awaited = everything["demo"]["depends_on"]
    assert awaited.keys() == set(served(resolve(*OPTIONAL)))
    assert {name for name, how in awaited.items() if how["required"]} == set(served(resolve()))


@pytest.mark.parametrize("profile", sorted(PROFILES | {"postgres", "searxng", "grafana", *OPTIONAL[1::2]}))
def test_a_profile_adds_its_services(profile):
    added = resolve("--profile", profile).keys() - resolve().keys()
    assert added
    assert added == {name for name, service in WRITTEN.items() if profile in service.get("profiles", ())}


def test_ports_are_on_loopback_images_are_pinned_and_mounted_files_exist(everything):
    for name, service in everything.items():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        assert service["image"] == everything["init"]["image"] or "." in service["image"].partition(":")[2], name
        for mount in service.get("volumes", ()):
            assert mount["type"] == "volume" or (mount["read_only"] and Path(mount["source"]).exists()), mount


def test_taskyard_runs_unprivileged_on_a_read_only_root(everything):
    assert dockerfile.IMAGE["USER"] == everything["nats"]["user"] == "10001:10001"
    for name, service in everything.items():
        if service["image"] == everything["init"]["image"]:
            assert (service["read_only"], service["cap_drop"], service.get("user")) == (True, ["ALL"], None), name


def test_a_secret_setting_goes_to_its_own_service_alone(everything):
    holders = {
        variable: [name for name, service in everything.items() if value in service.get("environment", {}).values()]
        for variable, value in SECRETS.items()
    }
    owners = ("signing-agent", "finance-agent", "websearch-agent", "model-agent", "model-agent", "gateway")
    assert list(holders.values()) == [[owner] for owner in owners]


@pytest.mark.parametrize(
    ("variable", "owner"),
    [
        ("TASKYARD_SKILLS", "model-agent"),
        ("TASKYARD_SYSTEM_PROMPT", "model-agent"),
        ("TASKYARD_KNOWLEDGE", "knowledge-agent"),
        ("TASKYARD_MCP_CONFIG", "bridge-agent"),
    ],
)
def test_a_path_on_the_host_is_mounted_read_only_for_its_agent_alone(everything, variable, owner):
    services = resolve("--profile", "*", **{variable: "my files: 1"})
    mounts = [
        (name, mount["target"], mount["read_only"])
        for name, service in services.items()
        for mount in service.get("volumes", ())
        if mount["source"] == str(ROOT / "my files: 1")
    ]
    assert mounts == [(owner, services[owner]["environment"][variable], True)]
    assert everything[owner]["environment"][variable] == ""


def test_the_proxy_leads_from_the_public_address_to_the_gateways():
    services = resolve(GATEWAY_PORT="8123", TASKYARD_TRUSTED_PROXIES="172.18.0.1")
    (published,), settings = services["proxy"]["ports"], services["gateway"]["environment"]
    configuration = (ROOT / "deploy" / "compose" / "proxy.conf").read_text()

    assert settings["TASKYARD_PUBLIC_URL"] == f"http://{published['host_ip']}:{published['published']}"
    assert f"listen 0.0.0.0:{published['target']};" in configuration
    assert f" {settings['TASKYARD_HTTP_ADDRESS'].replace('0.0.0.0', 'gateway')};" in configuration
    assert "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;" in configuration
    assert settings["TASKYARD_TRUSTED_PROXIES"] == "proxy,172.18.0.1"


@pytest.mark.parametrize(
    ("variables", "service", "agent"),
    [({}, "40s", "15m40s"), ({"TASKYARD_DRAIN_SECONDS": "100", "LONGEST_TOOL_SECONDS": "3600"}, "1m55s", "1h1m55s")],
)
def test_the_time_to_stop_covers_the_drain_and_an_agent_s_longest_tool(variables, service, agent):
    services = resolve("-f", OVERRIDE, "--profile", "*", **SECRETS, **variables)

    for name in served(services):
        assert services[name]["stop_grace_period"] == (agent if name.endswith("-agent") else service), name


def test_nothing_in_dotenv_opens_the_gateway():
    given = resolve(TASKYARD_GATEWAY_OPEN="1", TASKYARD_GATEWAY_TOKEN="token")["gateway"]["environment"]

    assert not given.keys() & {"TASKYARD_GATEWAY_OPEN", "TASKYARD_GATEWAY_TOKEN"}


def test_prometheus_can_find_every_replica(everything):
    (job,) = yaml.safe_load((ROOT / "deploy" / "compose" / "prometheus.yaml").read_text())["scrape_configs"]
    (discovery,) = job["dns_sd_configs"]
    for name in served(everything):
        assert everything[name]["networks"]["default"]["aliases"] == discovery["names"]
        assert everything[name]["environment"]["TASKYARD_MONITOR_ADDRESS"] == f"0.0.0.0:{discovery['port']}"


def test_a_data_folder_is_split_from_the_start_or_never(tmp_path):
    whole, split = Registry(tmp_path / "whole"), Registry(tmp_path / "split")
    whole.prepare()
    split.split([])
    with pytest.raises(TaskyardError, match="holds the keys of a mesh that is not split"):
        whole.split([])
    with pytest.raises(TaskyardError, match="was split"):
        split.prepare()
    with pytest.raises(TaskyardError, match="cannot name an agent"):
        split.split(["../scoper"])


def test_demo_answers_and_leaves_a_trace(stack, collector):
    assert "AAPL" in stack.run("demo", QUESTION).stdout
    result = json.loads(stack.run("demo", "--json", "-", input=(ROOT / "examples/demo-task.json").read_text()).stdout)
    assert (result["status"], result["demo"]) == ("completed", True)
    eventually_sync(lambda: {"planner", "utility-agent"} <= {s.service for s in collector.trace(result["trace_id"])})


def test_nats_syncs_and_has_a_limit_below_its_disk(stack):
    limits = httpx.get(f"http://127.0.0.1:{stack.ports[8222]}/jsz", trust_env=False).json()["config"]

    assert limits["sync_always"]
    assert 0.5 < limits["max_storage"] / shutil.disk_usage(stack.folder).free < 1


def through(replica, key, path="/responses", **body):
    url = f"http://{replica.environment['TASKYARD_HTTP_ADDRESS']}{path}"
    options = {"headers": {"Authorization": f"Bearer {key}"} if key else {}, "timeout": 60, "trust_env": False}
    return httpx.post(url, json=body, **options) if body else httpx.get(url, **options)


def first_key(stack):
    return (stack.volume("state") / "local.api-key").read_text().strip()


def test_the_gateway_takes_the_first_key_and_those_that_admin_issues(stack):
    gateway = stack.containers["gateway"][-1]
    alice = json.loads(stack.run("admin", "api-key", "add", "alice", "--json").stdout)

    assert through(gateway, None, input=QUESTION).status_code == 401
    for key in (first_key(stack), alice["key"]):
        assert through(gateway, key, input=QUESTION).json()["status"] == "completed"
        assert not any(key.encode() in path.read_bytes() for path in gateway.files().values())
    stack.run("admin", "api-key", "revoke", alice["id"])
    assert through(gateway, alice["key"], input=QUESTION).status_code == 401


def test_eval_scores_the_labelled_tasks(stack):
    assert "accuracy" in stack.run("eval").stdout.lower()
    stack.run("eval", "evals/tasks.jsonl", "--dry-run", "--min-accuracy", "0.8")


def test_the_override_adds_an_agent_with_its_secret(stack):
    task = {"steps": [{"id": "sign", "capability": "sign-message", "input": {"message": "paid"}}]}
    result = json.loads(stack.run("demo", "--json", json.dumps(task)).stdout)
    signature = hmac.new(SECRETS["SIGNING_KEY"].encode(), b"paid", "sha256").hexdigest()
    assert result["results"]["sign"]["output"] == {"signature": signature}


def test_each_service_sees_only_its_own_credentials_and_keys(stack):
    issued = [json.loads(path.read_text()) for path in (stack.volume("state") / "credentials").iterdir()]
    own_keys = {"scoper": {"/data/keys/token.key"}, "auditor": {"/data/keys/audit.key"}}
    for name in ("nats", *served(stack.services)):
        seen = {inside: path.read_bytes() for inside, path in stack.containers[name][0].files().items()}
        assert {inside for inside, text in seen.items() if b"PRIVATE KEY" in text} == own_keys.get(name, set())
        known = [login["user"] for login in issued if any(login["password"].encode() in text for text in seen.values())]
        assert known == ([login["user"] for login in issued] if name == "nats" else [f"service.{name}"])


def test_a_read_only_folder_is_not_written_to(stack):
    stack.run("demo", QUESTION)
    for name, service in stack.services.items():
        given = {"credentials.json", *(("api-keys.json", "api-keys.json.lock") if name == "gateway" else ())}
        for mount in service.get("volumes", ()):
            if mount["type"] == "volume" and mount.get("read_only"):
                folder = stack.volume(mount["source"]) / mount["volume"]["subpath"]
                assert {path.name for path in folder.iterdir()} == given


def test_a_second_start_keeps_keys_and_credentials(stack):
    def secrets():
        found = stack.volume("state").rglob("*")
        return {path: path.read_bytes() for path in found if re.search(r"\.key$|credentials\.|api-key", path.name)}

    before = secrets()
    stack.run("init")
    assert secrets() == before


def test_every_service_but_the_auditor_scales(stack):
    names = [name for name in served(stack.services) if name != "auditor"]
    for name in names:
        assert not stack.services[name].keys() & {"container_name", "hostname"}
        assert all("-" in port.get("published", "-") for port in stack.services[name].get("ports", ()))
    stack.up(*names, *["finance-agent"] * 3)
    expected = dict.fromkeys(names, 2) | {"finance-agent": 5, "auditor": 1}
    assert replicas(stack).items() >= expected.items()
    made = through(stack.containers["gateway"][0], first_key(stack), input=QUESTION).json()
    for name in names:
        assert stack.containers[name][0].process.terminate() == 0
    assert through(stack.containers["gateway"][1], first_key(stack), f"/responses/{made['id']}").json() == made
    assert "AAPL" in stack.run("demo", QUESTION).stdout


def test_a_second_auditor_on_sqlite_refuses_and_says_why(stack):
    second = stack.start("auditor").process
    assert second.wait(120) != 0
    assert "a SQLite audit has one writer" in second.log()
    assert "TASKYARD_AUDIT_DATABASE to a PostgreSQL URL" in second.log()
    assert stack.containers["auditor"][0].healthy()


async def test_a_new_caller_publishes_from_the_host_until_it_is_removed(stack, tmp_path):
    (published,) = stack.services["nats"]["ports"]
    url = f"nats://{published['host_ip']}:{stack.ports[published['target']]}"
    (tmp_path / "alice.json").write_text(issued := stack.run("admin", "caller", "add", "alice", "--json").stdout)
    async with await nats.connect(url, **json.loads(issued)) as connection:
        reply = await connection.request("taskyard.ask.alice", QUESTION.encode(), timeout=60)
    assert json.loads(reply.data)["status"] == "completed"

    def run():
        environment = {"NATS_URL": url, "NATS_CREDS": "alice.json"}
        command = [sys.executable, "-m", "taskyard_cli", "run", "What is 6 * 7?"]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=90)

    assert "42" in run().stdout
    stack.run("admin", "caller", "remove", "alice")
    assert "wants other credentials" in run().stderr
    assert not list(stack.volume("state").rglob("*alice*/*"))
    with ZipFile(io.BytesIO(stack.run("admin", "backup", "-", input=b"").stdout)) as backup:
        assert json.loads(backup.read("removed.json"))["identities"] == ["caller-alice"]


def test_admin_checks_the_mesh_rotates_the_key_and_verifies_the_audit(stack):
    key_id = json.loads(stack.run("admin", "keys", "rotate", "--json").stdout)["key_id"]
    stack.containers["scoper"][-1].process.wait_for_log(key_id)
    stack.run("demo", QUESTION)
    for source in ((), ("--data", "/data/own/auditor")):
        report = json.loads(stack.run("admin", "audit", "verify", "--json", *source).stdout)
        assert (report["verified"], report["events"] > 0) == (True, True)
    assert json.loads(stack.run("admin", "doctor", "--json").stdout)["ok"]


def test_the_optional_agents_serve_what_dotenv_names(tmp_path):
    files = {
        "skills/terse.md": "---\nid: terse\ndescription: Answer briefly.\n---\nUse few words.\n",
        "knowledge/leave.md": "Form IS4443 asks for leave.\n",
        "system.md": "You work for the harbour.\n",
        "mcp.json": json.dumps({"mcpServers": {"shout": {"command": "python", "args": ["-c", MCP_SERVER]}}}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    named = {"SKILLS": "skills", "KNOWLEDGE": "knowledge", "SYSTEM_PROMPT": "system.md", "MCP_CONFIG": "mcp.json"}
    variables = {f"TASKYARD_{name}": str(tmp_path / path) for name, path in named.items()}
    with ScriptedModel({"steps": [], "last": True}, otherwise="It asks for leave.") as model:
        services = resolve(
            "--profile", "commands", *OPTIONAL, **variables, **model.env, TASKYARD_CONTEXT_TOOLS="doc-search"
        )
        with Stack(tmp_path / "stack", services) as new:
            new.up("planner", "router", "scoper", *plugins.OPTIONAL)
            tools = new.run("admin", "list-tools", "--json").stdout
            new.run("demo", json.dumps({"text": "What is IS4443?", "planner": "model"}))

    assert "shout-loudly" in tools
    for name in ("skills/terse.md", "knowledge/leave.md", "system.md"):
        assert files[name].splitlines()[-1] in str(model.requests[0])


def test_a_backup_restores_to_a_new_stack_with_two_auditors_on_postgresql(stack, tmp_path):
    """The server is the tests' own, so the profile's image and socket are not used."""
    task_id = json.loads(stack.run("demo", "--json", QUESTION).stdout)["task_id"]
    backup = stack.run("admin", "backup", "-", input=b"").stdout
    with running_postgres() as postgres:
        variables = {"TASKYARD_AUDIT_DATABASE": postgres.new_database()}
        with Stack(tmp_path, resolve("--profile", "commands", "--profile", "postgres", **variables)) as new:
            new.up("nats")
            new.run("admin", "restore", "-", input=backup)
            new.up(*MESH_SERVICES, "auditor")
            assert replicas(new)["auditor"] == 2
            assert json.loads(new.run("admin", "status", task_id, "--json").stdout)["status"] == "completed"
            assert json.loads(new.run("admin", "audit", "verify", "--json").stdout)["events"] > 0


@pytest.mark.timeout(1800)
def test_the_real_stack(monkeypatch, tmp_path):
    if not (shutil.which("docker") and _docker_answers()):
        pytest.skip("No Docker engine answers.")
    from testcontainers.compose import DockerCompose

    free_ports = dict.fromkeys(("GATEWAY_PORT", "NATS_PORT", "JAEGER_PORT", "PROMETHEUS_PORT"), "0")
    project = {"COMPOSE_PROJECT_NAME": f"taskyard-{uuid.uuid4().hex[:8]}", "COMPOSE_PROFILES": "", "DEMO_MODE": "1"}
    for name, value in (SECRETS | free_ports | project).items():
        monkeypatch.setenv(name, value)
    with DockerCompose(ROOT, ["compose.yaml", str(OVERRIDE)], build=True, env_file=os.devnull) as real:

        def compose(*arguments):
            command = [*real.docker_compose_command(), *arguments]
            return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

        def get(service, port, path):
            return httpx.get(f"http://127.0.0.1:{real.get_service_port(service, port)}{path}", trust_env=False)

        def scraped():
            targets = get("prometheus", 9090, "/api/v1/targets").json()["data"]["activeTargets"]
            return sum(target["health"] == "up" for target in targets)

        result = json.loads(compose("run", "--rm", "-T", "demo", "--json", QUESTION))
        assert result["status"] == "completed"
        eventually_sync(lambda: get("jaeger", 16686, f"/api/v3/traces/{result['trace_id']}").is_success, 60)
        assert "accuracy" in compose("run", "--rm", "-T", "eval").lower()
        login = json.loads(compose("run", "--rm", "-T", "admin", "caller", "add", "alice", "--json"))
        (tmp_path / "alice.json").write_text(json.dumps(login))
        host = {"NATS_URL": f"nats://127.0.0.1:{real.get_service_port('nats', 4222)}", "NATS_CREDS": "alice.json"}
        subprocess.run([sys.executable, "-m", "taskyard_cli", "run", QUESTION], env=host, cwd=tmp_path, check=True)
        compose("up", "--wait", "--scale", "finance-agent=5", "--scale", "gateway=2")
        key = compose("run", "--rm", "-T", "--no-deps", "--entrypoint", "cat", "admin", "local.api-key").strip()
        url = f"http://127.0.0.1:{real.get_service_port('proxy', 8080)}/invocations"
        answer = httpx.post(url, content=QUESTION, headers={"X-API-Key": key}, timeout=60, trust_env=False)
        assert answer.json()["status"] == "completed"
        expected = len(served(resolve("-f", OVERRIDE, **SECRETS))) + 5
        eventually_sync(lambda: scraped() == expected, 120)
