import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard.contract.messages import encode
from taskyard.contract.spreadsheet import safe_cell
from taskyard.journal import facts
from taskyard_auditor.chain.verifier import verify_lines
from taskyard_auditor.commands import sources
from taskyard_auditor.query import export
from taskyard_auditor.query.messages import Query
from tests.unit.auditor.journal import Run, message


def events(output):
    assert output.code == 0, output.err
    return [json.loads(line) for line in output.out.splitlines()]


def test_each_line_is_the_journals_event_with_extension_attributes(filled, audit):
    lines = events(audit("export", "--json"))
    plain = [{name: value for name, value in event.items() if not name.startswith("audit")} for event in lines]
    assert plain[:7] == json.loads(encode(Run("a").whole()))
    assert [event["auditposition"] for event in lines] == [str(position) for position in range(1, 22)]


@pytest.mark.parametrize(
    ("filters", "positions"),
    [
        ("--caller bob", range(8, 15)),
        ("--task c", range(15, 22)),
        ("--task c --caller bob", []),
        ("--tool refund", [4, 5, 6]),
        ("--type finish", [7, 14, 21]),
        ("--type taskyard.start --type finish --caller alice", [1, 7, 15, 21]),
        ("--since 2026-03-01T12:01:00.001Z --until 2026-03-01T13:02:00.001+01:00", range(8, 15)),
        ("--until 2026-03-01", []),
        ("--since 9999d --task a", range(1, 8)),
    ],
)
def test_filters(filled, audit, filters, positions):
    assert [int(event["auditposition"]) for event in events(audit("export", *filters.split()))] == list(positions)


def test_who_let_a_tool_run_with_what_input_under_which_policy(filled, audit):
    output = audit("export", "--tool", "refund", "--type", "grant,dispatch", "--format", "csv")
    grant, dispatch = csv.DictReader(io.StringIO(output.out))
    assert (grant["caller"], grant["approved_by"], grant["policy"], grant["step"]) == ("alice", "ops", "p1", "pay")
    assert json.loads(dispatch["input"]) == {"amount": 20}


def test_the_request_for_an_approval_is_found_by_its_tool(store, audit):
    run = Run("a")
    store.seal([message(run.start() + run.require("pay"))])
    assert [event["type"] for event in events(audit("export", "--tool", "refund"))] == ["taskyard.approval_required"]


def test_a_formula_in_a_task_is_text_in_the_csv(store, audit):
    store.seal([message(Run("=1+1", "@eve").start("x" * 40_000))])
    start, _ = csv.DictReader(io.StringIO(audit("export", "--format", "csv").out))
    assert (start["task_id"], start["caller"]) == ("'=1+1", "'@eve")
    assert len(start["data"]) < 32_767
    assert "cut short" in start["data"]


@given(st.text("=+-@a \t\r\n;'\"", max_size=8))
def test_no_cell_starts_a_formula_whatever_the_separator(text):
    cell = safe_cell(text)
    assert cell.replace("'", "") == text.replace("'", "")
    for separator in ";\t\n":
        assert not any(part.lstrip(' "').startswith(tuple("=+-@")) for part in cell.split(separator))


def test_pages_fit_in_a_message_and_end_where_the_audit_stood(store, folder):
    run = Run("large")
    outputs = ['"' * 400_000, "😀" * 200_000, *["x" * 60_000] * 10]
    store.seal([message(run.add(facts.Observe(step="s", attempt=1, success=True, output=text))) for text in outputs])
    sizes = []

    def fetch(query):
        page = export.read_page(store.engine, folder, query)
        sizes.append(len(encode(page)))
        store.seal([message(Run("later", minute=len(sizes)).start())])
        return page

    lines = list(sources.lines_of(fetch(Query()), fetch, Query()))
    assert max(sizes) < 512 * 1024
    assert [json.loads(line)["data"]["output"] for line in lines] == outputs
    assert verify_lines(lines, store.public_key).position == len(outputs)


def test_a_filter_goes_on_past_a_stretch_with_no_match(filled, audit, monkeypatch):
    monkeypatch.setattr(export, "_SCAN_ROWS", 4)
    assert [event["subject"] for event in events(audit("export", "--type", "finish"))] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "arguments", ["", "erase", "export --nope", "export --since 1772366400", "export --json --format csv", "verify a b"]
)
def test_a_usage_error_exits_1(filled, audit, arguments):
    output = audit(*arguments.split())
    assert (output.code, output.out) == (1, "")
    assert output.err.startswith("taskyard audit: ")


def test_a_misspelt_type_gets_a_suggestion(filled, audit):
    assert "Did you mean 'dispatch'?" in audit("export", "--type", "dispach").err


@pytest.mark.parametrize("action", ["export", "verify"])
def test_reading_never_creates_a_database(audit, tmp_path, action):
    output = audit(action, "--data", tmp_path / "nowhere")
    assert output.code == 2
    assert "There is no audit database" in output.out + output.err
    assert not (tmp_path / "nowhere").exists()


def test_a_closed_pipe_ends_the_export_quietly(store, folder):
    store.seal([message(Run(str(number)).whole()) for number in range(200)])
    command = [sys.executable, "-m", "taskyard_cli", "audit", "export", "--data", folder.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["seq"] == 1
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ctrl_c_exits_with_2_as_in_every_command(filled, audit, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("taskyard_auditor.commands.sources.lines_of", interrupt)
    assert audit("export").code == 2
