"""An export as CSV in which no cell can run as a formula."""

import csv
from collections.abc import Iterable
from typing import Any, TextIO

import msgspec
from msgspec import Raw

from taskyard.contract.spreadsheet import safe_cell
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, read_event
from taskyard_auditor.chain.seals import BrokenError

_FROM_DATA = ("step", "attempt", "scope", "policy", "approved_by", "input")
COLUMNS = ("position", "id", "time", "caller", "task_id", "type", "tool", *_FROM_DATA, "data")

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def write_csv(lines: Iterable[str], out: TextIO) -> None:
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    for number, line in enumerate(lines, 1):
        try:
            writer.writerow(safe_cell(cell, "JSON Lines") for cell in _cells(line))
        except UNREADABLE_ERRORS:
            raise BrokenError(f"Row {number} is not an event. Run `taskyard audit verify`.") from None


def _cells(line: str) -> list[str]:
    record = read_event(line)
    event = _decode_fields(line)
    try:
        data = _decode_fields(record.data)
    except UNREADABLE_ERRORS:
        data = {}
    place = [_text(event.get("auditposition")), record.id, _text(event["time"]), record.caller, record.task_id]
    fields = [_text(data.get(name)) for name in _FROM_DATA]
    return [*place, record.type, record.tool or "", *fields, _text(record.data)]


def _text(value: Raw | None) -> str:
    """A string's own text, and anything else as JSON."""
    json = "null" if value is None else str(value, "utf-8")
    if json.startswith('"'):
        try:
            text: Any = msgspec.json.decode(json)
        except msgspec.DecodeError:
            return json
        return str(text)
    return "" if json == "null" else json
