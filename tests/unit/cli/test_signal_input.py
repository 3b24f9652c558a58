"""A signal's data and a question's answer, as people type them."""

import enum
import io
import sys

import pydantic
import pytest

from taskyard import TaskyardError
from taskyard_cli.client.answers import fields_of, simplified, value_of
from taskyard_cli.client.signal_data import read_data

FILES = {
    "true": "5",
    "data.json": '\ufeff{"a": 1, // Two would do.\r\n}',
    "data.yaml": "a: no\n",
    "words.json": "a: 1",
    "words.txt": "shipped",
    "empty.yaml": "# Nothing yet.\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"parcel: P-1\n")))
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("argument", "data"),
    [("true", True), ("-5", -5), ('"yes"', "yes"), ("null", None), ("data.json", {"a": 1}), ("data.yaml", {"a": "no"})],
)
def test_data_is_json_or_a_file(argument, data):
    assert read_data(argument) == data


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        *((each, "not valid JSON") for each in ("yes", "True", "007", "{parcel: P-1}", "{'a': 1}", "1 2", "x" * 5000)),
        *((each, "not valid JSON") for each in ("-", "words.json", "words.txt")),
        ("", "is empty"),
        ("empty.yaml", "is empty"),
        ("NaN", "not a finite number"),
        ('{"a": 1, "a": 2}', "twice"),
        ("absent.json", "There is no file"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_refused(argument, cause):
    with pytest.raises(TaskyardError, match=cause):
        read_data(argument)


@pytest.mark.parametrize(
    ("typed", "schema", "value"),
    [
        ("No\n", {"type": "boolean"}, False),
        ("007", {"type": "string"}, "007"),
        ("true", None, "true"),
        ("-12", {"type": "integer"}, -12),
        (".5", {"type": "number"}, 0.5),
        ("large", {"enum": ["Small", "Large"]}, "Large"),
        ("2", {"enum": [1, 2]}, 2),
        ('["a"]', {"type": "array"}, ["a"]),
    ],
)
def test_an_answer_has_the_type_that_its_schema_asks_for(typed, schema, value):
    assert repr(value_of(typed, schema)) == repr(value)


@pytest.mark.parametrize(
    ("typed", "schema"),
    [
        ("1", {"type": "boolean"}),
        ("1.5", {"type": "integer"}),
        ("1,200", {"type": "number"}),
        ("1e999", {"type": "number"}),
        ("ab", {"enum": ["Ab", "aB"]}),
        ("yes", {"type": ["string", "boolean"]}),
    ],
)
def test_an_answer_that_could_mean_two_things_is_asked_again(typed, schema):
    with pytest.raises(TaskyardError):
        value_of(typed, schema)


def test_an_object_is_typed_whole_if_it_requires_a_field_that_it_does_not_list():
    schema = {"type": "object", "properties": {"a": {}}}
    assert (fields_of(schema), fields_of(schema | {"required": ["b"]})) == ({"a": {}}, {})


def test_the_fields_of_a_python_type_are_typed_plainly():
    class Parcel(pydantic.BaseModel):
        size: enum.Enum("Size", {"S": "small", "L": "large"})
        note: str | None = None
        weight: int | None

    fields = fields_of(simplified(Parcel.model_json_schema()))
    typed = {"size": "Small", "note": "12", "weight": "null"}
    assert [value_of(text, fields[name]) for name, text in typed.items()] == ["small", "12", None]
