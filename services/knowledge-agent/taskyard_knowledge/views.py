"""How the outputs read in an answer."""

from typing import Any

REMEMBERED = {"text": ["Remembered, as {id}: {text}"]}
FORGOTTEN = {"text": ["Notes erased: {erased}."]}
NOTES = {
    "title": "Notes",
    "text": ["Notes found: {count}.", "{notice}", "To erase one, send a forget step with its id."],
    "rows": "notes",
    "columns": {"Note": "{text}", "Id": "{id}", "Since": "{at:time}"},
}
PASSAGES = {
    "text": ["Passages found: {count}.", "{notice}", "{skipped}"],
    "rows": "passages",
    "link": {"title": "{file}, line {line}", "note": "{text}"},
}
FIELDS = {
    "title": "Fields",
    "text": ["Tables: {count}.", "Not shown: {others}.", "{notice}", "{skipped}"],
    "rows": "fields",
    "columns": {"Table": "{table}", "Field": "{field}", "Type": "{type}", "Values": "{values}"},
}
ROWS = {
    "title": "{table}",
    "text": ["Rows of {table} that match: {matched:,}.", "{notice}"],
    "rows": "cells",
    "columns": {"Row": "{row}", "Field": "{field}", "Value": "{value}"},
}


def cells(rows: list[dict[str, Any]], keys: int) -> list[dict[str, Any]]:
    """A view's headings are fixed, so each value gets a line, named by its group or by its row's number."""
    found = []
    for number, row in enumerate(rows, 1):
        items = list(row.items())
        label = ", ".join("(empty)" if value is None else str(value) for _, value in items[:keys]) or number
        found += [{"row": label, "field": name, "value": value} for name, value in items[keys:]]
    return found
