"""The MCP project's time, git and filesystem servers, through `taskyard up` and `taskyard run`."""

import json
import subprocess

import psutil
import pytest

from taskyard import Client
from tests.mesh import ROOT, Mesh, eventually_sync, ready_url

pytestmark = [pytest.mark.outside, pytest.mark.timeout(300)]

INSTALLED = ROOT / ".outside" / "bridge"
PROGRAMS = INSTALLED / "venv" / "bin"


def step(id, capability, **input):
    return {"id": id, "capability": capability, "input": input}


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    git(folder, "init")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.com")
    git(folder, "commit", "--allow-empty", "-m", "Begin")
    return folder


@pytest.fixture(scope="module")
def url(tmp_path_factory, repository):
    servers = {
        "time": {"command": str(PROGRAMS / "mcp-server-time"), "taskyard": {"trustAnnotations": True}},
        "git": {
            "command": str(PROGRAMS / "mcp-server-git"),
            "args": ["--repository", str(repository)],
            "taskyard": {"risk": "medium", "tools": {"git_commit": {"risk": "high"}}},
        },
        "files": {
            "command": str(INSTALLED / "node_modules" / ".bin" / "mcp-server-filesystem"),
            "args": [str(repository)],
            "taskyard": {"trustAnnotations": True, "expect": ["write_file", "read_text_file"]},
        },
    }
    with Mesh(tmp_path_factory.mktemp("mesh"), {"TASKYARD_MCP_CONFIG": "mcp.json"}, nats=False) as mesh:
        (mesh.folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        up = mesh.start_command("up", "--demo", "--port", str(mesh.port))
        eventually_sync(lambda: "ready nats://" in up.log() or not up.alive, 200)  # The servers' first start is slow.
        yield ready_url(up)
        started = psutil.Process(up.pid).children(recursive=True)
        assert up.terminate() == 0
        assert psutil.wait_procs(started, timeout=20)[1] == []
        assert [line for line in up.log().splitlines() if "left out" in line or "Traceback" in line] == []


@pytest.fixture
async def client(url):
    async with Client(url) as connected:
        yield connected


async def test_time(client):
    steps = [
        step("a", "time-get_current_time", timezone="Asia/Tokyo"),
        step("b", "time-convert-time", source_timezone="${a.timezone}", time="09:00", target_timezone="UTC"),
        step("c", "time-get-current-time", timezone="Nowhere/Land"),
    ]
    result = await client.ask({"steps": steps})

    assert result.results["b"].output["time_difference"] == "-9.0h"
    assert result.results["c"].error.code == "tool_failed"
    assert "Nowhere/Land" in result.results["c"].error.message
    assert "Asia/Tokyo" in result.answer


async def test_a_file_is_written_and_committed_only_with_approval(client, repository):
    path, at = str(repository / "notes.txt"), {"repo_path": str(repository)}
    written = await client.ask({"steps": [step("write", "files-write_file", path=path, content="Hello")]})
    assert (written.status, (repository / "notes.txt").exists()) == ("waiting", False)
    await client.approve(written.task_id, "write")
    await client.wait(written.task_id)

    steps = [
        step("read", "files-read-text-file", path=path),
        step("add", "git-git_add", files=["notes.txt"], **at),
        step("commit", "git-git_commit", message="${read.content}", **at),
        step("log", "git-git_log", **at),
    ]
    waiting = await client.ask({"steps": steps})
    assert (waiting.status, git(repository, "log", "--format=%s")) == ("waiting", "Begin\n")
    await client.approve(waiting.task_id, "commit")
    result = await client.wait(waiting.task_id)

    assert git(repository, "log", "--format=%s") == "Hello\nBegin\n"
    assert "Hello" in result.results["log"].output["text"]


def test_the_manual_s_example(tmp_path):
    manual = (ROOT / "docs" / "bridge.md").read_text()
    task = manual.partition("taskyard run '")[2].partition("'")[0]
    with Mesh(tmp_path, {"NATS_URL": None}, nats=False) as mesh:
        env = {"TASKYARD_MCP_CONFIG": str(ROOT / "examples" / "mcp.json"), "PATH": f"{mesh.env['PATH']}:{PROGRAMS}"}
        ended = mesh.command("run", task, env=env)

    assert ended.returncode == 0, ended.stderr
    assert "timezone: Asia/Tokyo" in ended.stdout
