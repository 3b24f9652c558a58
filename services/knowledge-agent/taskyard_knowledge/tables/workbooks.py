"""A workbook's tables, one for each sheet. Call it in a bounded process: a small file can unpack to any size.

Nothing in a workbook is run. A number is its stored value, and not the rounded one that is shown. A .ods file has no
leading zeros, and gives a merged label to its first row alone. A .xlsb file has no formats.
"""

import contextlib
import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from taskyard import TaskyardError, ToolError
from taskyard_knowledge.tables.fields import Table
from taskyard_knowledge.tables.grids import Grid, cell_text, check_size
from taskyard_knowledge.tables.layout import collect, find_tables
from taskyard_knowledge.tables.sheets import read_sheet
from taskyard_knowledge.tables.units import FormatOf, ods_text, ods_with_units, xls_formats

Problem = tuple[str, str]
"""An error's code and message."""

_MAX_UNPACKED_BYTES = 256 * 1024**2
_MAX_SHEETS = 200
_NO_FORMATS = "Its cells' formats could not be read, so 7.5% is 0.075, and amounts have no currency."
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_workbook(name: str, path: Path) -> dict[str, Table | Problem]:
    """Each sheet's tables by name, or why it has none. An empty sheet is passed over."""
    raw = path.read_bytes()
    if not raw.startswith((_ZIP, _OLD_OFFICE)):
        # Banks give this suffix to CSV files and web pages, since Excel opens them.
        if not name.lower().endswith(".xls") or b"<" in raw[:100].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]:
            raise ToolError("invalid_input", "It is not a workbook, whatever its name says. Save it as .xlsx or CSV.")
        return {table.name: table for table in read_sheet(name, raw)}
    found: dict[str, Table | Problem] = {}
    cells = characters = 0
    for count, grid in enumerate(_grids(raw), 1):
        check_size(cells := cells + grid.cells, characters := characters + grid.characters)
        if count > _MAX_SHEETS:
            raise ToolError("too_large", f"It has over {_MAX_SHEETS} sheets.")
        full = f"{name}:{grid.name}"
        try:
            if grid.hidden:
                raise ToolError("invalid_input", "The sheet is hidden. Unhide it to have it read.")
            if rows := collect(grid.lines()):
                found |= {table.name: table for table in find_tables(full, rows, None, grid.notices)}
        except TaskyardError as error:
            found[full] = error.code, error.message
    if not found:
        raise ToolError("invalid_input", "Its sheets are empty.")
    return found


def _grids(raw: bytes) -> Iterator[Grid]:
    if raw.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ToolError("too_large", f"It unpacks to over {_MAX_UNPACKED_BYTES // 1024**2} MiB.")
            # calamine reads these too, but it gives no formulas or formats. Strict Open XML is beyond openpyxl.
            if "xl/workbook.xml" in archive.namelist() and b"purl.oclc.org" not in archive.read("xl/workbook.xml"):
                from taskyard_knowledge.tables.xlsx import read_grids

                return read_grids(raw)
    return _other_grids(raw)


def _other_grids(raw: bytes) -> Iterator[Grid]:
    """The sheets of a .xls, .xlsb or .ods file."""
    import python_calamine as calamine

    locked = ToolError("invalid_input", "It has a password. Save a copy without one.")
    if "EncryptedPackage".encode("utf-16-le") in raw:
        raise locked
    is_ods = b"opendocument" in raw[:100]  # It is the one kind whose ZIP starts with its media type.
    try:
        book = calamine.load_workbook(io.BytesIO(ods_with_units(raw) if is_ods else raw))
    except calamine.PasswordError:
        raise locked from None
    formats = None
    # xlrd is stricter than calamine, and raises errors of any kind.
    with contextlib.suppress(Exception):
        formats = xls_formats(raw) if raw.startswith(_OLD_OFFICE) else None
    for about in book.sheets_metadata:
        grid = Grid(about.name, hidden=about.visible != calamine.SheetVisibleEnum.Visible)
        if about.typ == calamine.SheetTypeEnum.WorkSheet and not grid.hidden:
            merges = not is_ods  # The library has none for .ods.
            format_of: FormatOf | None = None
            with contextlib.suppress(Exception):
                format_of = formats(about.name) if formats else None
            if not format_of and not is_ods:
                grid.notices.append(_NO_FORMATS)
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
            first_line, first_column = sheet.start or (0, 0)
            rows: Sequence[Sequence[object]] = sheet.to_python(preserve_errors=True)
            for line, row in enumerate(rows, first_line + 1):
                for column, value in enumerate(row, first_column + 1):
                    if isinstance(value, calamine.CellError):
                        grid.put(line, column, value.value)
                    elif format_of and isinstance(value, int | float):
                        grid.put(line, column, cell_text(value, format_of(line, column)))
                    else:
                        grid.put(line, column, ods_text(value) if is_ods else cell_text(value))
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                grid.merge_down(top + 1, bottom + 1, left + 1)
        yield grid
