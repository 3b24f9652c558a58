"""What a local mesh keeps from other users of the machine, and from its own processes."""

import asyncio
import json
import re
import shutil
import socket
import stat
import subprocess
import sys
import urllib.request

import nats
import pytest

from taskyard import SyncClient, TaskyardError
from tests.integration.test_runner import SLOW, children, ended, only
from tests.mesh import ROOT, Mesh, eventually_sync, exported_url, ready_url

CORE = ("planner", "router", "scoper", "utility-agent")
ECHO = {"task_id": "kept", "steps": [{"id": "a", "capability": "echo", "input": {"value": 7}}]}


@pytest.fixture
def machine(tmp_path):
    with Mesh(tmp_path, {"NATS_URL": None, "DEMO_MODE": None, "TASKYARD_EMBEDDINGS": "off"}, nats=False) as mesh:
        yield mesh


def admits(url):
    """Whether a plain NATS client gets in."""

    async def connect():
        async def ignore(_):
            pass

        try:
            await (await nats.connect(url, allow_reconnect=False, error_cb=ignore)).close()
        except nats.errors.Error as error:
            assert "Authorization Violation" in str(error)  # noqa: PT017
            return False
        return True

    return asyncio.run(connect())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def is_open_to_others(path):
    try:
        return mode(path) & 0o077
    except FileNotFoundError:  # A running server's temporary file.
        return False


def jetstream_options(data):
    return json.loads((data / "up.conf").read_text().partition("\n")[0].removeprefix("jetstream: "))


def test_a_mesh_needs_its_token_which_its_user_s_programs_find_and_nothing_shows(machine, tmp_path, monkeypatch):
    port = machine.port
    early = machine.serve("utility-agent", env={"NATS_URL": machine.url}, wait=False)
    early.wait_for_log("NATS at")
    env = {"TASKYARD_MONITOR_ADDRESS": "127.0.0.1:0", "TASKYARD_LOG_LEVEL": "debug"}
    up = machine.start_command("up", "--port", str(port), "--http-port", "0", *only(*CORE[:3]), env=env)
    assert ready_url(up) == machine.url
    early.wait_ready()
    token = (machine.data / "token").read_text().strip()
    assert mode(machine.data / "token") == 0o600
    assert exported_url(up) == f"nats://{token}@127.0.0.1:{port}"
    assert [admits(url) for url in (machine.url, f"nats://wrong@127.0.0.1:{port}")] == [False, False]

    for url in (machine.url, f"nats://localhost:{port}", exported_url(up)):
        with SyncClient(url) as client:
            assert (client.caller, client.ask(ECHO, timeout=60).status) == ("local", "completed")
    assert machine.command("status", "kept", env={"NATS_URL": machine.url}).returncode == 0
    example = [sys.executable, ROOT / "examples" / "nats_client.py", "What is 6 * 7?"]
    assert b"completed" in subprocess.check_output(example, env={"NATS_URL": exported_url(up)}, timeout=60)

    console = re.findall(rf"(http://\S+)/#token={token}$", up.log(), re.MULTILINE)[0]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{console}/job/kept")
    logged_in = urllib.request.Request(f"{console}/job/kept", headers={"Authorization": f"Bearer {token}"})
    assert json.load(urllib.request.urlopen(logged_in))["status"] == "completed"

    (server,) = children(up, "--config")
    assert [found.laddr.port for found in server.net_connections() if found.status == "LISTEN"] == [port]
    targets = json.loads((machine.data / "targets.json").read_text())[0]["targets"]
    assert len(targets) == 4
    pages = [f"http://{target}/{page}" for target in targets for page in ("metrics", "readyz", "livez")]
    shown = [urllib.request.urlopen(page).read().decode() for page in pages]
    assert not any('"kept"' in page for page in shown)
    shown += [" ".join(child.cmdline()) for child in children(up)]
    assert not any(token in text for text in (*shown, early.log()))
    assert up.log().count(token) == 2

    monkeypatch.setenv("HOME", str(tmp_path / "another-user"))
    with pytest.raises(TaskyardError, match="private mesh") as refusal, SyncClient(machine.url):
        pass
    assert refusal.value.code == "denied"
    done = machine.command("status", env={"NATS_URL": f"nats://not-{token}@127.0.0.1:{port}"})
    assert done.returncode == 2
    assert token not in done.stdout + done.stderr


def test_whatever_takes_a_killed_mesh_s_port_is_not_sent_the_token(machine):
    up = machine.start_command("up", "--port", str(machine.port), *only())
    ready_url(up)
    token = (machine.data / "token").read_text().strip()
    agent = machine.serve("scoper", env={"NATS_URL": machine.url})
    agent.freeze()
    running = children(up)
    up.kill()
    eventually_sync(lambda: ended(running))
    with socket.create_server(("127.0.0.1", machine.port)) as successor:
        successor.settimeout(30)
        agent.thaw()
        with successor.accept()[0] as connection, connection.makefile() as lines:
            connection.sendall(b'INFO {"auth_required": true, "max_payload": 1024}\r\n')
            greeting = lines.readline()
    assert greeting.startswith("CONNECT")
    assert token not in greeting


@pytest.mark.parametrize("option", ["--open", "--demo"])
def test_an_open_mesh_needs_no_token_and_says_so(machine, option):
    up = machine.start_command("up", option, "--no-fsync", "--port", "0", *only())
    assert admits(ready_url(up))
    assert "is open: it needs no token" in up.log()
    assert "sync_interval" not in jetstream_options(machine.data)


@pytest.mark.parametrize("options", [[], ["--fsync"]])
def test_a_mesh_syncs_and_keeps_its_store_below_the_free_space(machine, options):
    ready_url(machine.start_command("up", "--port", "0", *options, *only()))
    stored = jetstream_options(machine.data)
    assert stored["sync_interval"] == "always"
    assert 0 < stored["max_file_store"] < shutil.disk_usage(machine.data).free


def test_one_folder_serves_each_kind_of_mesh_and_is_closed_to_other_users(machine):
    def start(*options):
        up = machine.start_command("up", "--port", str(machine.port), *options)
        ready_url(up)
        return up

    up = start("--open", *only(*CORE, "auditor"))
    with SyncClient(machine.url) as client:
        client.ask(ECHO, timeout=60)
    assert up.terminate() == 0
    for path in (machine.data, *machine.data.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (machine.data / "token").write_text(exposed := "a" * 48)
    (machine.data / "token").chmod(0o644)

    tokens = set()
    for options, killed in (([], True), ([], True), (["--open"], False), ([], False), (["--secure"], False)):
        up = start(*options, *only("planner"))
        credentials = machine.data / "credentials" if "--secure" in options else None
        with SyncClient(machine.url, credentials=credentials) as client:
            assert client.get("kept").results["a"].output["value"] == 7
        kept = (machine.data, *machine.data.glob("audit*"), *machine.data.glob("*/"), *machine.data.glob("*/**/*"))
        assert [path for path in kept if is_open_to_others(path)] == []
        tokens.add((machine.data / "token").read_text().strip())
        running = children(up)
        up.kill() if killed else up.terminate()
        eventually_sync(lambda running=running: ended(running))
    assert len(tokens - {exposed}) == len(tokens) == 1


def test_a_folder_that_all_users_share_is_refused(machine):
    machine.data.chmod(0o1777)
    done = machine.command("up", "--port", "0", *only())
    assert (done.returncode, mode(machine.data)) == (1, 0o1777)
    assert "shared by all users" in done.stderr


@pytest.mark.parametrize("batch", [False, True])
def test_the_meshes_of_run_are_private_and_each_process_gets_only_what_it_reads(machine, batch):
    (machine.folder / ".env").write_text("TAVILY_API_KEY=tavily-key\nDATABASE_PASSWORD=in-the-file\n")
    (machine.folder / "tasks.txt").write_text(SLOW)
    task = ["--batch", "b", "tasks.txt"] if batch else [SLOW]
    run = machine.start_command("run", *task, env={"AWS_SECRET_ACCESS_KEY": "in-the-shell"})
    eventually_sync(lambda: len(children(run, "serve")) == 2)
    (server,) = children(run, "--config")
    assert not admits(f"nats://127.0.0.1:{server.cmdline()[server.cmdline().index('--port') + 1]}")
    for process in (server, *children(run, "serve")):
        given = {"tavily-key", "in-the-file", "in-the-shell"} & set(process.environ().values())
        assert given == ({"tavily-key"} if "websearch-agent" in process.cmdline() else set())
    if batch:
        assert jetstream_options(machine.data / "batches" / "b")["sync_interval"] == "always"
        assert mode(machine.data) == mode(machine.data / "batches") == 0o700
