"""A tool's inputs as the router sees them: what kind of value each one takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from taskyard_router.text.sentence import name_words, word_set
from taskyard_router.text.vocabulary import Vocabulary

Kind = Literal[
    "ticker",
    "place",
    "currency",
    "date",
    "expression",
    "query",
    "timezone",
    "email",
    "url",
    "choice",
    "number",
    "identifier",
    "text",
    "other",
]

# A string's kind comes from its `format`, or else from the last word of its name.
_KINDS: dict[Kind, frozenset[str]] = {
    "ticker": word_set("ticker symbol"),
    "place": word_set("place location city town country destination origin"),
    "currency": word_set("currency"),
    "date": word_set("date day"),
    "expression": word_set("expression formula"),
    "query": word_set("query q search question topic keywords prompt"),
    "timezone": word_set("timezone zone tz"),
    "email": word_set("email"),
    "url": word_set("url uri link"),
    "identifier": word_set("id uuid number no code sku reference ref key isbn"),
}
SOURCES = word_set("from source origin base start since")
TARGETS = word_set("to target destination quote end until into")


@dataclass(frozen=True)
class Slot:
    name: str
    kind: Kind
    required: bool
    schema: Mapping[str, Any]
    vocabulary: Vocabulary | None = None

    @property
    def choices(self) -> list[Any]:
        listed = self.schema.get("enum")
        return [value for value in listed if value is not None] if isinstance(listed, list) else []


def is_source(slot: Slot, slots: Sequence[Slot]) -> bool:
    """Of two inputs of a kind, the one to go from: by its name, or else because it is listed first."""
    words = set(name_words(slot.name))
    first = next(other for other in slots if other.kind == slot.kind)
    return bool(words & SOURCES) or (not words & TARGETS and slot is first)


def read_slots(schema: Mapping[str, Any], vocabularies: Mapping[str, Vocabulary]) -> list[Slot]:
    """A schema is a stranger's, so any part of it may have the wrong shape."""
    required = schema.get("required")
    required = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    fields: dict[str, dict[str, Any]] = {name: {} for name in required} | read_fields(schema)
    return [
        Slot(name, _kind(name, field), name in required and "default" not in field, field, vocabularies.get(name))
        for name, field in fields.items()
    ]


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


def _kind(name: str, field: Mapping[str, Any]) -> Kind:
    if isinstance(field.get("enum"), list):
        return "choice"
    if field.get("type") in ("number", "integer"):
        return "number"
    if field.get("type") not in ("string", None):
        return "other"
    for hint in (str(field.get("format")), *name_words(name)[-1:]):
        for kind, hints in _KINDS.items():
            if hint in hints:
                return kind
    return "other" if field.get("format") in ("date-time", "time", "duration", "password") else "text"
