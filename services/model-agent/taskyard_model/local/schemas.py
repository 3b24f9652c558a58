"""A tool's input schema as the local model reads it, and as the grammar that its reply is held to."""

import json
from collections.abc import Callable, Mapping
from typing import Any

Schema = dict[str, Any]

_UNSHOWN = ("title", "additionalProperties", "minLength", "maxLength", "$schema")
"""The grammar enforces these, and each token of a prompt takes time."""
_JSON_STYLE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,
}


def as_shown(schema: Schema) -> Schema:
    def shortened(part: Schema) -> Schema:
        forms = part.get("anyOf")
        # To the model, a field that may be null is one that it may leave out.
        if isinstance(forms, list) and len(forms) == 2 and forms[1] == {"type": "null"} and isinstance(forms[0], dict):
            part = forms[0] | {key: value for key, value in part.items() if key != "anyOf"}
        return {key: value for key, value in part.items() if key not in _UNSHOWN and value is not None}

    return _rewritten(schema, shortened)


def grammar(schemas: Mapping[str, Schema]) -> str:
    """A grammar in Lark for a call of one of these tools, by their names."""

    def closed(part: Schema) -> Schema:
        return {"additionalProperties": False} | part if "properties" in part else part

    def call(name: str, schema: Schema) -> str:
        opening = json.dumps(f'\n{{"name": {json.dumps(name)}, "arguments": ')
        whole = {"type": "object"} | _rewritten(schema or {"properties": {}}, closed) | {"x-guidance": _JSON_STYLE}
        return f'{opening} %json {json.dumps(whole)} "}}\\n"'

    return "start: " + " | ".join(call(name, schema) for name, schema in schemas.items())


def _rewritten(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """The schema with `change` made to it and to each one inside it."""

    def inner(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(inner, value))
        return _rewritten(value, change) if isinstance(value, dict) else value

    parts = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            parts[key] = {name: inner(each) for name, each in value.items()}
        elif key in ("items", "prefixItems", "anyOf", "oneOf"):
            parts[key] = inner(value)
    return change(parts)
