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
from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.inputs.schema import read_fields
from taskyard_router.inputs.subjects import SubjectReader
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, name_words
from taskyard_router.text.vocabulary import Vocabulary


class _NoReader(Reader):
    """For inputs that are never filled from text, such as booleans and lists."""

    kind = "other"

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        return []


_TEXT, _VOCABULARY, _NONE = TextReader(), SubjectReader(), _NoReader()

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
_KINDS = [reader.kind for reader in READERS]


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
    if typed := next((reader for reader in READERS if reader.takes_schema(name, schema)), None):
        return typed
    if schema.get("type") not in ("string", None):
        return _NONE
    hints = (str(schema.get("format")), *name_words(name)[-1:])
    plain = _NONE if schema.get("format") in ("date-time", "time", "duration", "password") else _TEXT
    return next((reader for hint in hints for reader in READERS if hint in reader.hints), plain)


def in_reading_order(slots: Sequence[Slot]) -> list[tuple[Slot, Reader]]:
    """Each input with what reads it. One that has a vocabulary is read as a subject, whatever its kind."""
    pairs = [(s, _VOCABULARY if s.vocabulary and not isinstance(s.reader, SubjectReader) else s.reader) for s in slots]

    def position(pair: tuple[Slot, Reader]) -> tuple[int, bool]:
        slot, reader = pair
        return _KINDS.index(TickerReader.kind if slot.vocabulary else reader.kind), not is_prose(slot)

    return sorted(pairs, key=position)


def claimed_words(features: Features) -> set[int]:
    """The words that are surely no part of a name, such as days."""
    return covered(found for reader in READERS for found in reader.claims(features))
