"""Files and settings, as people save them."""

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
        ("f.yaml", "a: 1\n---\nb: 2", "2 YAML documents"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(name, text, says):
    with pytest.raises(TaskyardError, match=says):
        parse_document(text, name)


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
