"""Which reader an input gets, and what it takes to add one."""

import pytest

from taskyard.contract.manifest import Manifest
from taskyard_router import readers
from taskyard_router.catalog.index import Index
from taskyard_router.inputs.reader import Reader
from taskyard_router.planning import plan
from taskyard_router.text.encoders import WordEncoder
from tests.unit.router.conftest import WEDNESDAY


@pytest.mark.parametrize(
    ("name", "schema", "reader"),
    [
        ("city", {"enum": ["Rome"], "type": "string"}, "ChoiceReader"),
        ("city", {"type": "integer"}, "NumberReader"),
        ("city", {"type": "string", "format": "currency"}, "CurrencyReader"),
        ("homeCity", {"type": ["string", "null"]}, "PlaceReader"),
        ("total_cost", {"type": "number"}, "AmountReader"),
        ("city", {"type": "boolean"}, "BooleanReader"),
        ("city", {"type": "object"}, "Reader"),
        ("cities", {"type": "array", "items": {"type": "string"}}, "PlaceReader"),
        ("symbol", {"type": "string"}, "TextReader"),
        ("symbol", {"type": "string", "format": "ticker"}, "TickerReader"),
        ("formula", {"type": "string"}, "TextReader"),
        ("city", {"type": {"no": "type"}}, "Reader"),
        ("secret", {"type": "string", "format": "password"}, "Reader"),
        ("note", {}, "ProseReader"),
    ],
)
def test_a_reader_is_chosen_by_type_then_format_then_name(name, schema, reader):
    [slot] = readers.read_slots({"properties": {name: schema}})
    assert type(slot.reader).__name__ == reader


def test_no_name_belongs_to_two_readers():
    names = [name for reader in readers.READERS for name in reader.names]
    assert len(names) == len(set(names))


class ColourReader(Reader):
    kind = "colour"
    names = ("colour",)
    advice = "Give one such as #ff0000."

    def find(self, features):
        return features.sentence.search(r"#[0-9a-f]{6}")


def test_a_new_reader_needs_only_a_place_in_the_list(monkeypatch):
    monkeypatch.setattr(readers, "READERS", (ColourReader(), *readers.READERS))
    schema = {"properties": {"colour": {"type": "string"}}, "required": ["colour"]}
    tool = Manifest(name="swatch", scope="s", capabilities=["swatch"], risk="low", idempotent=True, input_schema=schema)
    index = Index([tool], WordEncoder())
    assert plan(index, "show a swatch of #c0ffee", WEDNESDAY).steps[0].input == {"colour": "#c0ffee"}
    assert plan(index, "show a swatch", WEDNESDAY).question.endswith(ColourReader.advice)
