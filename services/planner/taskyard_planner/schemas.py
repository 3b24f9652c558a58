"""Checks an input against a tool's JSON Schema before the tool is called.

An agent reads an input leniently: "5" will do for a number. So this finds only what the agent is sure to refuse, and
the agent has the last word on the rest. No message quotes a value, which may be a secret.
"""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
import pydantic_core

from taskyard.contract.errors import did_you_mean
from taskyard.contract.manifest import COMPUTED_DEFAULT, Manifest
from taskyard.contract.shapes import Schema, forms_of, properties_of

_MOST_VISITS = 100_000
"""Bounds the work of one check, since a schema comes from an agent and may be made to cause a lot."""
_BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
_TEXT_RULES = {"minLength": "min_length", "maxLength": "max_length", "pattern": "pattern"}
_SCALARS = {"integer": "int", "number": "float", "boolean": "bool", "string": "str", "null": "none"}
_FORMATS = {"date": "date", "date-time": "datetime", "time": "time", "duration": "timedelta", "uuid": "uuid"}
_COMPUTED = "[chosen by the tool when it runs]"


def misfit(input: dict[str, Any], tool: Manifest, *, has_references: bool) -> str | None:
    """Why the tool is sure to refuse an input, if it is. A text with a reference in it may become any value."""
    lenient = input if tool.lenient_inputs is None else tool.lenient_inputs
    checker = _Checker(tool.input_schema, has_references)
    problems = checker.problems(
        {name: ... if name in lenient else value for name, value in input.items()}, tool.input_schema, ""
    )
    return f"{tool.name} cannot take this input. {' '.join(problems[:10])}" if problems else None


def wrong_names(input: dict[str, Any], schema: Schema) -> tuple[list[str], list[str]]:
    """The fields that an input lacks, and those that it may not have. Its values are not looked at."""
    fields, required = schema.get("properties"), schema.get("required")
    if not isinstance(fields, dict):
        return [], []
    missing = [name for name in map(str, required if isinstance(required, list) else ()) if name not in input]
    return missing, [name for name in input if name not in fields and schema.get("additionalProperties") is False]


def with_defaults(input: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The input as the tool will see it: with the default of each field that it leaves out, at any depth."""

    def fill(value: Any, part: Any) -> Any:
        kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else None
        forms = [form for form in forms_of(part, schema) if form.get("type", kind) == kind] if kind else []
        if len(forms) != 1:
            return value
        if isinstance(value, list):
            return [fill(item, forms[0].get("items")) for item in value]
        fields = properties_of(forms[0])
        defaults = {
            name: field.get("default", _COMPUTED)
            for name, field in fields.items()
            if _has_default(field) and name not in value
        }
        return {name: fill(item, fields.get(name)) for name, item in value.items()} | defaults

    filled: dict[str, Any] = fill(input, schema)
    return filled


class _Checker:
    def __init__(self, root: Schema, has_references: bool) -> None:
        self._root = root
        self._has_references = has_references
        self._visits = 0

    def problems(self, value: Any, schema: Any, place: str) -> list[str]:
        """Why a value misses a schema, or nothing if any form of it may fit. `...` stands for an unknown value."""
        self._visits += 1
        if (
            value is ...
            or self._visits > _MOST_VISITS
            or (self._has_references and isinstance(value, str) and "${" in value)
        ):
            return []
        found = []
        for form in forms_of(schema, self._root):
            if not (problems := list(self._of_form(value, form, place))):
                return []
            found.append(problems)
        return found[0] if found else []

    def _of_form(self, value: Any, form: Schema, place: str) -> Iterator[str]:
        kind = form.get("type")
        allowed = [form["const"]] if "const" in form else form.get("enum")
        if isinstance(allowed, list):
            if value not in allowed and str(value) not in map(str, allowed):
                yield f"{place}: must be one of: {', '.join(map(str, allowed[:20]))}."
        elif isinstance(value, dict) and kind in ("object", None):
            yield from self._of_object(value, form, f"{place}." if place else "")
        elif isinstance(value, list) and kind in ("array", None):
            for index, item in enumerate(value if "prefixItems" not in form else ()):
                yield from self.problems(item, form.get("items"), f"{place}.{index}")
        elif kind in ("object", "array") and "prefixItems" not in form:
            yield f"{place or 'The input'}: must be {'an object' if kind == 'object' else 'a list'}."
        elif validator := _scalar_validator(msgspec.json.encode(form)):
            try:
                validator.validate_python(value)
            except pydantic_core.ValidationError as error:
                yield f"{place}: {error.errors()[0]['msg']}."

    def _of_object(self, value: dict[str, Any], form: Schema, prefix: str) -> Iterator[str]:
        fields, required = properties_of(form), form.get("required")
        for name in map(str, required) if isinstance(required, list) else ():
            if name not in value and not _has_default(fields.get(name)):
                yield f"{prefix}{name}: Field required."
        for name, item in value.items():
            if name in fields or "patternProperties" in form:
                yield from self.problems(item, fields.get(name), prefix + name)
            elif (other := form.get("additionalProperties")) is False:
                hint = did_you_mean(name, fields) or f" It takes: {', '.join(fields)}."
                yield f"{prefix}{name[:128]}: unknown field.{hint}"
            else:
                yield from self.problems(item, other, prefix + name[:128])


@functools.lru_cache(maxsize=1024)
def _scalar_validator(encoded: bytes) -> pydantic_core.SchemaValidator | None:
    """The validator that an agent uses for a number, a text or a date. None for a schema that it cannot stand for."""
    form = msgspec.json.decode(encoded)
    if (kind := _SCALARS.get(str(form.get("type")))) is None:
        return None
    rules = _TEXT_RULES if kind == "str" else _BOUNDS if kind in ("int", "float") else {}
    schema: Any = {"type": kind} | {ours: form[theirs] for theirs, ours in rules.items() if theirs in form}
    if kind == "str" and str(form.get("format")) in _FORMATS:
        schema = {"type": _FORMATS[form["format"]]}
    try:
        return pydantic_core.SchemaValidator(schema, {"coerce_numbers_to_str": True, "allow_inf_nan": False})
    except (pydantic_core.SchemaError, TypeError, ValueError):
        return None


def _has_default(field: Any) -> bool:
    return isinstance(field, dict) and ("default" in field or COMPUTED_DEFAULT in field)
