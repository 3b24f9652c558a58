"""What a tool's types say that their JSON Schema does not: which fields are secret, lenient or computed."""

import difflib
import enum
from collections.abc import Collection, Iterator
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from taskyard.contract.manifest import COMPUTED_DEFAULT

_OWN_VALIDATORS = ("function-before", "function-wrap", "function-plain")
_LENIENT_OPTIONS = ("strip_whitespace", "str_strip_whitespace", "validation_alias", "pydantic_js_extra", "custom_init")
"""Keys of pydantic's core schema under which a type may take what its JSON Schema does not show."""
_FIELDS = ("model-field", "typed-dict-field", "dataclass-field")


class InputSchema(GenerateJsonSchema):
    """Makes a JSON Schema that also shows the defaults of factories, since an operator approves a step with them."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        if (factory := schema.get("default_factory")) is None:
            return found
        if factory in (list, set, tuple, dict):
            return found | {"default": {} if factory is dict else []}
        return found | {COMPUTED_DEFAULT: True}


def lenient_inputs(model: type[pydantic.BaseModel]) -> list[str]:
    """The arguments whose values only the tool itself can judge, such as a price that it reads from "$20"."""
    return [
        field.alias or name
        for name, field in model.model_fields.items()
        if field.json_schema_extra
        or any(map(_is_lenient, _parts(pydantic.TypeAdapter(field.rebuild_annotation()).core_schema)))
    ]


def secret_fields(named: Collection[str], json_schemas: list[Any], core_schemas: list[Any]) -> list[str]:
    """The fields that a tool names as secret and those whose types are, under each name that they go by."""
    secret = {*named, *(name for name, field in _properties(json_schemas) if _is_write_only(field))}
    spellings = [(_names_of(name, field), field) for name, field in _fields(core_schemas)]
    known = {name for name, _ in _properties(json_schemas)}.union(*(names for names, _ in spellings))
    # A name that fits no field may be a typo, or a key of an untyped output. Masking its near match is safe either way.
    secret.update(*(difflib.get_close_matches(name, known, cutoff=0.85) for name in named if name not in known))
    for names, field in spellings:
        if not secret.isdisjoint(names) or any(map(_is_secret_type, _parts(field, stop_at_fields=True))):
            secret |= names
    return sorted(secret)


def _parts(schema: Any, *, stop_at_fields: bool = False) -> Iterator[dict[str, Any]]:
    """Each dict in a schema, at any depth."""
    if isinstance(schema, dict):
        yield schema
        skipped = ("serialization", "fields", "properties") if stop_at_fields else ("serialization",)
        schema = [item for key, item in schema.items() if key not in skipped]
    for item in schema if isinstance(schema, list | tuple) else ():
        yield from _parts(item, stop_at_fields=stop_at_fields)


def _properties(json_schemas: list[Any]) -> Iterator[tuple[str, Any]]:
    for part in _parts(json_schemas):
        if isinstance(properties := part.get("properties"), dict):
            yield from properties.items()


def _is_write_only(field: Any) -> bool:
    return any(part.get("writeOnly") is True for part in _parts(field, stop_at_fields=True))


def _fields(core_schemas: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for part in _parts(core_schemas):
        fields = part.get("fields")
        listed = (
            fields.items()
            if isinstance(fields, dict)
            else ((None, each) for each in fields or ())
            if isinstance(fields, list)
            else ()
        )
        for name, field in listed:
            if isinstance(field, dict) and field.get("type") in _FIELDS:
                yield name or field["name"], field


def _names_of(name: str, field: dict[str, Any]) -> set[str]:
    """A field's name and its aliases. In pydantic, an alias is a name, a path, or a list of paths."""
    aliases = [field.get("validation_alias"), field.get("serialization_alias")]
    paths = (
        path
        for alias in aliases
        if isinstance(alias, list)
        for path in (alias if isinstance(alias[0], list) else [alias])
    )
    return {each for each in (name, *aliases, *(path[-1] for path in paths)) if isinstance(each, str)}


def _is_secret_type(part: dict[str, Any]) -> bool:
    """Whether this is `SecretStr`, `Secret[int]` or the like. Only their serializer shows it in a schema."""
    serialization = part.get("serialization")
    function = serialization.get("function") if isinstance(serialization, dict) else None
    return getattr(function, "__module__", "") == "pydantic.types" and "secret" in getattr(function, "__name__", "")


def _is_lenient(part: dict[str, Any]) -> bool:
    if part.get("type") == "enum":
        return any("_missing_" in vars(kind) for kind in part["cls"].__mro__ if kind is not enum.Enum)
    return part.get("type") in _OWN_VALIDATORS or any(map(part.get, _LENIENT_OPTIONS))
