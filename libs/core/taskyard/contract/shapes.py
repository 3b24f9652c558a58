"""What is known of a value before it exists: which fields it can have, and whether it can be a list."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from taskyard.contract.errors import did_you_mean
from taskyard.contract.manifest import alternatives

Schema = dict[str, Any]
Path = Sequence[str | None]
"""Fields and indexes. None stands for any item."""

_MOST_FORMS = 64
"""Bounds the work of one check, since a schema comes from an agent and may be made to cause a lot."""
_INDEX = re.compile(r"-?[0-9]+")
_MAY_ADD_FIELDS = ("patternProperties", "unevaluatedProperties", "dependentSchemas", "dependencies", "if")
_NOUNS = {
    "string": "text",
    "integer": "a number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "object": "an object",
    "array": "a list",
}


def forms_of(schema: Any, root: Schema, *, with_own_fields: bool = False) -> list[Schema]:
    """The alternatives that a schema allows, with references followed. `{}` stands for one that allows anything.

    `with_own_fields` adds a schema that lists fields beside its alternatives.
    """
    forms: list[Schema] = []
    waiting = [schema]
    for _ in range(_MOST_FORMS):
        if not waiting:
            return forms
        form = waiting.pop(0)
        if not isinstance(form, dict) or "allOf" in form or not f"{form.get('$ref', '#')}/".startswith("#/"):
            forms.append({})
        elif options := alternatives(form, root):
            waiting += options
            forms += [form] if with_own_fields and properties_of(form) else []
        elif isinstance(kinds := form.get("type"), list):
            waiting += [form | {"type": kind} for kind in kinds]
        else:
            forms.append(form)
    return [{}]


def properties_of(form: Schema) -> dict[str, Any]:
    fields = form.get("properties")
    return fields if isinstance(fields, dict) else {}


class _Form(NamedTuple):
    schema: Schema
    """A Shape may stand in it where a schema would."""
    root: Schema
    lists_all: bool

    @property
    def type(self) -> str | None:
        return kind if isinstance(kind := self.schema.get("type"), str) and kind in _NOUNS else None


@dataclass(frozen=True)
class Shape:
    """The forms that a value can take. With none, there is no such value."""

    forms: tuple[_Form, ...]

    def at(self, path: Path) -> "Shape":
        """The shape of what a path leads to, or ANYTHING if it leads nowhere."""
        shape = self
        for field in path:
            shape = shape._field(field)
        return shape if shape.forms else ANYTHING

    def lacks(self, path: Path) -> str | None:
        """Why there can be nothing at a path, if that is sure."""
        shape = self
        for field in path:
            if not (inner := shape._field(field)).forms:
                return None if field is None else shape._why_not(field)
            shape = inner
        return None

    @property
    def fields(self) -> list[str]:
        """Those that its schemas list."""
        return list(dict.fromkeys(name for form in self.forms for name in properties_of(form.schema)))

    @property
    def items(self) -> "Shape":
        return self.at([None])

    @property
    def instead_of_list(self) -> str | None:
        """What the value is, if it is sure to be no list."""
        return None if any(form.type in (None, "array") for form in self.forms) else self._noun

    @property
    def _noun(self) -> str:
        return " or ".join(dict.fromkeys(_NOUNS[form.type or "object"] for form in self.forms))

    def _field(self, field: str | None) -> "Shape":
        return either(shape for form in self.forms for shape in _shapes_of(field, form))

    def _why_not(self, field: str) -> str:
        if not (known := self.fields):
            return f"there is no field {field[:128]!r} in what is {self._noun}."
        hint = did_you_mean(field, known) or f" It has: {', '.join(name[:128] for name in known[:20])}."
        return f"there is no field {field[:128]!r}.{hint}"


ANYTHING = Shape((_Form({}, {}, False),))


def of_schema(schema: Schema, *, lists_all: bool = True) -> Shape:
    """`lists_all` takes an object to have only the fields that its schema lists, unless that says otherwise.

    So it is with a tool's output. In JSON Schema's own reading, an object may have others unless they are ruled out.
    """
    return _shape(schema, schema, lists_all)


def of_fields(fields: Mapping[str, Shape]) -> Shape:
    return of_schema({"type": "object", "properties": dict(fields)})


def list_of(item: Shape) -> Shape:
    return of_schema({"type": "array", "items": item})


def either(shapes: Iterable[Shape]) -> Shape:
    forms: dict[int, _Form] = {}
    for shape in shapes:
        forms.update((id(form.schema), form) for form in shape.forms)
        if len(forms) > _MOST_FORMS:
            return ANYTHING
    return Shape(tuple(forms.values()))


def _shape(schema: Any, root: Schema, lists_all: bool) -> Shape:
    if isinstance(schema, Shape):
        return schema
    forms = forms_of(schema, root, with_own_fields=True)
    return Shape(tuple(_Form(form, root, lists_all) for form in forms)) if forms else ANYTHING


def _shapes_of(field: str | None, form: _Form) -> Iterator[Shape]:
    """What a field or an index may lead to in one form. Nothing, if the form rules it out."""
    schema, fields = form.schema, properties_of(form.schema)
    if form.type == "array":
        if field is None or _INDEX.fullmatch(field):
            yield _shape(None if "prefixItems" in schema else schema.get("items"), form.root, form.lists_all)
    elif form.type not in (None, "object"):
        pass
    elif field in fields:
        yield _shape(fields[field], form.root, form.lists_all)
    elif field is None or any(key in schema for key in _MAY_ADD_FIELDS) or _is_required(field, schema):
        yield ANYTHING
    elif (others := schema.get("additionalProperties", not (fields and form.lists_all))) is not False:
        yield _shape(others, form.root, form.lists_all)


def _is_required(field: str, schema: Schema) -> bool:
    return isinstance(required := schema.get("required"), list) and field in required
