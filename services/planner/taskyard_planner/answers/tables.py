"""A table whose cells are both text for a person and values for a program."""

from typing import Any, NamedTuple

from taskyard.contract.manifest import View
from taskyard_planner.answers.placeholders import fill, value_of

MAX_COLUMNS = 20


class Cell(NamedTuple):
    text: str
    value: Any


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[Cell]]


def cell(pattern: str, fields: Any) -> Cell:
    return Cell(fill(pattern, fields), value_of(pattern, fields))


def rows_of(view: View, output: Any) -> list[Any]:
    rows = output.get(view.rows) if view.rows and isinstance(output, dict) else None
    return rows if isinstance(rows, list) else []


def table_of(view: View, rows: list[Any]) -> Table:
    """The rows under the view's columns. One that fills no column is left out."""
    if view.columns.keys() == {"*"}:
        records = [row for row in rows if isinstance(row, dict)]
        names = list(dict.fromkeys(name for row in records for name in row))[:MAX_COLUMNS]
        return Table(names, [[cell("{value}", {"value": row.get(name)}) for name in names] for row in records])
    columns = dict(list(view.columns.items())[:MAX_COLUMNS])
    filled = ([cell(pattern, row) for pattern in columns.values()] for row in rows)
    return Table(list(columns), [cells for cells in filled if any(each.text for each in cells)])
