"""A CSV file as a table, as people and their spreadsheets save it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from taskyard import ToolError
from taskyard.providers import csv_separator, read_csv
from taskyard_knowledge.tables.fields import Table

MAX_CELLS = 2_000_000
_SAMPLE_ROWS = 50
_TOTAL = re.compile(r"(?:grand |sub-? ?)?totals?:?|sum:?", re.IGNORECASE)


def read_sheet(name: str, text: str) -> Table:
    separator = csv_separator(text)
    lines = _lines(text, separator)
    sample = list(islice(lines, _SAMPLE_ROWS))
    widest = max((sum(map(bool, cells)) for _, cells in sample), default=0)
    # A title above the headings fills few cells.
    start = next((i for i, (_, cells) in enumerate(sample) if 2 * sum(map(bool, cells)) > widest), None)
    if start is None or not any(map(str.isalpha, "".join(sample[start][1]))):
        raise ToolError("invalid_input", "It has no row of headings.")
    first, headings = sample[start]
    table = Table(name, headings, [], "." if separator == "," else None)
    if start:
        table.notices.append(f"The headings are on line {first}, and what is above them is left out.")
    short, folded = [], [cell.casefold() for cell in headings]
    for line, cells in (each for part in (sample[start + 1 :], lines) for each in part):
        if any(cells[len(headings) :]):
            raise ToolError(
                "invalid_input",
                f"Line {line} has {len(cells)} cells under {len(headings)} headings, so its values may be in the "
                f"wrong fields. Put quotes round a value that holds {separator!r}, or add the heading.",
            )
        if len(cells) < len(headings):
            short.append(line)
        if cells[0].casefold() != folded[0] or [cell.casefold() for cell in cells] != folded:
            table.rows.append((cells + [""] * len(headings))[: len(headings)])
        if len(table.rows) * len(headings) > MAX_CELLS:
            raise ToolError("too_large", f"It has over {MAX_CELLS:,} cells.")
    if short:
        table.notices.append(
            f"Lines with too few cells: {len(short):,}, from line {short[0]}. The rest count as empty."
        )
    _name_fields(table)
    _drop_totals(table)
    return table


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    for row in read_csv(text, separator):
        if row.problem:
            raise ToolError("invalid_input", f"Line {row.line} is not valid CSV ({row.problem}). Check its quotes.")
        if any(row.cells):
            yield row.line, row.cells


def _name_fields(table: Table) -> None:
    """A repeated heading gets a number. A field with neither a heading nor a value goes."""
    kept = [i for i, heading in enumerate(table.headings) if heading or any(row[i] for row in table.rows)]
    if len(kept) < len(table.headings):
        table.rows = [[row[i] for i in kept] for row in table.rows]
    written = [" ".join(table.headings[i].split()) or f"column {i + 1}" for i in kept]
    names: dict[str, str] = {}
    for heading in written:
        name, count = heading, 1
        while name.casefold() in names:
            count += 1
            name = f"{heading} {count}"
        names[name.casefold()] = name
    table.headings = list(names.values())


def _drop_totals(table: Table) -> None:
    """A row of totals would double every sum. A firm may be called Total, so the row must also add up."""
    labelled = {i for i, row in enumerate(table.rows) if _TOTAL.fullmatch(next(filter(None, row)))}
    if not labelled:
        return
    totals = set()
    for field in map(table.read_field, table.headings):
        overall = section = Decimal(0)
        for position, value in enumerate(field.values):
            if position in labelled:
                if value and value in (overall, section):
                    totals.add(position)
                section = Decimal(0)
            elif isinstance(value, Decimal):
                overall, section = overall + value, section + value
    table.rows = [row for position, row in enumerate(table.rows) if position not in totals]
    if totals:
        table.notices.append(f"Rows of totals, which are left out: {len(totals)}.")
    if labelled - totals:
        table.notices.append("A row is labelled as a total but is not the sum of those above, so it counts as data.")
