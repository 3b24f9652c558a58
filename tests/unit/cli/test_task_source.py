import io
import sys

import pytest

from taskyard import TaskyardError
from taskyard.config.settings import Settings, load_settings
from taskyard.config.task_text import body_of, with_fields
from taskyard.contract.parsing import parse_task
from taskyard_cli.client.task_source import check_task, read_task

STEPS = [{"capability": "stock-quote", "input": {"symbol": "ON"}}]
YAML = "# A task\nsteps:\n  - capability: stock-quote\n    input: {symbol: ON}\n"
JSON = '{"steps": [{"capability": "stock-quote", "input": {"symbol": "ON"}}]}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("t.json", JSON), ("t.YML", YAML), ("t", JSON), ("t.txt", YAML)])
def test_a_task_file_is_read_however_it_was_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert read_task(str(tmp_path / name)) == {"steps": STEPS}


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (YAML, {"steps": STEPS}),
        (f"```json\n{JSON}\n```\n", {"steps": STEPS}),
        (JSON[10:-1], {"steps": STEPS}),
        ("Weather in Zu\u0308rich", "Weather in Z\xfcrich"),
        ("Question: what is 6 * 7?", "Question: what is 6 * 7?"),
        ("Bake a cake in these\nsteps: mix, bake", "Bake a cake in these\nsteps: mix, bake"),
    ],
)
def test_standard_input_holds_a_document_or_words(monkeypatch, text, task):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert read_task("-") == task


def test_a_missing_file_is_not_searched_for_on_the_web():
    with pytest.raises(TaskyardError, match=r"no file tasks/missing\.yaml"):
        read_task("tasks/missing.yaml")


@pytest.mark.parametrize("text", ["What is package.json", "x" * 10_000, "https://example.com/a.json", ".", "{oops"])
def test_anything_else_is_passed_on_as_it_is(text):
    assert read_task(text) == text


def test_an_option_replaces_the_field_however_it_is_spelt():
    assert with_fields({"Dry-Run": False, "text": "hi"}, {"dry_run": True}) == {"text": "hi", "dry_run": True}
    assert with_fields("hi", {"dry_run": True}) == {"text": "hi", "dry_run": True}


def test_a_broken_list_of_steps_is_not_searched_for_on_the_web():
    with pytest.raises(TaskyardError, match="read as a list of steps"):
        read_task(JSON[10:-2])


@pytest.mark.parametrize(
    "number", ["NaN", "Infinity", "-Infinity", "1e999", "-1.5E+400", ".nan", "-.inf", "!!float nan"]
)
@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, '{"text": "hi", "budget": {"usd": N}}') for name in ("t.json", "t.yaml", "t.txt")),
        *((name, "text: hi\nbudget:\n  usd: N\n") for name in ("t.yaml", "t")),
        ("t.json", '// Note\n{"text": "hi", "budget": {"usd": N,}}'),
    ],
)
def test_a_number_that_is_not_finite_is_refused_in_every_form(tmp_path, name, form, number):
    def parsed(number):
        (tmp_path / name).write_text(form.replace(": N", f": {number}"))
        return parse_task(body_of(read_task(str(tmp_path / name))), Settings())

    assert parsed("1.5").budget.usd == 1.5
    with pytest.raises(TaskyardError) as refusal:
        parsed(number)
    assert refusal.value.code == "invalid_task"


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.json", '[{"capability": "echo", "input": {"value": [NaN]}}]'), ("t.yml", "- input: {value: [.inf]}")],
)
def test_an_input_that_is_not_finite_does_not_become_null(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(TaskyardError, match="not a finite number"):
        read_task(str(tmp_path / name))


def test_steps_in_yaml_mean_what_their_writer_meant(tmp_path):
    (path := tmp_path / "task.yaml").write_text("""
        - {id: a, if: true, sleep: 2020-01-31T09:00:00Z}
        - id: b
          if: '!has(a.until) || a.until == "b: #c"'
          forEach: ${a.until}
          maxParallel: 2
          capability: echo
        - wait:
            signal: 2fa
            optional: yes
            schema:
              additionalProperties: no
              properties: {sure: {type: boolean, default: no}, word: {enum: [yes, no], default: no}}
    """)
    a, b, c = check_task(read_task(str(path)), load_settings({})).steps
    assert (a.if_, a.sleep) == ("true", "2020-01-31T09:00:00Z")
    assert (b.if_, b.for_each, b.max_parallel) == ('!has(a.until) || a.until == "b: #c"', "${a.until}", 2)
    assert c.wait.optional is True
    assert c.wait.schema == {
        "additionalProperties": False,
        "properties": {"sure": {"type": "boolean", "default": False}, "word": {"enum": ["yes", "no"], "default": "no"}},
    }
