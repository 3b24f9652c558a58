"""Reading labelled tasks, and scoring what came back."""

import argparse
import json
from unittest import mock

import pytest

from taskyard import Result, TaskyardError
from taskyard.contract.result import Outcome, Pause, PlanStep, StepResult
from taskyard_cli.commands.mesh.eval import accuracy
from taskyard_cli.evaluation import running
from taskyard_cli.evaluation.cases import Case, ExpectedStep, cases_in, read_cases
from taskyard_cli.evaluation.inputs import inputs_agree, matches
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.running import Trial
from taskyard_cli.evaluation.scores import Share, score
from taskyard_cli.evaluation.screen import print_report

AGENTS = {
    "finance-agent": ["stock-quote", "company-news"],
    "websearch-agent": ["web-search", "news-search", "wikipedia", "github-search"],
    "utility-agent": ["weather", "calculator"],
    "Post": ["track-parcel"],
}
ROUTES = Routes({"agent": agent, "capabilities": names} for agent, names in AGENTS.items())
ROWS = [{"text": "café in Zürich", "route": ["websearch"], "source": "mine"}, {"text": "1 + 1", "route": "calculator"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


def result(*steps, status="completed", output=None):
    plan = [PlanStep(f"s{n}", capability, given, []) for n, (capability, given) in enumerate(steps)]
    return Result(task_id="t", status=status, plan=plan, results={"s0": StepResult(True, "tool", output, None)})


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode(),
        LINES.replace("}", ", }").encode(),
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        LINES.encode("cp1252"),
        f"```json\n{LINES}\n```".encode("utf-8-sig"),
        f"# mine\n{LINES.replace('text', 'Text')}".encode(),
        json.dumps(ROWS, indent=2).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "tasks.jsonl").write_bytes(saved)
    found = [(case.text, case.labels) for case in read_cases(str(path))]
    assert found == [("café in Zürich", ["websearch"]), ("1 + 1", ["calculator"])]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("what is 1 + 1", "must be a JSON object"),
        ('{"text": "a", "route": ', "not valid JSON"),
        ('{"text": "a", "route": NaN}', "NaN is not"),
        ('{"text": "a"}', "no `route`"),
        ('{"route": "a"}', "`text`"),
        ('{"text": " ", "route": "a"}', "not blank"),
        ('{"text": "a", "route": "a", "route": "b"}', "twice"),
        ('{"text": "a", "route": "a", "status": "done"}', "'done'"),
        ('{"text": "a", "route": "a", "step": []}', "'step'"),
        ('{"text": "a", "steps": [{"capability": "a", "inputs": {}}]}', "`inputs`"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, cause):
    with pytest.raises(TaskyardError, match=f"tasks, line 4: .*{cause}"):
        cases_in(f"{LINES}\n\n{row}\n", "tasks")


@pytest.mark.parametrize(
    ("labels", "plan", "right"),
    [
        (["websearch"], ["wikipedia", "news-search"], True),
        (["websearch"], ["github-search"], False),
        (["websearch-agent"], ["github-search"], True),
        (["web-search"], ["wikipedia"], False),
        (["github"], ["github-search"], True),
        (["finance"], ["stock-quote", "company-news"], True),
        (["websearch"], ["company-news"], True),
        (["finance", "websearch"], ["company-news"], True),
        (["finance", "websearch"], ["stock-quote"], False),
        (["finance"], ["stock-quote", "calculator"], False),
        (["finance"], [], False),
        (["track_parcel"], ["track-parcel"], True),
        (["post"], ["track-parcel"], True),
        (["post-agent"], ["track-parcel"], True),
    ],
)
def test_a_plan_is_right_when_its_routes_equal_the_labels(labels, plan, right):
    assert ROUTES.agree(labels, plan) is right


@pytest.mark.parametrize(
    ("wanted", "found", "same"),
    [
        ("new york", "New  York", True),
        ("York", "New York", False),
        ({"contains": "york"}, "New York", True),
        (250, 250.0, True),
        (250, 251, False),
        (1, True, False),
        (None, "tomorrow", False),
        ({"one_of": [None, 1]}, None, True),
        ([1, 2], [1], False),
    ],
)
def test_values_are_compared_by_meaning(wanted, found, same):
    assert matches(wanted, found) is same


def test_each_expected_step_needs_a_planned_step_of_its_own():
    loose, strict = ExpectedStep("finance"), ExpectedStep("stock-quote", {"symbol": "AMD"})
    amd, ko = ("stock-quote", {"symbol": "AMD"}), ("stock-quote", {"symbol": "KO"})
    assert inputs_agree([loose, strict], result(amd, ko), ROUTES)
    assert not inputs_agree([strict, strict], result(amd, ko), ROUTES)
    assert not inputs_agree([strict], result(amd, ko), ROUTES)


def test_an_expected_output_is_checked():
    expected = [ExpectedStep("calculator", output={"result": 42})]
    assert inputs_agree(expected, result(("calculator", {}), output={"result": 42}), ROUTES)
    assert not inputs_agree(expected, result(("calculator", {}), output={"result": 41}), ROUTES)


def test_the_report_counts_and_shows_each_kind_of_miss(capsys):
    weather = Case(line=1, text="rain\x1b[2J?", route=["weather"])
    oslo = Case(line=2, text="oslo", steps=[ExpectedStep("weather", {"location": "Oslo"})])
    trials = [
        Trial(weather, result(("weather", {}), status="needs_input"), 0.1, False),
        Trial(weather, result(("wikipedia", {})), 0.2, True),
        Trial(oslo, result(("weather", {"location": "Os"})), 0.3, False),
        Trial(Case(line=3, text="who", route=["websearch"]), result(("wikipedia", {})), 0.4, False),
    ]
    report = score(trials, ROUTES, demo=False, dry_run=False, least=0.75)
    assert (report.mode, report.passed, report.latency_ms["median"]) == ("live", True, 250)
    assert report.routing_accuracy == report.completion == Share(3, 4, 0.75)
    assert (report.input_accuracy, report.revision_rate) == (Share(0, 1, 0), Share(1, 4, 0.25))
    assert report.confusion == {"weather": {"weather": 2, "websearch": 1}, "websearch": {"websearch": 1}}
    assert [miss.wrong for miss in report.misses] == [["status"], ["route"], ["input"]]
    assert not score(trials, ROUTES, demo=False, dry_run=False, least=0.76).passed

    print_report(report)
    shown = capsys.readouterr().out
    assert ["1", "weather", "66.7%", "(2", "of", "3)", "2", "1"] in [line.split() for line in shown.splitlines()]
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("text", "least"), [("0.95", 0.95), ("95", 0.95), ("95%", 0.95), ("0,95", 0.95), ("1", 1), ("1%", 0.01)]
)
def test_an_accuracy_is_a_fraction_or_a_percentage(text, least):
    assert accuracy(text) == least


@pytest.mark.parametrize("text", ["", "nan", "-1", "101", "high"])
def test_anything_else_is_no_accuracy(text):
    with pytest.raises(argparse.ArgumentTypeError):
        accuracy(text)


async def test_a_task_that_sleeps_past_the_limit_is_cancelled_with_a_word_and_undone(monkeypatch, capsys):
    plan = [PlanStep("nap", None, {}, [], sleep=1e6), PlanStep("pay", "pay", {"usd": 5}, [], if_="false")]
    asleep = Result(
        task_id="t",
        status="running",
        plan=plan,
        results={"pay": StepResult(False, None, None, None, Outcome.NOT_TAKEN)},
        pauses=[Pause(task_id="t", step="nap", expires_at=9e9)],
        waiting_for="timer",
    )

    async def ask(client, task, task_id, leave):
        assert leave(asleep)
        return asleep

    monkeypatch.setattr(running, "ask_or_leave", ask)
    client = mock.AsyncMock(**{"cancel.return_value": asleep, "history.return_value": {}})
    client.wait.return_value = Result(task_id="t", status="cancelled")
    cases = cases_in('{"text": "x", "steps": [{"capability": "pay", "input": {"usd": 5}}]}', "f")
    trials = await running.run_cases(client, cases, lambda: None, dry_run=False)
    routes = Routes([{"agent": "bank", "capabilities": ["pay"]}])
    print_report(score(trials, routes, demo=True, dry_run=False, least=None))

    out, err = capsys.readouterr()
    client.wait.assert_awaited_once()
    assert "line 1: its task is cancelled, and scored as it stood: running, sleeping until" in err
    assert "line 1, wrong status:" in out
    assert 'got:      sleep + pay {"usd":5} (not taken), running' in out
