"""The percent signs and currencies of .xls and .ods cells. calamine reads those files, but gives only bare numbers."""

import io
import re
import shutil
import zipfile
from collections.abc import Callable

from taskyard_knowledge.tables.grids import cell_text

FormatOf = Callable[[int, int], str]
"""Gives the number format of the cell at a line and a column, which count from 1."""

_CHUNK_BYTES = 1024**2
_MARK = "\U0010fffd"
"""A private character. In a .ods cell's text, it stands between a number and its format."""
_ODS_CELL = re.compile(rb'<table:[\w-]*cell\s[^<>]*?office:value-type="(percentage|currency)"[^<>]*')
_ODS_VALUE = re.compile(rb'office:value="([-+.\deE]+)"')
_ODS_CURRENCY = re.compile(rb'office:currency="([A-Z]{3})"')


def xls_formats(raw: bytes) -> Callable[[str], FormatOf]:
    """The formats of a .xls file, by a sheet's name."""
    import xlrd

    book = xlrd.open_workbook(
        file_contents=raw, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
    )
    known = [book.format_map[style.format_key].format_str or "" for style in book.xf_list]

    def of_sheet(name: str) -> FormatOf:
        sheet = book.sheet_by_name(name)
        book.unload_sheet(name)
        return lambda line, column: (
            known[sheet.cell_xf_index(line - 1, column - 1)]
            if line <= sheet.nrows and column <= sheet.row_len(line - 1)
            else ""
        )

    return of_sheet


def ods_with_units(raw: bytes) -> bytes:
    """A copy of a .ods file in which each percentage or sum of money is a text, for `ods_text` to read."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(raw)) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, True, 1) as new:
        for name in old.namelist():
            with old.open(name) as source, new.open(name, "w") as target:
                if name != "content.xml":
                    shutil.copyfileobj(source, target)
                    continue
                rest = b""
                while chunk := source.read(_CHUNK_BYTES):
                    whole, end, rest = (rest + chunk).rpartition(b">")
                    target.write(_ODS_CELL.sub(_as_text, whole + end))
                target.write(rest)
    return copy.getvalue()


def ods_text(value: object) -> str:
    if isinstance(value, str) and _MARK in value:
        number, _, number_format = value.partition(_MARK)
        return cell_text(float(number), number_format)
    return cell_text(value)


def _as_text(cell: re.Match[bytes]) -> bytes:
    currency = _ODS_CURRENCY.search(cell[0])
    unit = b"%" if cell[1] == b"percentage" else currency[1] if currency else b""
    tag, count = _ODS_VALUE.subn(rb'office:string-value="\1' + _MARK.encode() + unit + b'"', cell[0])
    return tag.replace(b'office:value-type="%s"' % cell[1], b'office:value-type="string"') if count else cell[0]
