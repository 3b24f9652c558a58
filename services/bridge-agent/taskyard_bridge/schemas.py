"""A remote's JSON Schema, made safe to run and to show to a model. The server still checks its own in full."""

from typing import Any

import msgspec
import referencing.exceptions
import referencing.jsonschema

from taskyard_bridge.remote import printable

_BYTES = 32 * 1024
_TEXT_CHARS = 500
_DEPTH = 64
_NODES = 20_000
_BY_NAME = ("properties", "$defs", "definitions", "dependentSchemas", "dependencies")
_DATA = ("const", "default", "enum", "examples")
# A regular expression can run for ever, and JavaScript's are not all Python's. Keywords that depend on one go too.
_DROPPED = {"pattern", "patternProperties", "$comment", "$dynamicRef", "$recursiveRef", "$id"}
_OPEN = {"additionalProperties", "unevaluatedProperties"}


def bounded(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without what could be slow to check, and within the size limit. Raises ValueError if there is none."""
    safe: dict[str, Any] = _loosened(schema, 0)
    if (size := len(msgspec.json.encode(safe))) > _BYTES:
        raise ValueError(f"its schema takes {size:,} bytes, and the limit is {_BYTES:,}")
    _check_references(safe)
    return safe


def _loosened(schema: Any, depth: int) -> Any:
    if depth > _DEPTH:
        raise ValueError(f"its schema is nested more than {_DEPTH} deep")
    if isinstance(schema, list):
        return [_loosened(item, depth + 1) for item in schema]
    if not isinstance(schema, dict):
        return schema
    safe: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _DROPPED or (key in _OPEN and "patternProperties" in schema):
            continue
        if key in _BY_NAME and isinstance(value, dict):
            safe[key] = {name: _loosened(item, depth + 1) for name, item in value.items()}
        elif key in ("description", "title") and isinstance(value, str):
            safe[key] = printable(value, _TEXT_CHARS)
        elif key in ("not", "if", "oneOf") and "'pattern" in repr(value):
            continue  # Without its pattern it would refuse good input.
        else:
            safe[key] = value if key in _DATA else _loosened(value, depth + 1)
    return safe


def _check_references(root: dict[str, Any]) -> None:
    """Refuse a schema whose nested `$ref`s multiply into more checks than would ever end."""
    waiting: list[tuple[Any, frozenset[str]]] = [(root, frozenset())]
    for _ in range(_NODES):
        if not waiting:
            return
        node, inside = waiting.pop()
        children = node.values() if isinstance(node, dict) else node
        waiting += [(child, inside) for child in children if isinstance(child, dict | list)]
        if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str) and reference not in inside:
            waiting.append(([_target(root, reference)], inside | {reference}))
    raise ValueError(f"with its references filled in, its schema has over {_NODES:,} parts")


def _target(root: dict[str, Any], reference: str) -> Any:
    resource = referencing.jsonschema.DRAFT202012.create_resource(root)
    try:
        return referencing.Registry().resolver_with_root(resource).lookup(reference).contents
    except referencing.exceptions.Unresolvable:
        raise ValueError(f"its schema refers to {reference[:80]!r}, which is not in it") from None
