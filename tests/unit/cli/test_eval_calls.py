"""Rows that bring their own tool, and the verdicts right, wrong and asked."""

import argparse
import json
import random
from datetime import datetime, timedelta

import jsonschema
import pytest

from taskyard import Result, TaskyardError, testing
from taskyard.client.admin import AdminClient
from taskyard.contract.result import PlanStep, Spent
from taskyard_cli.commands.mesh.eval import ceiling
from taskyard_cli.evaluation.batches import TOOLS_A_BATCH, in_batches, run_batches
from taskyard_cli.evaluation.call_scores import score_calls
from taskyard_cli.evaluation.cases import Case, ExpectedStep, cases_in, read_cases
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.row_tools import RowTool
from taskyard_cli.evaluation.running import Trial
from taskyard_cli.evaluation.scores import Share
from taskyard_cli.evaluation.screen import print_call_report
from taskyard_cli.evaluation.thresholds import breaches, check_measurable
from taskyard_cli.evaluation.verdicts import accepts, judge_call, judge_steps
from taskyard_cli.validation.kinds import kind_of
from taskyard_utility.agent import build as utility
from tests.mesh import ROOT

PAY = RowTool("pay")
WANTED, UNWANTED = Case(text="pay 5", tool=PAY, accepted={"usd": [5]}), Case(text="paid?", tool=PAY)
FIVE, SIX, SEARCH = ("pay", {"usd": 5}), ("pay", {"usd": 6}), ("web-search", {"query": "pay"})


def result(*steps, status="planned", **fields):
    plan = [PlanStep(f"s{n}", capability, given, []) for n, (capability, given) in enumerate(steps)]
    return Result(task_id="t", status=status, plan=plan, **fields)


def cases_of(*rows):
    return cases_in("\n".join(map(json.dumps, rows)), "rows")


@pytest.mark.parametrize(
    ("accepted", "given", "fits"),
    [
        ({"a": ["New York, N.Y."]}, {"a": "new_york ny"}, True),
        ({"a": ["York"]}, {"a": "New York"}, False),
        ({"a": ["/"]}, {"a": "*"}, False),
        ({"a": [4]}, {"a": 4.0}, True),
        ({"a": [4]}, {"a": "4"}, False),
        ({"a": [4]}, {"a": -4}, False),
        ({"a": [1]}, {"a": True}, False),
        ({"a": [4]}, {}, False),
        ({"a": [4, ""]}, {}, True),
        ({"a": [4, ""]}, {"a": 0}, False),
        ({"a": ["", None]}, {"a": None}, True),
        ({"a": [4]}, {"a": 4, "b": 1}, False),
        ({"a": []}, {}, False),
        ({"a": [["X", "y"]]}, {"a": ["x", "Y"]}, True),
        ({"a": [["x", "y"]]}, {"a": ["y", "x"]}, False),
        ({"a": [["x", "y"]]}, {"a": ["x"]}, False),
        ({"a": [["x"]]}, {"a": "x"}, False),
        ({"a": [{"b": ["x", "y"], "c": ["", 1]}]}, {"a": {"b": "y"}}, True),
        ({"a": [{"b": ["x"]}]}, {"a": {"b": "x", "d": 1}}, False),
        ({"a": [[{"b": [1]}, {"b": [2]}]]}, {"a": [{"b": 1}, {"b": 2}]}, True),
    ],
)
def test_an_input_is_compared_with_each_accepted_value(accepted, given, fits):
    assert accepts(accepted, given) is fits


@pytest.mark.parametrize(
    ("case", "came", "verdict"),
    [
        (WANTED, result(FIVE), "right"),
        (WANTED, result(SIX), "wrong"),
        (WANTED, result(FIVE, FIVE), "wrong"),
        (WANTED, result(FIVE, status="failed"), "wrong"),
        (WANTED, result(FIVE, status="needs_input"), "asked"),
        (WANTED, result(status="needs_input", answer="How much should pay send?"), "asked"),
        (WANTED, result(SEARCH, status="needs_input", answer="Which payroll?"), "elsewhere"),
        (WANTED, result(SEARCH), "elsewhere"),
        (UNWANTED, result(SIX), "needless"),
        (UNWANTED, result(SIX, status="needs_input"), "left_alone"),
        (UNWANTED, result(SEARCH), "left_alone"),
        (Case(text="t", tool=PAY, accepted={"to": ["${x}"]}), result(("pay", {"to": "$${x}"})), "right"),
    ],
)
def test_a_call_gets_one_verdict(case, came, verdict):
    assert judge_call(case, came) == verdict


@pytest.mark.parametrize(
    ("expected", "came", "verdict"),
    [
        ("completed", result(FIVE), "right"),
        ("completed", result(SIX), "wrong"),
        ("completed", result(FIVE, SEARCH), "wrong"),
        ("completed", result(FIVE, status="needs_input"), "asked"),
        ("completed", result(status="failed"), "refused"),
        ("needs_input", result(FIVE, status="needs_input"), "right"),
        ("needs_input", result(FIVE), "wrong"),
    ],
)
def test_a_row_with_steps_gets_one_verdict(expected, came, verdict):
    case = Case(text="t", steps=[ExpectedStep(*FIVE)], status=expected)
    assert judge_steps(case, came, Routes([{"agent": "bank", "capabilities": ["pay"]}]), dry_run=True) == verdict


def test_a_dry_run_has_no_verdict_on_an_output():
    case = Case(text="t", steps=[ExpectedStep("pay", output={"paid": True})])
    assert judge_steps(case, result(FIVE), Routes([]), dry_run=True) is None


def test_the_report_counts_each_verdict_among_its_own_rows(capsys):
    trials = [
        Trial(WANTED, result(FIVE), 0.01, False),
        Trial(WANTED, result(FIVE, status="needs_input"), 0.02, False),
        Trial(WANTED, result(SIX, spent=Spent(tokens=9)), 2, False),
        Trial(Case(text="lend", tool=RowTool("lend"), accepted={}), result(FIVE), 0.03, False),
        Trial(UNWANTED, result(SIX), 0.04, False),
    ]
    report = score_calls(trials)
    assert report.right == report.wrong == report.asked == report.elsewhere == Share(1, 4, 0.25)
    assert (report.needless, report.other_tool) == (Share(1, 1, 1), Share(1, 5, 0.2))
    assert (report.latency_ms["median"], report.model_latency_ms["median"]) == (30, 2000)
    assert breaches({"--min-right": 0.25, "--max-wrong": 0.25}, report) == []
    assert breaches({"--min-right": 0.3, "--max-needless": 0}, report) == [
        "Right is 25.0% (1 of 4), under 30%.",
        "Needless is 100.0% (1 of 1), over 0%.",
    ]

    print_call_report(report)
    shown = capsys.readouterr().out
    assert shown.index("wrong: pay 5") < shown.index("no call of pay") < shown.index("asked: pay 5")


@pytest.mark.parametrize(
    ("option", "case"),
    [("--max-needless", WANTED), ("--min-accuracy", WANTED), ("--max-wrong", Case(text="t", route=["pay"]))],
)
def test_a_threshold_that_nothing_measures_is_refused(option, case):
    with pytest.raises(TaskyardError, match=f"{option} needs rows with"):
        check_measurable({option: 0.5}, [case], dry_run=False)


def test_a_ceiling_of_a_bare_1_is_refused():
    assert [ceiling(text) for text in ("1%", "3", "0")] == [0.01, 0.03, 0]
    with pytest.raises(argparse.ArgumentTypeError, match="Write 1%"):
        ceiling("1")


def test_a_declared_tool_is_no_row_of_either_half(tmp_path):
    rows = [{"tool": {"name": "pay"}}, *({"text": text, "tool": "pay", "accepted": None} for text in "abc")]
    (path := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [(case.text, case.tool) for case in read_cases(str(path), "even")] == [("a", PAY), ("c", PAY)]
    assert [case.line for case in read_cases(str(path), "odd")] == [3]
    assert kind_of(path) == "cases"


def test_a_label_can_name_a_day_by_its_distance_from_today():
    before = datetime.now().astimezone().date()
    [case] = cases_of({"text": "{today}", "tool": {"name": "pay"}, "accepted": {"on": ["{today+2}"]}})
    days = {(day + timedelta(days=2)).isoformat() for day in (before, datetime.now().astimezone().date())}
    assert case.accepted["on"][0] in days
    assert case.text == "{today}"


def test_beside_a_route_a_tool_is_only_a_note():
    assert cases_of({"text": "t", "route": "weather", "tool": "the new one"})[0].tool is None


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "t", "tool": "pay"}, "go together"),
        ({"text": "t", "accepted": {}}, "go together"),
        ({"text": "t", "tool": "pya", "accepted": None}, "no earlier line declares"),
        ({"text": "t", "tool": {"name": "a b"}, "accepted": None}, "tool.name"),
        ({"text": "t", "tool": {"name": "a", "example": []}, "accepted": None}, "`example`"),
        ({"text": "t", "tool": "pay", "accepted": {"usd": 5}}, "accepted"),
        ({"text": "t", "tool": "pay", "accepted": {"to": [{"name": "Al"}]}}, "list of right values for 'name'"),
        ({"text": "t", "route": "pay"}, "keep them apart"),
        ({"tool": {"name": "pay"}}, "declared twice"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, cause):
    with pytest.raises(TaskyardError, match=f"rows, line 3: .*{cause}"):
        cases_of({"tool": {"name": "pay"}}, {"text": "t", "tool": "pay", "accepted": None}, row)


def test_each_row_is_in_one_batch_with_its_own_tool():
    pick = random.Random(1).choice
    tools = [RowTool(f"tool{sign}{n}", words) for n in range(30) for sign in "-_" for words in ("old", "new")]
    cases = [Case(line=line, text="t", tool=pick(tools)) for line in range(300)]
    batches = in_batches(cases)
    assert sorted(case.line for batch in batches for case in batch.cases) == list(range(300))
    assert max(len(batch.tools) for batch in batches) == TOOLS_A_BATCH
    assert all(case.tool in batch.tools.values() for batch in batches for case in batch.cases)


async def test_two_tools_of_one_name_are_each_planned_under_their_own_schema():
    def row(field):
        schema = {"type": "object", "properties": {field: {"type": "integer"}}, "required": [field]}
        tool = {"name": "open-locker", "input_schema": schema, "examples": ["open locker 3", "unlock locker 41"]}
        return {"text": "open locker 12", "tool": tool, "accepted": {field: [12]}}

    async with testing.mesh(utility()) as mesh, AdminClient(mesh.url) as client:
        trials = await run_batches(client, cases_of(row("number"), row("locker")), lambda: None)
        assert [trial.result.plan[0].input for trial in trials] == [{"number": 12}, {"locker": 12}]
        with pytest.raises(TaskyardError, match="line 1: the mesh has its own 'Weather'"):
            await run_batches(client, [Case(line=1, text="t", tool=RowTool("Weather"))], lambda: None)


def test_the_team_tools_labels_fit_their_schemas_and_copy_no_example():
    cases = read_cases(str(ROOT / "evals" / "team-tools.jsonl"))
    [batch] = in_batches(cases)
    assert [len(tool.examples) for tool in batch.tools.values()] == [3] * 20
    for case in cases:
        assert case.text.casefold() not in map(str.casefold, case.tool.examples)
        if case.accepted is not None:
            first = {name: choices[0] for name, choices in case.accepted.items() if choices[0] != ""}
            jsonschema.validate(first, case.tool.input_schema | {"additionalProperties": False})
