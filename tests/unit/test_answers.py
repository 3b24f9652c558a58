import csv
import io
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard.contract.errors import Error
from taskyard.contract.manifest import View
from taskyard.contract.messages.routing import Route
from taskyard.contract.result import PlanStep
from taskyard.contract.spreadsheet import to_csv
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard_cli.display.markdown import print_markdown
from taskyard_cli.display.plain_text import to_text
from taskyard_cli.display.result import print_answer
from taskyard_cli.display.sparkline import sparkline
from taskyard_finance import views
from taskyard_planner.answers import artifacts, charts
from taskyard_planner.answers.markdown import escape
from taskyard_planner.engine import ending
from taskyard_websearch.views import PAGES
from tests.unit.planner.planner import EPOCH, first_entry, tool
from tests.unit.test_views import HOSTILE, JSON, MARKDOWN, inline_tokens

SUBTASK = object()
NASTY = st.lists(HOSTILE | st.sampled_from(['"', "%%", "\x1b[2J", "\r", "\t", "@", ",", "\u202e", "````"]), max_size=4)
NASTY = NASTY.map("".join)


def finished(*steps, secrets=None, capability=None):
    """A task whose steps, each a view and an output, ran on their second tool. An `Error` fails its step."""
    state = fold("me", "task", [first_entry()])
    plan = facts.Plan(steps=[], parallel=True)
    for n, (view, _) in enumerate(steps):
        plan.steps.append(PlanStep(f"s{n}", capability or f"c{n}", {}, [], task={} if view is SUBTASK else None))
        declared = msgspec.convert(None if view is SUBTASK else view, View | None)
        route = plan.routes.setdefault(capability or f"c{n}", Route(tools=[tool("first")]))
        route.tools.append(tool(f"t{n}", view=declared))
    state.apply(EPOCH, plan)
    for n, (_, output) in enumerate(steps):
        state.apply(EPOCH, facts.Dispatch(step=f"s{n}", attempt=1, tool=f"t{n}"))
        if isinstance(output, Error):
            state.apply(EPOCH, facts.Fail(step=f"s{n}", error=output))
        else:
            state.apply(EPOCH, facts.Observe(step=f"s{n}", attempt=1, success=True, output=output, secrets=secrets))
    state.apply(EPOCH, ending.conclude(state, EPOCH))
    return state


def result(*steps):
    return result_of(finished(*steps))


def exported(earlier):
    state = fold("me", "export", [first_entry()])
    state.apply(EPOCH, ending.export(state, EPOCH, [earlier]))
    return state


def quote(symbol, **more):
    fields = {"name": "Co", "price": 3.088, "currency": "GBP", "change_percent": -2.031, "source": "Y"}
    return views.QUOTE, {"symbol": symbol, "as_of": "2025-10-29T20:00:00+00:00", **fields, **more}


def history(closes, label=str, symbol="X"):
    bars = [{"date": label(n), "close": close} for n, close in enumerate(closes)]
    return views.HISTORY, {"symbol": symbol, "currency": symbol, "bars": bars, "source": "Y"}


def fences(markdown):
    return [token for token in MARKDOWN.parse(markdown) if token.type == "fence"]


def read(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


def test_quotes_share_one_table_whichever_tool_gave_them():
    other = {"compare": dict.fromkeys(views.QUOTE["compare"], "{absent}") | {"Symbol": "{ticker}", "Price": "{last}"}}
    fallback = (other, {"ticker": "B", "last": 10, "source": "F", "cached_seconds": 180})
    got = result(quote("A"), (views.QUOTE, Error("no_data", "None.")), fallback)
    assert to_text(got.answer).splitlines() == [
        "Symbol  Name  Price  Currency  Change %  As of                 Source  Cached",
        "------  ----  -----  --------  --------  --------------------  ------  -------------",
        "A       Co    3.088  GBP          -2.03  2025-10-29 20:00 UTC  Y",
        "B                10                      2027-01-15 07:57 UTC  F       3 minutes old",
        "",
        "s1 failed: None.",
    ]
    table, export = got.artifacts
    assert (table.kind, table.steps, table.rows[0][:5]) == ("table", ["s0", "s2"], ["A", "Co", 3.088, "GBP", -2.031])
    assert (export.filename, export.media_type) == ("taskyard-comparison-of-a-b.csv", "text/csv")
    assert read(export.content)[1][:5] == ["A", "Co", "3.088", "GBP", "-2.031"]


def test_a_wide_comparison_gives_each_company_a_column():
    figures = dict.fromkeys(["market_cap", "pe_ratio", "eps", "revenue", "beta", "low_52_weeks", "high_52_weeks"], 2)
    got = result(*((views.FUNDAMENTALS, {"symbol": symbol, "source": "Y", **figures}) for symbol in "AB"))
    assert got.answer.startswith("| Symbol | A | B |")
    assert [row[0] for row in got.artifacts[0].rows] == ["A", "B"]


def test_outside_data_has_its_source_time_and_age_once():
    assert result(quote("A", cached_seconds=1)).answer.endswith("20:00 UTC (source: Y).\n\nFrom a cache, 1 second old.")
    stranger = ({"text": ["You have {n}."]}, {"n": 1, "source": "Y"})
    assert result(stranger).answer == "You have 1.\n\nSource: Y. Retrieved 2027-01-15 08:00 UTC."


def test_plain_steps_have_no_artifacts():
    assert result(({"text": ["{value}"]}, {"value": 1}), (None, [{"a": 1}]), quote("A")).artifacts == []


@given(st.lists(st.floats(-1e20, 1e20).map(lambda n: round(n, 8)), min_size=2, max_size=70), NASTY)
def test_a_chart_keeps_its_extremes_and_no_label_breaks_out(closes, text):
    got = result(history(closes, lambda _: text, text))
    (fence,) = fences(got.answer)
    label, number = r'"[^"%#;<>`\\\[\]\x00-\x1f]+"', r"-?\d+(?:\.\d+)?"
    shape = rf"xychart-beta\n +title {label}\n +x-axis \[({label}(?:, {label})+)\]\n +y-axis {label} "
    labels, line = re.fullmatch(rf"{shape}{number} --> {number}\n +line \[([-\d., ]+)\]\n", fence.content).groups()
    drawn = [float(value) for value in line.split(",")]
    assert len(set(re.findall(label, labels))) == len(drawn) <= charts.MAX_DRAWN
    assert (drawn[0], drawn[-1], min(drawn), max(drawn)) == (closes[0], closes[-1], min(closes), max(closes))
    assert [row[1] for row in got.artifacts[0].rows] == closes
    assert re.search(rf"^[▁-█]{{{len(drawn)}}}$", to_text(got.answer), re.MULTILINE)


POINTS = st.fixed_dictionaries({"date": JSON | st.sampled_from(["2027-01-01", "2027-01-02"]), "close": st.floats()})
SERIES = st.fixed_dictionaries({"symbol": NASTY | JSON, "currency": NASTY, "bars": st.lists(POINTS, max_size=5)})


@settings(max_examples=25)
@given(st.lists(SERIES, min_size=2, max_size=3))
def test_any_series_can_be_compared_in_any_form_and_stay_text(outputs):
    state = finished(*((views.HISTORY, output) for output in outputs), capability="history")
    for form in ("csv", "table", "chart", "comparison"):
        for answer in (state.finish.answer, ending.export(state, EPOCH, [state, state], form).answer):
            assert {token.type for token in inline_tokens(answer)} <= {"text"}
            assert all(sparkline(each.content) for each in fences(answer) if each.info == "mermaid")


def test_nothing_is_cut_silently():
    got = result(*[history([*range(3000), -1, *range(3000)])] * 12)
    chart = got.artifacts[0]
    assert len(chart.rows) <= artifacts.MAX_ROWS
    assert (len(chart.rows) + chart.omitted, ["3000", -1] in chart.rows) == (6001, True)
    assert len(msgspec.json.encode(got.artifacts)) < artifacts.MAX_TOTAL_BYTES + 100
    assert f"leaves out {chart.omitted:,} of its rows" in got.warnings[0]
    assert "Some artifacts are left out" in got.warnings[-1]

    long = result(({"rows": "rows", "columns": {"A": "{a}"}}, {"rows": [{"a": "x" * 100}] * 6000}))
    assert [each.omitted for each in long.artifacts] == [6000 - len(long.artifacts[0].rows)] * 2


def test_a_subtask_s_data_comes_along():
    child = finished(history([1, 2]), quote("A"))
    parent = finished((SUBTASK, msgspec.to_builtins(result_of(child))))
    assert [(each.kind, each.steps) for each in parent.finish.artifacts] == [("chart", ["s0"]), ("export", ["s0"])]
    assert [read(each.content)[0][0] for each in exported(parent).finish.artifacts] == ["date", "symbol"]
    files = result_of(exported(child))
    inherited = result((SUBTASK, msgspec.to_builtins(files))).artifacts
    assert [each.content for each in inherited] == [each.content for each in files.artifacts]


def test_secrets_stay_masked():
    view = {"rows": "rows", "columns": {"Key": "{key}"}}
    real = {"output": {"rows": [{"key": "hunter2"}]}, "known": ["hunter2"]}
    state = finished((view, {"rows": [{"key": "[secret]"}]}), secrets=real)
    for each in (state, exported(state)):
        assert read(result_of(each, secrets=True).artifacts[-1].content) == [["Key"], ["[secret]"]]


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        ((views.QUOTE, {"symbol": "A", "price": -1.5, "name": None}), [["symbol", "price", "name"], ["A", "-1.5", ""]]),
        ((PAGES, {"items": [{"title": "=1"}, {"url": "u"}]}), [["title", "url"], ["'=1", ""], ["", "u"]]),
        ((None, [1, [2]]), [["value"], ["1"], ["[2]"]]),
    ],
)
def test_an_answer_with_no_table_is_exported_too(step, rows):
    first = exported(finished(step))
    assert (first.finish.status, read(first.finish.artifacts[0].content)) == ("completed", rows)
    assert exported(first).finish.artifacts == first.finish.artifacts


@pytest.mark.parametrize("step", [(None, Error("no_data", "None.")), (PAGES, {"items": []}), (None, None)])
def test_there_may_be_nothing_to_export(step):
    finish = exported(finished(step)).finish
    assert (finish.status, finish.error.code, finish.artifacts) == ("failed", "no_data", [])


def test_exported_samples_are_marked_and_files_differ_in_name():
    got = result_of(exported(finished((None, {"sample": True, "n": 1}), history([1]), history([2]))))
    assert got.demo
    assert "sample data" in got.answer
    assert len({each.filename for each in got.artifacts}) == 3


@given(NASTY, NASTY)
def test_web_text_stays_text_in_an_export(key, value):
    finish = exported(finished((None, {"n": -1, key: value, "source": value}))).finish
    (fence,) = fences(finish.answer)
    assert read(fence.content) == read(finish.artifacts[0].content)
    assert {token.type for token in inline_tokens(finish.answer)} == {"text"}
    assert not set(finish.answer) & set("\x1b\u202e\r")


@given(NASTY)
def test_no_text_becomes_a_formula(text):
    content = to_csv([[text, -1.5], [-2, text]])
    (first, negative), (other, second) = read(content)
    assert (negative, other) == ("-1.5", "-2")
    for cell in (first, second):
        assert not any(part.lstrip(' "').startswith(tuple("=+-@")) for part in re.split(r"[;\t\n]", cell))


@given(NASTY)
def test_web_text_stays_text_in_a_comparison_and_in_a_pipe(text):
    markdown = result(quote(text + "x", source=text + "x"), quote("B")).answer
    assert [token.type for token in MARKDOWN.parse(markdown)].count("tr_open") == 3
    assert {token.type for token in inline_tokens(markdown)} == {"text"}
    assert to_text(escape(text)) == " ".join(re.sub("[\x1b\u202e]", "", text).split())


def test_a_pipe_gets_plain_text():
    markdown = "2\\*\\*10 **b** _e_ &#x202e;\n\n- [T](https://a.example/x): n\n  - <https://b.example>\n\n1. one"
    assert to_text(markdown) == "2**10 b e \ufffd\n\n- T (https://a.example/x): n\n  - https://b.example\n\n1. one"
    assert to_text("| a | b |\n|-|-|\n| 日本 | 1 |") == "a     b\n----  -\n日本  1"


def test_a_piped_export_is_the_file_alone(capsys):
    print_answer(result_of(exported(finished((None, {"a": "*x*", "sample": True})))), "me")
    out, err = capsys.readouterr()
    assert out == "a,sample\n*x*,true\n"
    assert "sample data" in err


def test_a_terminal_gets_a_sparkline_and_every_digit(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    print_markdown(result(history([1, 8, 4.2]), quote("A", price=1234567.89), quote("B")).answer)
    out = capsys.readouterr().out
    assert "▁█▄\n0 to 2, low 1.00, high 8.00 X" in out
    assert "xychart" not in out
    assert "…" not in out
