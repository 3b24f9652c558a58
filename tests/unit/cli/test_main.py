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


QUOTE = "steps:\n- {id: q, capability: stock-quote, input: {symbol: AAPL}}\n- id: b\n"
ECHO = "\n  capability: echo"
COUNTER = """
import pydantic, taskyard
agent = taskyard.Agent("counter")

@agent.tool(scope="text:read")
def count_words() -> pydantic.create_model("Count", words=int):
    "Count words."
"""


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("if: q.price >" + ECHO, "steps[1].if: The condition is not valid at column 10"),
        ("if: quote.price > 1" + ECHO, "steps[1].if: there is no step 'quote'"),
        ("if: q.prise > 1" + ECHO, "steps[1].if: Cannot read q.prise"),
        ("forEach: ${q.price}" + ECHO, "steps[1].for_each: It needs a list"),
        ("if: ! has(q.price)" + ECHO, "line 4: not valid YAML: a value that starts with ! needs quotes"),
        ("if: !has(q.price)" + ECHO, "Put the whole condition in quotes"),
        ('if: q.symbol == "a: b"' + ECHO, "Put the whole condition in quotes"),
        ("if:" + ECHO, "line 4: not valid YAML: if has no condition"),
        ("input: {value: ${q.price}}" + ECHO, "a value with ${ or ? needs quotes"),
        ("sleep: 1:30", "steps[1].sleep: give seconds"),
        ("sleep: 2999-01-31T09:00:00Z", "steps[1].sleep: it may be up to a year from now"),
        ("wait: 30s", "steps[1].wait: it names a signal. To wait for a time, use sleep"),
        ("wait: {signal: go, timeout: 3d}", "steps[1].wait.timeout: give seconds"),
        ("wait: {signal: go, schema: {type: bool}}", "steps[1].wait.schema: it is no JSON Schema"),
    ],
)
def test_validate_names_the_place_of_a_mistake_in_a_step(taskyard, tmp_path, fields, cause):
    (tmp_path / "task.yaml").write_text(f"{QUOTE}  {fields}\n")
    code, out, _ = taskyard("validate", "task.yaml")
    assert code == 1
    assert cause in out


def test_validate_checks_a_task_against_the_agents_that_it_is_given(taskyard, tmp_path):
    (tmp_path / "task.yaml").write_text("- {id: a, capability: count-words}\n- {if: a.wrds > 1, sleep: 1}\n")
    code, out, _ = taskyard("validate", "task.yaml")
    assert code == 0
    assert "What it reads of count-words is not checked" in out
    (tmp_path / "counter.py").write_text(COUNTER)
    code, out, _ = taskyard("validate", "task.yaml", "counter.py")
    assert code == 1
    assert "Did you mean 'words'?" in out


def test_a_temporary_mesh_is_not_started_for_a_bad_condition_or_to_be_left(taskyard):
    assert "steps[0].if" in taskyard("run", '{"steps": [{"if": "1 >", "sleep": 1}]}')[2]
    assert "--detach needs a mesh" in taskyard("run", "--detach", "What time is it?")[2]
