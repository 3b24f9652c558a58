"""A person's text, and an MCP form, as the answer to a question."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types._v2025_11_25 import PrimitiveSchemaDefinition
from pydantic import TypeAdapter

from taskyard_gateway.protocols.mcp.forms import answer_of, form_of
from taskyard_gateway.protocols.questions import answer_in

BOOLEAN, INTEGER, STRING = ({"type": name} for name in ("boolean", "integer", "string"))
ONE_FIELD = {"type": "object", "properties": {"go": BOOLEAN}}
SIZE = {"$defs": {"Size": {"enum": ["S", "M"]}}, "anyOf": [{"$ref": "#/$defs/Size"}, {"type": "null"}]}


@pytest.mark.parametrize(
    ("text", "schema", "value"),
    [
        ("Yes.", BOOLEAN, True),
        ("n", BOOLEAN, False),
        ("-12", INTEGER, -12),
        ("2.5", {"type": ["number", "null"]}, 2.5),
        ("2", {"enum": [1, 2]}, 2),
        ("m", SIZE, "M"),
        ("null", SIZE, None),
        ("[1]", {"type": "array"}, [1]),
        ("no", ONE_FIELD, {"go": False}),
        ('{"go": true}', ONE_FIELD, {"go": True}),
    ],
)
def test_text_becomes_the_schema_s_type(text, schema, value):
    assert json.dumps(answer_in(text, schema)) == json.dumps(value)


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("yes, but only half", BOOLEAN),
        ("1", BOOLEAN),
        ("true", INTEGER),
        *((text, {"type": "number"}) for text in ("1,000", "007", "5 USD", "NaN", "1e999")),
        ("5", None),
        ("5", {"type": ["integer", "string"]}),
        ("5", {"anyOf": [INTEGER, True]}),
        ("5", {"$ref": "#"}),
        ("no", {"enum": ["no", False]}),
        ("ab", {"enum": ["Ab", "aB"]}),
        ('{"note": ', {"type": "object", "properties": {"note": STRING}}),
    ],
)
def test_text_in_doubt_stays_text(text, schema):
    assert answer_in(text, schema) == text


def test_a_flat_object_is_its_own_form():
    fields = {"go": BOOLEAN | {"title": "Go?"}, "to": STRING | {"format": "email"}, "n": INTEGER | {"default": 1}}
    schema = {"type": "object", "properties": fields, "required": ["go"]}

    assert form_of(schema) == schema
    assert answer_of({"go": False, "to": "", "n": None}, schema) == {"go": False}


@pytest.mark.parametrize(
    ("schema", "field", "filled", "value"),
    [
        (None, STRING, "7", "7"),
        (STRING | {"pattern": "a", "format": "uuid"}, STRING, "a", "a"),
        (SIZE, STRING | {"enum": ["S", "M"]}, "S", "S"),
        ({"enum": [1, 2]}, STRING | {"enum": ["1", "2"]}, "2", 2),
        (
            {"type": "array", "items": {"const": "a"}},
            {"type": "array", "items": STRING | {"enum": ["a"]}},
            ["a"],
            ["a"],
        ),
    ],
)
def test_any_other_answer_is_wrapped_in_one_field(schema, field, filled, value):
    assert form_of(schema) == {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
    assert answer_of({"answer": filled}, schema) == value


_SCHEMAS = st.recursive(
    st.sampled_from(
        [True, False, {}, BOOLEAN, INTEGER, STRING, {"type": "null"}, {"enum": [1, "a", None]}, {"$ref": "#"}]
    ),
    lambda inner: st.one_of(
        st.builds(lambda items: {"type": "array", "items": items}, inner),
        st.builds(lambda options: {"anyOf": options}, st.lists(inner, min_size=1, max_size=3)),
        st.builds(lambda each: {"type": "object", "properties": each}, st.dictionaries(st.sampled_from("ab"), inner)),
    ),
    max_leaves=6,
)


@given(_SCHEMAS.filter(lambda schema: isinstance(schema, dict)))
def test_every_form_has_only_the_fields_that_mcp_allows(schema):
    for field in form_of(schema)["properties"].values():
        TypeAdapter(PrimitiveSchemaDefinition).validate_python(field)
