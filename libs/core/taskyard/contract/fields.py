"""Which fields a JSON Schema lists by name, by which two versions of a tool are compared."""

from typing import Any

from taskyard.contract.manifest import alternatives
from taskyard.contract.shapes import Schema, properties_of

_MOST_VISITS = 100_000
"""Bounds the work of one comparison, since a schema comes from an agent and may be made to cause a lot."""


def named_fields(input: dict[str, Any], schema: Schema) -> set[tuple[str, ...]]:
    """The paths to those of an input's fields that a schema lists by name. A list's items have the list's path."""
    found: set[tuple[str, ...]] = set()
    waiting: list[tuple[Any, list[Any], tuple[str, ...]]] = [(input, [schema], ())]
    while waiting:
        value, parts, path = waiting.pop()
        if not (parts and isinstance(value, dict | list)):
            continue
        forms = _all_forms(parts, schema)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, int):
                waiting.append((item, [_item_schema(form, key) for form in forms], path))
                continue
            if named := [properties_of(form)[key] for form in forms if key in properties_of(form)]:
                found.add((*path, key))
            waiting.append((item, named or [part for form in forms for part in _other_fields(form)], (*path, key)))
    return found


def has_fields_of(schema: Schema, other: Schema) -> bool:
    """Whether a schema lists, at any depth, each field that another does."""
    waiting: list[tuple[list[Any], Any]] = [([schema], other)]
    seen: set[tuple[int, ...]] = set()
    while waiting and schema != other:
        parts, wanted = waiting.pop()
        forms = _all_forms(parts, schema)
        for form in _all_forms([wanted], other):
            if (key := (id(form), *map(id, forms))) in seen or len(seen) > _MOST_VISITS:
                continue
            seen.add(key)
            for name, field in properties_of(form).items():
                if not (named := [properties_of(own)[name] for own in forms if name in properties_of(own)]):
                    return False
                waiting.append((named, field))
            inner = form.keys() & ("items", "additionalProperties")
            waiting += [([own.get(each) for own in forms], form[each]) for each in inner]
    return True


def _all_forms(parts: list[Any], root: Schema) -> list[Schema]:
    """These schemas, and each that they refer to or are put together from."""
    found: dict[int, Schema] = {}
    waiting = list(parts)
    while waiting:
        if isinstance(form := waiting.pop(), dict) and id(form) not in found:
            found[id(form)] = form
            waiting += alternatives(form, root)
            waiting += form["allOf"] if isinstance(form.get("allOf"), list) else ()
            waiting += (form.get("then"), form.get("else"))
    return list(found.values())


def _item_schema(form: Schema, index: int) -> Any:
    first = form.get("prefixItems")
    return first[index] if isinstance(first, list) and index < len(first) else form.get("items")


def _other_fields(form: Schema) -> list[Any]:
    patterns = form.get("patternProperties")
    return [form.get("additionalProperties"), *(patterns.values() if isinstance(patterns, dict) else ())]
