"""A question as an elicitation's form, which MCP holds to one flat object of simple fields, and the answer in one."""

from collections.abc import Mapping
from typing import Any

from taskyard.contract.messages import encode
from taskyard_gateway.protocols.questions import allowed_values, alternatives, answer_in

_ANSWER = "answer"
"""The one field of the form for an answer that is no object."""
_KEYWORDS = {
    "string": ("minLength", "maxLength"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
}
_DEFAULTS = {"string": (str,), "number": (int, float), "integer": (int,), "boolean": (bool,)}
_FORMATS = ("date", "date-time", "email", "uri")


def form_of(schema: dict[str, Any] | None) -> dict[str, Any]:
    """The form leaves out the rules that MCP lacks. The planner still holds the answer to the whole schema."""
    whole = _as_object(schema) or {"properties": {_ANSWER: schema or {}}, "required": [_ANSWER]}
    fields = {name: _field(each, schema) for name, each in whole["properties"].items() if each is not False}
    return {"type": "object", "properties": fields, "required": whole.get("required", [])}


def answer_of(content: Mapping[str, Any], schema: dict[str, Any] | None) -> Any:
    """The answer that a filled form stands for."""
    if (whole := _as_object(schema)) is None:
        return _value(content.get(_ANSWER), schema, schema)
    required = whole.get("required", ())
    # Clients send an optional field that was left blank as null, or as no text.
    given = {name: value for name, value in content.items() if name in required or value not in (None, "")}
    return {name: _value(value, whole["properties"].get(name), schema) for name, value in given.items()}


def _value(given: Any, schema: Any, root: dict[str, Any] | None) -> Any:
    return answer_in(given, schema, root) if isinstance(given, str) else given


def _as_object(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema, if it is that of an object whose fields it lists."""
    whole = _only(schema, schema)
    fields = whole.get("properties")
    is_listed = whole.get("type") == "object" and fields and all(name in fields for name in whole.get("required", ()))
    return whole if is_listed else None


def _only(schema: Any, root: dict[str, Any] | None) -> dict[str, Any]:
    """The one thing that a schema allows besides null, or `{}`."""
    choices = [each for each in alternatives(schema, root) if each.get("type") != "null"]
    if len(choices) != 1:
        return {}
    if isinstance(kinds := choices[0].get("type"), list):
        kinds = [kind for kind in kinds if kind != "null"]
        return choices[0] | {"type": kinds[0]} if len(kinds) == 1 else {}
    return choices[0]


def _field(schema: Any, root: dict[str, Any] | None) -> dict[str, Any]:
    only = _only(schema, root)
    about = only | (schema if isinstance(schema, dict) else {})
    kind = only.get("type")
    field: dict[str, Any] = {name: about[name] for name in ("title", "description") if name in about}
    if kind != "boolean" and (options := _options(schema, root)):
        field |= {"type": "string", "enum": [_as_text(each) for each in options]}
    elif kind in _KEYWORDS:
        field |= {"type": kind} | {name: only[name] for name in _KEYWORDS[kind] if name in only}
        if kind == "string" and only.get("format") in _FORMATS:
            field["format"] = only["format"]
    elif (
        kind == "array" and (options := _options(only.get("items"), root)) and all(isinstance(o, str) for o in options)
    ):
        field |= {"type": "array", "items": {"type": "string", "enum": options}}
        field |= {name: only[name] for name in ("minItems", "maxItems") if name in only}
    else:
        field["type"] = "string"
        if about.keys() - {"title", "description"}:
            shape = f"It must fit the JSON Schema {encode(only or schema).decode()}. Write a list or an object as JSON."
            field["description"] = f"{field.get('description', '')} {shape}".strip()
    if type(about.get("default")) in _DEFAULTS.get(field["type"], ()):
        field["default"] = about["default"]
    return field


def _options(schema: Any, root: dict[str, Any] | None) -> list[Any]:
    """The values to choose from, if the schema takes no others."""
    listed = [allowed_values(each) for each in alternatives(schema, root) if each.get("type") != "null"]
    return [] if None in listed else [value for values in listed for value in values or ()]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()
