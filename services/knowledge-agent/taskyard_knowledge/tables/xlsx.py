"""Reads a .xlsx file's sheets with openpyxl. It is the only file that uses that library's private names.

Its public reader gives either formulas or their values, and merged cells only if the whole workbook is in memory.
Its parser gives all three in one pass, and only the cells that the file has.
"""

import io
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from taskyard_knowledge.tables.cells import ColumnSum, Formula
from taskyard_knowledge.tables.grids import Grid, cell_text

_TRUE = ("1", "true")
_SUM = re.compile(r"=\+?(?:SUM\(|SUBTOTAL\((?:10)?9, ?)\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)")


class _Parser(WorkSheetParser):  # type: ignore[misc]
    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if (formula := element.find(FORMULA_TAG)) is not None:
            cell["formula"] = Formula(f"={formula.text or '…'}")
            # A formula that gives empty text has that stored.
            if cell["value"] is None and (element.get("t") != "str" or element.find(VALUE_TAG) is None):
                cell["value"] = cell["formula"]
        return cell


def _sums_its_column(cell: dict[str, Any], row: list[dict[str, Any]]) -> bool:
    """Whether it makes its row a total. A number that was typed in that row may be of a table beside this one."""
    found = _SUM.fullmatch(cell["formula"])
    if not found or found[1] != get_column_letter(cell["column"]):
        return False
    return all("formula" in each for each in row if type(each["value"]) in (int, float))


def read_grids(raw: bytes) -> Iterator[Grid]:
    book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, keep_links=False)
    # openpyxl's own field for this is true unless the file says otherwise.
    uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', book._archive.read("xl/workbook.xml")))
    for sheet in book.worksheets:
        grid = Grid(sheet.title, hidden=sheet.sheet_state != "visible")
        if not grid.hidden:
            _fill(grid, sheet, uncalculated=uncalculated)
        yield grid


def _fill(grid: Grid, sheet: Any, *, uncalculated: bool) -> None:
    book = sheet.parent
    number_format = cache(lambda style: ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format)
    zeros: list[dict[str, Any]] = []
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        for line, cells in parser.parse():
            for cell in cells:
                value = cell["value"]
                if uncalculated and "formula" in cell:
                    uncalculated = value == 0
                    zeros.append(cell)
                if type(value) is str and "_x" in value:
                    value = unescape(value)
                text = cell_text(value, number_format(cell["style_id"]) if cell["style_id"] else "")
                is_sum = "formula" in cell and type(value) in (int, float) and _sums_its_column(cell, cells)
                grid.put(line, cell["column"], ColumnSum(text) if is_sum else text)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to work them out.
    for cell in zeros if uncalculated else ():
        grid.put(cell["row"], cell["column"], cell["formula"])
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        grid.merge_down(merged.min_row, merged.max_row, merged.min_col)
    rows = (int(line) for line, each in parser.row_dimensions.items() if each.get("hidden") in _TRUE)
    if hidden := sum(line in grid.rows for line in rows):
        grid.notices.append(f"Rows that are hidden or filtered out in the sheet count too: {hidden:,}.")
