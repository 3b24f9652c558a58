"""How the outputs read in an answer."""

REMEMBERED = {"text": ["Remembered, as {id}: {text}"]}
FORGOTTEN = {
    "text": [
        "Notes erased: {erased}.",
        "The tasks that held a note are erased with it, unless a warning says otherwise.",
    ]
}
NOTES = {
    "title": "Notes",
    "text": ["Notes found: {count}.", "{notice}", "To erase one, send a forget step with its id."],
    "rows": "notes",
    "columns": {"Note": "{text}", "Id": "{id}", "Since": "{at:time}"},
}
PASSAGES = {
    "text": ["Passages found: {count}.", "{notice}", "{skipped}"],
    "rows": "passages",
    "link": {"title": "{place}", "note": "{text}"},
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
    "rows": "rows",
    "columns": {"*": ""},
}
