"""Files and settings, as people save them."""

from pathlib import Path

import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.config.environment import read_dotenv
from taskyard.config.files import decode_text, parse_document
from taskyard.config.settings import load_settings

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
WORDS = ["#", "7?", "is", "£20", "€5", "±", "½", "25°C", "ÀÉ", "Zürich", "São", "café", "KEY=a$9!x", '{"a":']


@given(st.lists(st.text("ab é€{", max_size=8)), st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_any_encoding_and_line_ending_reads_like_a_clean_file(lines, encoding, newline):
    lines = ["text: start", *lines]

    assert decode_text(newline.join(lines).encode(encoding), "f") == "\n".join(lines)


@seed(14)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map(" ".join), st.sampled_from(ENCODINGS))
@example("# £20", "utf-8")
@example("Zürich", "cp1252")
@example("7? €5", "utf-16-le")
def test_a_short_text_is_not_taken_for_another_encoding(text, encoding):
    assert decode_text(text.encode(encoding), "f") == text


def test_a_file_that_breaks_its_own_byte_order_mark_is_refused():
    with pytest.raises(TaskyardError, match="Save it as UTF-8"):
        decode_text("é".encode("utf-8-sig") + "é".encode("cp1252"), "f")


def test_a_stray_nul_is_named_and_does_not_make_a_file_utf_16():
    with pytest.raises(TaskyardError, match="line 2 has a NUL"):
        decode_text(b"a: 1\nb: x\0\nc: 3\n", "f")
    assert decode_text("город\nМосква\n".encode("utf-16-le"), "f") == "город\nМосква\n"  # noqa: RUF001


def test_a_binary_file_is_refused():
    with pytest.raises(TaskyardError, match="Save it as UTF-8"):
        decode_text(b"PK\x03\x04\0\0\0\0\x81\x8d\x00", "tasks.xlsx")


def test_yaml_keeps_as_text_what_only_looks_like_something_else():
    document = parse_document("a: [ON, no, 007, 12:30, 2026-01-02, 1_000]\n1: [true, -2, 1.5, 1e3, ~]", "f.yaml")

    assert document == {"a": ["ON", "no", "007", "12:30", "2026-01-02", "1_000"], "1": [True, -2, 1.5, 1000.0, None]}


def test_a_file_pasted_from_a_page_reads_like_a_typed_one():
    pasted = "```yaml\na:\n\xa0\xa0-\xa0b:\xa0one\xa0two\n```\n"

    assert parse_document(pasted, "f.yaml") == {"a": [{"b": "one\xa0two"}]}


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("f.yaml", "a: 1\na: 2", "line 2: not valid YAML: the key 'a' is repeated"),
        ("f.json", '{"a": 1, "a": 2}', "the key 'a' twice"),
        ("f.json", '{"a": 1\n"b": 2}', "line 2 column 1"),
        ("f.json", '// A pattern\n{"a": "\\d+"}', "escape: line 2 column 8"),
        ("f.json", '{"a": NaN,}', "NaN, which is not a finite number"),
        ("f.yaml", "a: Order #12", "# starts a comment here"),
        ("f.yaml", "a: 1\nchannel: #sales", "line 2: .*# starts a comment here"),
        ("f.yaml", "a: {amount: 1,000}", "a value with a comma needs quotes"),
        ("f.yaml", "a: {amount:1}", "a space after its colon"),
        ("f.yaml", "a: [1,250, 300]", "a comma here starts the next item"),
        ("f.yaml", "a: [\u201crm -rf\u201d]", "a word processor's"),
        ("f.yaml", "a: &a [*a]", "recursive"),
        ("f.yaml", "a: @bob", "needs quotes"),
        ("f.yaml", "a:\n\tb: 1", "Indent with spaces"),
        ("f.yaml", "approve_if:", "approve_if has no condition"),
        ("f.yaml", r'a: "C:\temp\new"', "Write each one of a path twice"),
        ("f.json", r'{"a": "C:\temp"}', "Write each one of a path twice"),
        ("f.json", "{\u201ca\u201d: 1}", "only plain double quotes"),
        ("f.yaml", "a: 1\n---\nb: 2", "2 YAML documents"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(name, text, says):
    with pytest.raises(TaskyardError, match=says):
        parse_document(text, name)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("f.yaml", "a:\tb\t# c\n\t\n", "b"),
        ("f.yaml", "a: b #note", "b"),
        ("f.yaml", "a: 30 #30 s", 30),
        ("f.yaml", "a: #note\n  - C# 12 # note", ["C# 12"]),
        ("f.yaml", "a: [100,200]", [100, 200]),
        ("f.yaml", "a: {b: , c: &c [1], d: *c}", {"b": None, "c": [1], "d": [1]}),
        ("f.yaml", r"a: 'C:\temp'", r"C:\temp"),
        ("f.jsonc", '// c\n{\xa0"a":\xa0"C:\\\\temp\xa0"}', "C:\\temp\xa0"),
    ],
)
def test_what_only_looks_like_such_a_mistake_is_read(name, text, value):
    assert parse_document(text, name) == {"a": value}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('$env:DEMO_MODE="1"', "line 1: expected NAME=value"),
        ('"TASKYARD_CONTEXT_TOOLS=a,b"', "line 1: expected NAME=value"),
        ("A=1\nKEY=\u201csesame\u201d", "line 2: these quotes"),
        ('A=1\n\nTASKYARD_DATA="C:\\temp"', "line 3: between double quotes"),
        ("TASKYARD_MAX_STEPS=2.000", "may be 2 or 2000"),
    ],
)
def test_a_dotenv_that_could_be_misread_is_refused(tmp_path, text, says):
    (tmp_path / ".env").write_text(text)

    with pytest.raises(TaskyardError, match=says):
        load_settings(read_dotenv(tmp_path / ".env"))


def test_a_pasted_dotenv_with_a_path_from_home(tmp_path):
    (tmp_path / ".env").write_text("```sh\n\u200bTASKYARD_DATA=${HOME}/yard\n```\n")

    assert load_settings(read_dotenv(tmp_path / ".env")).data == Path.home() / "yard"


def test_dotenv_from_windows_gives_the_same_settings(tmp_path):
    path = tmp_path / ".env"
    path.write_bytes(
        '# note\r\n\r\ndemo_mode = True\r\nexport TASKYARD_MAX_STEPS="5"\r\nNATS_URL=\r\n'.encode("utf-16")
    )

    settings = load_settings(read_dotenv(path))

    assert (settings.demo, settings.max_steps, settings.nats_url) == (True, 5, "nats://127.0.0.1:4222")


def test_a_bad_line_or_value_is_named(tmp_path):
    (tmp_path / ".env").write_text("A=1\n\nDEMO_MODE: 1\n")

    with pytest.raises(TaskyardError, match="line 3: expected NAME=value"):
        read_dotenv(tmp_path / ".env")
    with pytest.raises(TaskyardError, match="TASKYARD_MAX_STEPS is 'many'"):
        load_settings({"TASKYARD_MAX_STEPS": "many"})


def test_a_json_file_may_have_comments_and_trailing_commas():
    text = '// A "note\n{"a": ["http://x/*,]", /* two\nlines */ 1,], // why\n}'

    assert parse_document(text, "f.json") == {"a": ["http://x/*,]", 1]}
