"""Mistakes and checks that need no mesh, in this process."""

import json
import os
import signal
import subprocess
import sys

import pytest

from taskyard_cli.main import COMMANDS, main
from tests.mesh import ROOT


@pytest.fixture
def taskyard(tmp_path, monkeypatch, capsys):
    """Run the command, and give its exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "TASKYARD_NATS_SERVER": "no-such-server"})
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


def test_help_lists_added_commands_without_importing_anything():
    code = "import sys; from taskyard_cli.main import main; main(['--help']); print('loaded', *sys.modules)"
    listed, _, loaded = subprocess.check_output([sys.executable, "-c", code], text=True).partition("loaded ")
    assert all(f"\n  {name} " in listed for name in (*COMMANDS, "audit"))
    assert not {"taskyard", "taskyard_auditor", "rich"} & set(loaded.split())


def test_serve_does_not_load_rich():
    code = "import sys, taskyard_cli.commands.mesh.serve; print(*sys.modules)"
    assert "rich" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(taskyard, command):
    code, out, _ = taskyard(command, "--help")
    assert code == 0
    assert out.startswith(f"usage: taskyard {command}")


def test_version(taskyard):
    assert taskyard("--version")[1].startswith("taskyard 0.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "usage: taskyard"),
        (["stauts"], "Did you mean 'status'?"),
        (["run"], "required"),
        (["run", "hi", "--dryrun"], "unrecognized arguments"),
        (["run", " "], "empty text"),
        (["run", "{oops"], "read as JSON"),
        (["run", "absent.json"], "There is no file absent.json"),
        (["run", "x" * 20_000], "the limit is 16,000"),
        (["run", '{"text": "hi", "Task-Id": ""}'], "task_id"),
        (["run", "hi", "--caller", "a.b"], "cannot name a caller"),
        (["serve", "planer"], "Did you mean 'planner'?"),
        (["serve", "scoper", "scoper"], "given 2 times"),
        (["up", "--port", "70000"], "from 0 to 65,535"),
        (["up", "--scale", "finance=2"], "Did you mean 'finance-agent'?"),
        (["up", "--scale", "router"], "NAME=N"),
        (["up", "--policy", "absent.yaml"], "Cannot read absent.yaml"),
        (["up", "--port", "0"], "TASKYARD_NATS_SERVER"),
        (["bench", "speed"], "no scenario 'speed'"),
    ],
)
def test_a_mistake_exits_1_and_names_its_cause(taskyard, arguments, cause):
    code, out, err = taskyard(*arguments)
    assert (code, out) == (1, "")
    assert cause in err


def test_an_invalid_task_is_a_rejected_result_in_json(taskyard):
    code, out, _ = taskyard("run", "--json", '{"task_id": "mine", "stesp": []}')
    result = json.loads(out)
    assert (code, result["task_id"], result["status"]) == (1, "mine", "rejected")
    assert "Did you mean 'steps'?" in result["error"]["message"]


def test_dotenv_fills_in_but_does_not_override(taskyard, tmp_path):
    (tmp_path / ".env").write_text("TASKYARD_MAX_TEXT_CHARS=3\nTASKYARD_NATS_SERVER=other\nMY_KEY=abc\n")
    assert "the limit is 3" in taskyard("run", "four")[2]
    assert (os.environ["TASKYARD_NATS_SERVER"], os.environ["MY_KEY"]) == ("no-such-server", "abc")


def test_validate_tells_each_kind_of_file_apart(taskyard, tmp_path):
    (tmp_path / "policy.yaml").write_text("callers:\n  alice: {scopes: ['web:*']}\n")
    examples = [ROOT / "examples" / name for name in ("demo-task.json", "agent.py", "inventory")]
    code, out, _ = taskyard("validate", "--json", "policy.yaml", *examples, examples[-1] / "stock-level.yaml")
    kinds = [file["summary"].partition(" with")[0] for file in json.loads(out)["files"]]
    assert code == 0
    assert kinds == ["a policy", "a task", "the agent text-agent,", "the agent inventory,", "the agent inventory,"]


def test_validate_reports_every_file_and_exits_1(taskyard, tmp_path):
    (tmp_path / "task.yaml").write_text("steps:\n- {id: a, capability: echo, needs: b}\n")
    (tmp_path / "policy.yaml").write_text("operators: [ops]\ncalers: {}\n")
    (tmp_path / "fine.txt").write_text("What time is it?")
    code, out, _ = taskyard("validate", "task.yaml", "policy.yaml", "absent", "fine.txt")
    lines = out.splitlines()
    assert code == 1
    assert [line.split()[0] for line in lines] == ["invalid", "invalid", "invalid", "ok"]
    assert "task.yaml: steps[0].needs" in lines[0]
    assert "Did you mean 'callers'?" in lines[1]
