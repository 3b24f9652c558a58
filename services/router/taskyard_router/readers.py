"""The one list of input readers, which of them reads which input, and in what order.

To add a kind, subclass `Reader` with a `kind` and a `find` method, and list it in `READERS`. A reader's `names` are
the input names that choose it. It may also find an `Operation` on a tool's answer, which becomes a further step.
tests/unit/router/test_readers.py has a small reader.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from taskyard_router.inputs.arithmetic import ExpressionReader
from taskyard_router.inputs.choices import BooleanReader, ChoiceReader
from taskyard_router.inputs.currency import AmountReader, CurrencyReader
from taskyard_router.inputs.dates import DateReader, DateTimeReader, TimeReader
from taskyard_router.inputs.free_text import ProseReader, QueryReader, TextReader
from taskyard_router.inputs.holdings import HoldingsReader
from taskyard_router.inputs.numbers import NumberReader
from taskyard_router.inputs.patterns import EmailReader, IdentifierReader, PathReader, UrlReader
from taskyard_router.inputs.places import PlaceReader, TimeZoneReader
from taskyard_router.inputs.reader import FillState, Operation, Reader, Slot
from taskyard_router.inputs.subjects import SubjectReader, TickerReader
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import covered, name_words, stem

_TEXT, _SUBJECT = TextReader(), SubjectReader()
_NONE = Reader()
"""For the inputs that are never filled from text, such as objects and passwords."""

READERS: tuple[Reader, ...] = (
    ExpressionReader(),
    EmailReader(),
    UrlReader(),
    PathReader(),
    ChoiceReader(),
    BooleanReader(),
    DateTimeReader(),
    TimeReader(),
    DateReader(),
    CurrencyReader(),
    TickerReader(),
    _SUBJECT,
    IdentifierReader(),
    AmountReader(),
    NumberReader(),
    TimeZoneReader(),
    PlaceReader(),
    _TEXT,
    ProseReader(),
    QueryReader(),
    HoldingsReader(),
    _NONE,
)
"""The surest come first, because the words that fill one input are not offered to the next."""
_MAX_OPERATIONS = 4
_FORMAT_NAMES = {"format", "fmt", "pattern"}
_FORMATS = {"uri": "url", "file-path": "path", "directory-path": "path", "uuid": "identifier", "password": "other"}


def read_slots(schema: Mapping[str, Any], examples: Sequence[Features] = (), listed: Sequence[str] = ()) -> list[Slot]:
    """A tool's inputs, of which those `listed` have a vocabulary. Any part of a schema may have the wrong shape."""
    required = schema.get("required")
    required = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    fields: dict[str, dict[str, Any]] = {name: {} for name in required} | read_fields(schema)
    slots = []
    for name, field in fields.items():
        is_required, is_list = name in required, field.get("type") == "array"
        if is_list:
            field = field | {"type": None} | _plain(field.get("items"), schema)
        reader = _reader_for(name, field, examples, is_required=is_required)
        reader = _SUBJECT if name in listed and not isinstance(reader, SubjectReader) else reader
        slots.append(Slot(name, reader, is_required, field, is_list=is_list))
    return slots


def _reader_for(name: str, schema: Mapping[str, Any], examples: Sequence[Features], *, is_required: bool) -> Reader:
    """By the input's type, then by its `format`, then by its name as far as the examples bear that out."""
    json_type = "enum" if isinstance(schema.get("enum"), list) else schema.get("type")
    words = [stem(word) for word in name_words(name)] or [""]
    if json_type not in ("string", None):
        typed = (each for each in READERS if json_type in each.types)
        return next((each for each in typed if not each.names or set(words) & set(each.names)), _NONE)
    asked = _FORMATS.get(str(schema.get("format")), schema.get("format"))
    if reader := next((each for each in READERS if each.kind == asked and not each.types), None):
        return reader
    for reader in (each for each in READERS if not each.types and words[-1] in (*each.names, *each.possible_names)):
        is_shown = any(map(reader.find, examples))
        can_show = bool(examples) and is_required and reader.finds_all
        if is_shown or (words[-1] in reader.names and not can_show):
            return reader
    return _TEXT


def read_inputs(state: FillState) -> FillState:
    """Run each input's reader, required inputs first among those of a kind."""
    order = [type(reader) for reader in READERS]
    for slot in sorted(state.tool.slots, key=lambda slot: (order.index(type(slot.reader)), not slot.required)):
        hidden = _format_words(state, slot) - state.taken
        state.taken |= hidden
        state.found[slot.name] = found = slot.reader.read(state, slot)
        state.taken = (state.taken - hidden) | covered(found)
    return state


def _format_words(state: FillState, slot: Slot) -> set[int]:
    """The words that ask for a format, unless this input may be one, or they are part of a message or a web search."""
    if not state.features.formats or state.is_example or state.tool.is_default or slot.kind in ("choice", "boolean"):
        return set()
    if _FORMAT_NAMES & (slot.labels | slot.described | slot.phrasing.before | slot.phrasing.after | state.tool.title):
        return set()
    return covered(each for each in state.features.formats if each.start < state.dictation)


def read_operations(state: FillState, inputs: list[dict[str, Any]]) -> None:
    for reader in READERS:
        reader.read_operations(state, inputs)


def split_operations(text: str) -> tuple[str, list[Operation]]:
    """Split a text into the request itself and the operations on its answer, in their order."""
    operations: list[Operation] = []
    while len(operations) < _MAX_OPERATIONS:
        if not (found := next(filter(None, (reader.split_operation(text) for reader in READERS)), None)):
            break
        text, operation = found
        operations.insert(0, operation)
    return text, operations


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
