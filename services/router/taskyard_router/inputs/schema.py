"""Flattens the JSON Schema of a tool's input or output."""

from collections.abc import Mapping
from typing import Any


def read_fields(schema: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """An object's properties, each with its `$ref` followed and its "or null" dropped."""
    properties = schema.get("properties")
    return {name: _plain(field, schema) for name, field in properties.items()} if isinstance(properties, dict) else {}


def _plain(field: Any, root: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    if not isinstance(field, dict) or depth > 4:
        return {}
    inner: Any = None
    forms = field.get("anyOf") or field.get("oneOf") or field.get("allOf")
    if isinstance(reference := field.get("$ref"), str):
        inner = root
        for key in reference.split("/")[1:]:
            inner = inner.get(key) if isinstance(inner, dict) else None
    elif isinstance(forms, list):
        inner = next((form for form in forms if form != {"type": "null"}), None)
    plain = _plain(inner, root, depth + 1) | field
    if isinstance(plain.get("type"), list):
        plain["type"] = next((kind for kind in plain["type"] if kind != "null"), None)
    if "const" in plain:
        plain["enum"] = [plain["const"]]
    return plain
