"""Decides whether an unquoted 10.10 in a task's file is a number or text. As a number, it would read 10.1."""

from collections.abc import Sequence
from typing import Any, Self

from taskyard.contract.errors import some_of
from taskyard.contract.manifest import Manifest
from taskyard.contract.shapes import Schema, forms_of, properties_of
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.mistakes import offered_by

_DEEPEST = 202
"""No mesh takes a deeper document, and a walk by recursion would fail on it."""
_TEXT_FIELDS = ("text", "taskid", "threadid", "retryof", "signal", "question", "name", "description", "contains")
_DATA_FIELDS = ("foreach", "params", "oneof", "default", "const", "enum")
"""These hold the user's own values. Any other number of a task is a time, a count or a bound."""


class Numeral(float):
    """A number that would not be written back as it stands in its file."""

    text: str

    def __new__(cls, text: str) -> Self:
        numeral = super().__new__(cls, text)
        numeral.text = text
        return numeral


def has_numerals(document: Any) -> bool:
    level = [document]
    found = False
    for _ in range(_DEEPEST):
        found = found or any(isinstance(value, Numeral) for value in level)
        inside = (
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        )
        if not (level := [item for items in inside for item in items]):
            return found
    return False


def settled(document: Any, catalog: Sequence[Manifest]) -> tuple[Any, list[str]]:
    """The document with each Numeral as text where only text fits, and else as a number. Also the places in doubt."""
    tools_for, places = offered_by(catalog), list[str]()

    def walk(value: Any, place: str) -> Any:
        if isinstance(value, list):
            return [walk(item, f"{place}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return float(value) if isinstance(value, Numeral) else value
        fields = {normalize_name(key): item for key, item in value.items()}
        return {
            key: field(normalize_name(key), item, fields, f"{place}.{key}".lstrip(".")) for key, item in value.items()
        }

    def field(name: str, value: Any, beside: dict[str, Any], place: str) -> Any:
        if name == "input":
            schemas = [(tool.input_schema, tool.input_schema) for tool in tools_for(str(beside.get("capability")))]
        elif name == "labels" and isinstance(value, dict):
            schemas = [({"additionalProperties": {"type": "string"}}, {})]
        elif name in ("properties", "parameters") and isinstance(value, dict):  # Their keys are the user's own names.
            return {key: walk(item, f"{place}.{key}") for key, item in value.items()}
        elif name in _DATA_FIELDS:
            schema = {"type": str(beside.get("type")).lower(), "items": beside.get("items")}
            schemas = [({"items": schema} if name == "enum" else schema, {})]
        else:
            return value.text if name in _TEXT_FIELDS and isinstance(value, Numeral) else walk(value, place)
        return _by_schemas(value, schemas, place, places)

    return (walk(document, "") if has_numerals(document) else document), places


def _by_schemas(value: Any, schemas: list[tuple[Any, Schema]], place: str, places: list[str]) -> Any:
    """`schemas` are those that the value may have, each with its root."""
    forms = [(form, root) for schema, root in schemas for form in forms_of(schema, root) if form.get("type") != "null"]
    if isinstance(value, dict):

        def of(key: str) -> list[tuple[Any, Schema]]:
            return [(properties_of(form).get(key, form.get("additionalProperties")), root) for form, root in forms]

        return {key: _by_schemas(item, of(key), f"{place}.{key}", places) for key, item in value.items()}
    if isinstance(value, list):
        items = [(form.get("items"), root) for form, root in forms]
        return [_by_schemas(item, items, f"{place}[{index}]", places) for index, item in enumerate(value)]
    if not isinstance(value, Numeral):
        return value
    kinds = {"string" if value.text in form.get("enum", ()) else str(form.get("type")) for form, _ in forms}
    if kinds - {"array", "object"} == {"string"}:
        return value.text
    if kinds.isdisjoint(("number", "integer")):
        places.append(place)
    return float(value)


def as_numbers(value: Any, place: str = "", places: list[str] | None = None) -> Any:
    """The value with each Numeral as a number. `places` gets their places."""
    if isinstance(value, dict):
        return {key: as_numbers(item, f"{place}.{key}", places) for key, item in value.items()}
    if isinstance(value, list):
        return [as_numbers(item, f"{place}[{index}]", places) for index, item in enumerate(value)]
    if isinstance(value, Numeral) and places is not None:
        places.append(place)
    return float(value) if isinstance(value, Numeral) else value


def doubt(places: list[str]) -> str:
    """The warning. It shows no value, since one may be a secret."""
    return (
        f"{some_of(places, 5)}: read as a number, in the way that 10.10 becomes 10.1. If it is text, put it in quotes."
    )
