"""Batch files, as people save them, and the order of what comes out."""

import asyncio
import json

import pytest

from taskyard import Result, TaskyardError
from taskyard.config.files import read_lines
from taskyard.contract.errors import Error
from taskyard_cli.batch import pipeline
from taskyard_cli.batch.jobs import Job, jobs_of
from taskyard_cli.batch.rows import rows_of

TEXTS = ["Weather in Zürich, today", 'Say "hi"; wave']


@pytest.fixture
def jobs(tmp_path):
    def read(content, name="b.txt", **flags):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with (tmp_path / name).open("rb") as file:
            return list(jobs_of(rows_of(read_lines(file, name), name), "n", flags))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.txt", '# Monday\r\nWeather in Zürich, today \r\n\r\nSay "hi"; wave'),
        ("b.txt", '```\r"Weather in Zürich, today"\r"Say \\"hi\\"; wave"\r```\r'),
        ("b.csv", 'Monday\r\n\r\nTask\r\n"Weather in Zürich, today"\r\n""\r\n"Say ""hi""; wave"\r\n'),
        ("b.csv", 'sep=;\nWeather in Zürich, today\n"Say ""hi""; wave"\n'),
        ("b.csv", '"Weather in Zürich, today",,\n,,\n"Say ""hi""; wave",,\n'),
        ("b.jsonl", "\n".join(json.dumps({"text": text}) for text in TEXTS)),
    ],
)
def test_every_way_to_save_it_gives_the_same_tasks_and_ids(jobs, name, text, encoding):
    expected = [job.task for job in jobs("\n".join(TEXTS))]

    assert [task["text"] for task in expected] == TEXTS
    assert [job.task for job in jobs(text.encode(encoding), name)] == expected


def test_only_a_real_line_break_outside_a_cell_ends_a_task(jobs):
    found = jobs('a\u2028b\x0cc\n"two\nlines"\nlast', "b.csv")

    assert [(job.line, job.task["text"]) for job in found] == [(1, "a\u2028b\x0cc"), (2, "two\nlines"), (4, "last")]


@pytest.mark.parametrize("text", ['"two\nlines" \nlast', '"two\nlines",,\nlast,,', '\t"two\nlines"\n\tlast'])
def test_a_cell_spans_lines_whatever_stands_beside_it(jobs, text):
    assert [job.task["text"] for job in jobs(text, "b.csv")] == ["two\nlines", "last"]


def test_a_quote_that_is_not_closed_costs_a_spreadsheet_one_row(jobs):
    found = jobs('first\n"open\n"a, b"\nlast', "b.csv")

    assert [isinstance(job.task, Error) for job in found] == [False, True, False, False]


def test_a_line_that_is_taken_for_windows_1252_is_told(tmp_path):
    (tmp_path / "b").write_bytes("Zürich\n".encode() + "Łomża\n".encode("cp1250"))
    guessed = []

    with (tmp_path / "b").open("rb") as file:
        assert list(read_lines(file, "b", guessed.append)) == ["Zürich", "£om¿a"]
    assert guessed == [2]


def test_a_byte_order_mark_is_dropped_from_a_line_that_another_editor_changed(jobs):
    assert [job.task["text"] for job in jobs(b"\xef\xbb\xbfZ\xfcrich")] == ["Zürich"]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("b.json", json.dumps([{"text": "a"}], indent=2), "spread over several lines"),
        ("b", json.dumps({"text": "a"}, indent=2), "spread over several lines"),
        ("b.csv", "id;task\n1;a, b\n", "line 1 has 2 columns"),
        ("b.csv", 'id,task\n1,"two\nlines"\n', "line 1 has 2 columns"),
        ("b.csv", "one\nt\0wo\nthree\n", "line 2 has a NUL"),
        pytest.param("b.csv", "a" + "," * 300_000, "over 200,000 cells", id="a huge row"),
        ("b.yaml", "- a\n- b", "is YAML"),
        ("b.xlsx", b"PK\x03\x04abcd", "is not text"),
    ],
)
def test_a_file_of_another_kind_is_refused_whole(jobs, name, content, says):
    with pytest.raises(TaskyardError, match=says):
        jobs(content, name)


@pytest.mark.parametrize(
    "bad", [b'"text": "a",', b"}", b'["a", "b"]', b'"open', b"\x81", b'{"task_id": 1, "text": "another"}']
)
def test_a_bad_line_costs_only_itself(jobs, bad):
    found = jobs(b'{"task_id": 1, "text": "a"}\n' + bad + b"\nlast")

    assert [isinstance(job.task, Error) for job in found] == [False, True, False]


def test_ids_follow_content_and_a_dry_run_has_its_own(jobs):
    before = [job.task_id for job in jobs("a\nb\na")]

    assert len(set(before)) == 3
    assert [job.task_id for job in jobs("new\na\nedited\na")][1::2] == before[::2]
    assert not {job.task_id for job in jobs("a\nb\na", dry_run=True)} & set(before)


async def test_a_slow_first_task_bounds_how_far_the_rest_run_ahead(monkeypatch):
    monkeypatch.setattr(pipeline, "_AHEAD", 50)
    asked, delivered, full = [], [], asyncio.Event()

    async def ask(client, task, task_id, leave):
        asked.append(task)
        assert len(asked) - len(delivered) <= 50
        if len(asked) == 50:
            full.set()
        if task == "0":
            await full.wait()
        return Result(task_id=task, status="completed")

    monkeypatch.setattr(pipeline, "ask_or_leave", ask)
    await pipeline.Pipeline(None, delivered.append).run(Job(n, str(n), str(n)) for n in range(200))

    assert [json.loads(outcome.line)["task_id"] for outcome in delivered] == list(map(str, range(200)))
