"""`taskyard validate` checks each file as what it is, and a task's file keeps the text that it has."""

import json

import pytest

from taskyard import Agent
from taskyard.config.numerals import settled
from taskyard_cli.client.task_source import read_task_file
from taskyard_cli.commands.tasks import validate
from taskyard_scoper.policy import load_policy
from tests.mesh import ROOT

URL = "http://127.0.0.1:9/mcp"
STEP = "- {id: a, capability: calculator, input: {expression: '${params.n} * 2'}}"
CASE = '{"text": "weather in Oslo", "route": ["weather"]}\n'


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NATS_URL", raising=False)

    def checked(name, text, *options):
        (tmp_path / name).write_text(text)
        return validate.main([str(tmp_path / name), *options]), capsys.readouterr().out

    return checked


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", (ROOT / "examples" / "mcp.json").read_text(), "an MCP configuration, with time"),
        ("a.json", json.dumps({"notes": {"url": URL}, "b": {"url": ""}}), "b is skipped: it has neither"),
        ("a.jsonc", '// Ours\n{"mcp": {"a": {"command": ["${UNSET}"]}}}', "On this machine, a is skipped"),
        ("a.toml", f'[mcp_servers.notes]\nurl = "{URL}"', "an MCP configuration, with notes"),
        ("a.yaml", f"parameters: {{n: number}}\nsteps:\n{STEP}", "the template a, with 1 step and 1 parameter"),
        ("a.yaml", "description: d\nsteps: [{capability: refund}]", "No known tool offers refund"),
        ("a.yaml", "tools: {refund: {risk: high}}", "a policy with 0 callers"),
        ("a.jsonl", CASE * 2, "2 labelled tasks"),
        ("a.json", f"[{CASE}]", "1 labelled task"),
        ("a.jsonl", '{"text": "a"}\nWhat is 6 * 7?\n', "a batch of 2 tasks"),
        (".env", "TASKYARD_MAX_STEP=5\nTASKYARD_MODEL=a", "Did you mean TASKYARD_MAX_STEPS?"),
        ("a.json.txt", '{"steps": [{"sleep": 1},]}', "a task with 1 step"),
        ("a.txt", '// Ours\n{"steps": [{"sleep": 1}]}', "a task with 1 step"),
        ("a", "- sleep: 1\n", "a task with 1 step"),
        ("a.yaml", "steps: [{capability: a, for_each: [3.9, 3.10]}]", "steps[0].for_each[1]: read as a number"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_is_taken_for_what_it_is(check, name, text, said):
    code, out = check(name, text)

    assert (code, said in out) == (0, True), out


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", '{"servers": {"a": {"command": "${UNSET}", "taskyard": {"riks": 1}}}}', "Did you mean 'risk'"),
        ("mcp.json", '{"mcpServres": {}}', "Did you mean 'mcpServers'"),
        ("a.yaml", f"parameters: {{m: number}}\nsteps:\n{STEP}", "'n'"),
        ("policy.yaml", "caller: {}", "Did you mean 'callers'"),
        ("a.yaml", "blocklist: rm -rf, drop table", "one phrase or several"),
        ("a.jsonl", CASE + '{"text": "a", "routes": []}', "line 2: there is no field 'routes'"),
        ("a.jsonl", '{"text": "a"}\n{"txt": "a"}', "line 2: txt: unknown field"),
        ("prod.env", "TASKYARD_MAX_STEPS=many", "TASKYARD_MAX_STEPS is 'many'"),
        ("a.json", '{"parcel": "P-1"}', "It was read as a task"),
        ("a.json", '{"params": ' + "[" * 600 + "1.10" + "]" * 600 + "}", "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_that_of_its_kind(check, name, text, said):
    code, out = check(name, text)

    assert (code != 0, said in out) == (True, True), out


def test_the_kind_may_be_given(check):
    assert check("a.json", '{"parcel": "P-1"}', "--kind", "signal")[0] == 0
    assert "a batch of 2 tasks" in check("a.txt", "One\nTwo\n", "--kind", "batch")[1]


def test_a_policy_s_names_may_be_one_text(tmp_path):
    (path := tmp_path / "policy.yaml").write_text("callers:\n  a:\n    scopes: a:b,c:d\noperators: a, b")

    policy = load_policy(path)

    assert (policy.callers["a"].scopes, policy.operators) == (["a:b", "c:d"], ["a", "b"])


def test_an_unquoted_number_stays_as_written_where_text_is_taken(tmp_path):
    agent = Agent("shop")

    @agent.tool(scope="shop:read")
    def ship(version: str | None, price: float, tags: dict[str, list[str]], other: object = None) -> dict[str, str]:
        return {}

    (path := tmp_path / "a.yaml").write_text("""
        labels: {release: 1.10}
        parameters: {name: {type: string, default: 2.50}}
        steps:
        - {sleep: 1.50}
        - task:
            steps:
            - capability: ship
              input: {version: 10.10, price: 10.10, tags: {a: [12e45]}, other: 1.10}
              undo: {capability: Ship, input: {version: 3.10}}
    """)

    task, doubts = settled(read_task_file(path), [tool.manifest for tool in agent.tools.values()])

    (step,) = task["steps"][1]["task"]["steps"]
    assert step["input"] == {"version": "10.10", "price": 10.1, "tags": {"a": ["12e45"]}, "other": 1.1}
    assert (step["undo"]["input"], task["labels"]) == ({"version": "3.10"}, {"release": "1.10"})
    assert (task["parameters"]["name"]["default"], type(task["steps"][0]["sleep"])) == ("2.50", float)
    assert doubts == ["steps[1].task.steps[0].input.other"]
