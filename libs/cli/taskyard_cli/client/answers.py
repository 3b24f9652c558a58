"""Reads what a person types as the value that a question's schema asks for."""

import math
import re
from typing import Any

from taskyard.contract.errors import TaskyardError
from taskyard_cli.client.signal_data import parse_json
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import visible_json

_YES_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_FORMS = {"boolean": "y/n", "string": "text", "integer": "a whole number", "number": "a number"}


def simplified(schema: Any, root: Any = None, *, may_be_left_out: bool = False) -> Any:
    """The schema to ask by. It follows each field's `$ref`, and offers no null for a field that may be left out."""
    if not isinstance(schema, dict):
        return schema
    is_whole, root = root is None, schema if root is None else root
    others = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if may_be_left_out and len(others) == 1 and isinstance(others[0], dict):
        schema = others[0] | {name: value for name, value in schema.items() if name != "anyOf"}
    if isinstance(target := root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/")), dict):
        schema = target | {name: value for name, value in schema.items() if name != "$ref"}
    if is_whole and (fields := fields_of(schema)):
        return schema | {
            "properties": {
                name: simplified(each, root, may_be_left_out=name not in schema.get("required", ()))
                for name, each in fields.items()
            }
        }
    return schema


def fields_of(schema: Any) -> dict[str, Any]:
    """The fields to ask for one by one, each with its schema. There are none if the answer is typed whole."""
    if _type_of(schema) != "object" or "enum" in schema or not isinstance(fields := schema.get("properties"), dict):
        return {}
    return fields if set(schema.get("required", ())) <= fields.keys() else {}


def form_of(schema: Any) -> str:
    """What to type, in a few words."""
    if choices := _choices(schema):
        return one_line(" / ".join(map(_spelling, choices)), 500)
    if form := _FORMS.get(_type_of(schema)):
        return form
    return f"JSON that fits {one_line(visible_json(schema), 500)}" if isinstance(schema, dict) and schema else "JSON"


def value_of(typed: str, schema: Any) -> Any:
    """The value of a line that is not blank. It raises if the line is not of the form that was asked for."""
    text, kind = typed.strip(), _type_of(schema)
    if choices := _choices(schema):
        exact = [choice for choice in choices if _spelling(choice) == text]
        near = exact or [choice for choice in choices if _spelling(choice).casefold() == text.casefold()]
        if len(near) == 1:
            return near[0]
        if not exact:
            raise TaskyardError("invalid_input", f"Type one of: {form_of(schema)}.")
        return parse_json(text, "That")  # Such as 1, where "1" is a choice too.
    if kind not in _FORMS:
        return parse_json(text, "That")
    if kind == "string":
        return text
    if kind == "boolean" and text.lower() in _YES_NO:
        return _YES_NO[text.lower()]
    if kind != "boolean" and _INTEGER.fullmatch(text):
        return int(text)
    if kind == "number" and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    example = {"boolean": "y or n", "integer": "a whole number, such as 1200", "number": "a number, such as 1234.5"}
    raise TaskyardError("invalid_input", f"Type {example[kind]}.")


def _type_of(schema: Any) -> str:
    """Its one type, if it has one. A question with no schema takes text."""
    kind = "string" if schema is None else schema.get("type") if isinstance(schema, dict) else None
    return kind if isinstance(kind, str) else ""


def _choices(schema: Any) -> list[Any]:
    return list(schema.get("enum", ())) if isinstance(schema, dict) else []


def _spelling(choice: Any) -> str:
    is_plain = isinstance(choice, str) and choice and choice.isprintable() and choice == choice.strip()
    return choice if is_plain else visible_json(choice)
