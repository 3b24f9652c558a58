"""The one list of input readers, and which of them reads which input. To read a new kind of value, add it here."""

from collections.abc import Mapping, Sequence
from typing import Any

from taskyard_router.domains.arithmetic import ExpressionReader
from taskyard_router.domains.currency import AmountReader, CurrencyReader
from taskyard_router.domains.ticker import TickerReader
from taskyard_router.inputs.addresses import EmailReader, PlaceReader, TimeZoneReader, UrlReader
from taskyard_router.inputs.choices import ChoiceReader
from taskyard_router.inputs.dates import DateReader
from taskyard_router.inputs.free_text import QueryReader, TextReader, is_prose
from taskyard_router.inputs.numbers import IdentifierReader, NumberReader
from taskyard_router.inputs.reader import Reader, Slot
from taskyard_router.inputs.subjects import SubjectReader
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import covered, name_words
from taskyard_router.text.vocabulary import Vocabulary

_TEXT, _VOCABULARY = TextReader(), SubjectReader()
_NONE = Reader()
"""For the inputs that are never filled from text, such as booleans and lists."""

READERS: tuple[Reader, ...] = (
    ExpressionReader(),
    EmailReader(),
    UrlReader(),
    ChoiceReader(),
    DateReader(),
    CurrencyReader(),
    TickerReader(),
    IdentifierReader(),
    AmountReader(),
    NumberReader(),
    TimeZoneReader(),
    PlaceReader(),
    _TEXT,
    QueryReader(),
    _NONE,
)
"""The surest come first, because the words that fill one input are not offered to the next."""


def read_slots(schema: Mapping[str, Any], vocabularies: Mapping[str, Vocabulary]) -> list[Slot]:
    """A tool's inputs. Anyone can write a schema, so any part of it may have the wrong shape."""
    required = schema.get("required")
    required = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    fields: dict[str, dict[str, Any]] = {name: {} for name in required} | read_fields(schema)
    return [
        Slot(name, _reader_for(name, each), name in required and "default" not in each, each, vocabularies.get(name))
        for name, each in fields.items()
    ]


def _reader_for(name: str, schema: Mapping[str, Any]) -> Reader:
    """By the input's type, then by its `format`, then by the last word of its name."""
    json_type = "enum" if isinstance(schema.get("enum"), list) else schema.get("type")
    if json_type not in ("string", None):
        return next((reader for reader in READERS if reader.takes_input(name, json_type)), _NONE)
    hints = (str(schema.get("format")), *name_words(name)[-1:])
    plain = _NONE if schema.get("format") in ("date-time", "time", "duration", "password") else _TEXT
    return next((reader for hint in hints for reader in READERS if hint in reader.hints), plain)


def in_reading_order(slots: Sequence[Slot]) -> list[tuple[Slot, Reader]]:
    """Each input with its reader. One with a vocabulary is read as a subject, as early as a ticker is."""
    kinds = [reader.kind for reader in READERS]
    slots = sorted(slots, key=lambda s: (kinds.index(TickerReader.kind if s.vocabulary else s.kind), not is_prose(s)))
    return [(s, _VOCABULARY if s.vocabulary and not isinstance(s.reader, SubjectReader) else s.reader) for s in slots]


def claimed_words(features: Features) -> set[int]:
    """The words that are surely no part of a name, such as days."""
    return covered(found for reader in READERS for found in reader.claims(features))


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
