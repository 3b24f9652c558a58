"""Checks a signal's data against the JSON Schema of a wait.

A schema comes from a caller, so the work of a check is bounded, and nothing is fetched.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import pydantic_core

_MOST_REFERENCES = 10_000
_MESSAGE_CHARS = 300
_REFERENCE = re.compile(r"\$\{(?!params\.)[^{}]+\}")
_UNBOUNDED = ("patternProperties", "$dynamicRef")
"""Keywords whose work the library does not let us bound."""


class _UnusableError(Exception):
    """The schema is valid, but cannot be applied."""


def schema_problem(schema: dict[str, Any]) -> str | None:
    """Why a wait cannot use this schema."""
    import jsonschema  # It is slow to import, and most planners never need it.
    import referencing.exceptions
    import referencing.jsonschema

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
        resource = referencing.jsonschema.DRAFT202012.create_resource(schema)
        resolver = referencing.Registry[Any]().resolver_with_root(resource)
        for part in _parts(resource):
            if keyword := next((name for name in _UNBOUNDED if name in part), None):
                return f"{keyword} is not supported."
            if "$schema" in part and part is not schema:
                return "only its top level may have $schema."
            allowed = [part.get("const"), *part.get("enum", ())]
            if any(isinstance(each, str) and _REFERENCE.fullmatch(each) for each in allowed):
                return "a reference is not filled in here. Compare the data in a later step's `if`."
            if "pattern" in part:
                _matcher(part["pattern"])
            if "$ref" in part:
                resolver.lookup(part["$ref"])
    except jsonschema.SchemaError as error:
        return f"it is no JSON Schema: at {error.json_path}, {error.message[:_MESSAGE_CHARS]}."
    except referencing.exceptions.Unresolvable as error:
        return f"its $ref {error.ref[:_MESSAGE_CHARS]!r} leads to nothing within it."
    except _UnusableError as error:
        return str(error)
    return None


def misfit(data: Any, schema: dict[str, Any] | None) -> str | None:
    """Why the data misses the schema."""
    if not schema:
        return None
    import jsonschema
    import referencing

    standard, followed = jsonschema.Draft202012Validator, itertools.count()

    def pattern(_: Any, expression: str, value: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(value, str) and not _matcher(expression).isinstance_python(value):
            yield jsonschema.ValidationError(f"it does not match {expression!r}")

    def reference(*arguments: Any) -> Any:
        if next(followed) > _MOST_REFERENCES:
            raise RecursionError
        return standard.VALIDATORS["$ref"](*arguments)

    bounded = jsonschema.validators.extend(standard, {"pattern": pattern, "$ref": reference})  # type: ignore[no-untyped-call]
    own = {name: value for name, value in schema.items() if name != "$schema"}
    validator = bounded(own, registry=referencing.Registry[Any](), format_checker=standard.FORMAT_CHECKER)
    try:
        error = jsonschema.exceptions.best_match(itertools.islice(validator.iter_errors(data), 10))
    except RecursionError:
        return "data: it is too deep or too large to check against this schema."
    return f"data{error.json_path[1:]}: {error.message[-_MESSAGE_CHARS:]}." if error else None


def write_only(schema: Any, name: str) -> Iterator[str]:
    """The names of the fields that a schema marks `writeOnly`, at any depth. `name` is that of the whole value."""
    if isinstance(schema, list):
        for part in schema:
            yield from write_only(part, name)
    elif isinstance(schema, dict):
        if schema.get("writeOnly") is True:
            yield name
        for keyword, part in schema.items():
            if keyword == "properties" and isinstance(part, dict):
                for field, inner in part.items():
                    yield from write_only(inner, field)
            else:
                yield from write_only(part, name)


def _parts(resource: Any) -> Iterator[dict[str, Any]]:
    if isinstance(resource.contents, dict):
        yield resource.contents
        for inner in resource.subresources():
            yield from _parts(inner)


def _matcher(pattern: str) -> pydantic_core.SchemaValidator:
    """A matcher that takes linear time, which Python's own does not."""
    try:
        return pydantic_core.SchemaValidator({"type": "str", "pattern": pattern})
    except pydantic_core.SchemaError:
        raise _UnusableError(f"the pattern {pattern[:100]!r} may not look ahead, behind or back.") from None
