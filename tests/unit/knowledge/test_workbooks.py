"""Excel's and LibreOffice's workbooks as tables."""

import datetime
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest

from taskyard import ToolError
from taskyard.testing import call_tool
from taskyard_knowledge.tables import grids, workbooks
from taskyard_knowledge.tables.query import Aggregate, Query

SUM = [{"op": "sum", "field": "amount"}]
SHEET = "xl/worksheets/sheet1.xml"


def book_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def rewrite(path, part, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[part] = change(parts[part].decode()).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def store(path, *values):
    """Give the formulas their values, as a spreadsheet does when it saves."""
    left = iter(values)
    rewrite(path, SHEET, lambda xml: re.sub(r"</f><v ?(/>|></v>)", lambda _: f"</f><v>{next(left)}</v>", xml))


@pytest.fixture
def path(folder):
    return folder / "t.xlsx"


def answer(path, *fields):
    """The rows of a workbook's one table, or the sums of `fields`. It is read here, which spares a process."""
    (table,) = workbooks.read_workbook(path.name, path).values()
    return Query(table).run([], [], [], [Aggregate(op="sum", field=field) for field in fields], [], 50)


async def test_each_sheet_is_a_table_and_a_broken_workbook_is_named(by_keywords, query, folder):
    book, sheet = book_of(["Sales in 2030"], [], ["k", "amount"], ["a", 0.1], ["b", 0.2], ["Total", 0.1 + 0.2])
    sheet.title = "Sales"
    book.create_sheet("Empty")
    for name in ("Costs", "Salaries"):
        for row in (["k", "amount"], ["c", 7]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book["Salaries"].sheet_state = "hidden"
    book.save(folder / "shop.xlsx")
    (folder / "cut.xlsx").write_bytes((folder / "shop.xlsx").read_bytes()[:2_000])

    output = await call_tool(by_keywords, "table-fields", {"query": ""})

    assert output["tables"] == [{"table": "shop.xlsx:Sales", "rows": 2}, {"table": "shop.xlsx:Costs", "rows": 1}]
    assert "cut.xlsx: It is damaged" in output["skipped"]
    assert "shop.xlsx:Salaries: The sheet is hidden" in output["skipped"]
    assert (await query(table="sales", aggregate=SUM))["rows"] == [{"sum_amount": 0.3}]
    with pytest.raises(ToolError, match="hidden"):
        await query(table="Salaries")
    with pytest.raises(ToolError, match="Several tables"):
        await query(table="shop.xlsx")


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])  # noqa: DTZ001
def test_cells_read_as_the_sheet_shows_them(path, epoch):
    moment = datetime.datetime(2030, 2, 1, 13, 5, 9)  # noqa: DTZ001
    cells = {"day": moment.date(), "at": moment, "rate": 0.075, "zip": 501, "n": 1.234, "paid": True, "id": "007"}
    book, sheet = book_of(list(cells), list(cells.values()))
    book.epoch = epoch
    sheet["C2"].number_format, sheet["D2"].number_format = "0.0%", "00000"
    book.save(path)

    assert answer(path).rows == [
        {**cells, "day": "2030-02-01", "at": "2030-02-01T13:05:09", "rate": 7.5, "zip": "00501", "paid": "TRUE"}
    ]


@pytest.mark.parametrize(
    ("cells", "formats", "cause"),
    [([5, 6], ['"$"#,##0', "#,##0 [$€-407]"], r"mixes \$ and €"), (["1.234", 5], [], "may be 1.234 or 1234")],
)
def test_amounts_that_are_in_doubt_are_not_summed(path, cells, formats, cause):
    book, sheet = book_of(["amount", "rate"], *([cell, 1.5] for cell in cells))
    for line, each in enumerate(formats, 2):
        sheet.cell(line, 1).number_format = each
    book.save(path)

    with pytest.raises(ToolError, match=cause):
        answer(path, "amount")


def test_a_formula_counts_by_its_stored_value_and_never_without_one(path):
    book, _ = book_of(
        ["k", "n", "amount"], ["a", 2, "=B2*5"], ["b", 3, "=B3*5"], ["Total", "=SUM(B2:B3)", "=SUM(C2:C3)"]
    )
    for stored in ([], [0, 0, 0, 0]):
        book.save(path)
        if stored:
            store(path, *stored)
        assert answer(path, "n").rows == [{"sum_n": 5}]
        with pytest.raises(ToolError, match="stores no value for its formula '=B2"):
            answer(path, "amount")

    book.save(path)
    store(path, 10, 15, 5, 25)
    assert answer(path, "amount").rows == [{"sum_amount": 25}]


def test_errors_and_hidden_rows_are_named(path):
    book, sheet = book_of(["k", "amount"], ["a", 5], ["b", "#DIV/0!"], ["c", 7])
    sheet.row_dimensions[4].hidden = True
    book.save(path)

    found = answer(path, "amount")

    assert found.rows == [{"sum_amount": 12}]
    assert re.search("hidden.*: 1.*#DIV/0!", " ".join(found.notices))


def test_a_merged_label_is_each_rows_and_a_merged_amount_counts_once(path):
    book, sheet = book_of(
        ["Report"], ["region", "Sales", None, "fee"], [None, "Q1", "Q2"], ["N", 1, 2, 9], [None, 3, 4]
    )
    for cells in ("A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5", "D4:D5"):
        sheet.merge_cells(cells)
    book.save(path)

    assert answer(path).rows == [
        {"region": "N", "Sales Q1": 1, "Sales Q2": 2, "fee": 9},
        {"region": "N", "Sales Q1": 3, "Sales Q2": 4, "fee": None},
    ]


@pytest.mark.parametrize("stray", [None, "end", 1])
def test_a_far_off_cell_and_a_wrong_size_change_nothing(path, stray):
    book, sheet = book_of(["k", "amount"], ["a", 5], ["b", 7])
    sheet["XFD1048576"] = stray
    sheet["XFD1048576"].number_format = "0.00"
    book.save(path)
    rewrite(path, SHEET, lambda xml: re.sub('dimension ref="[^"]*"', 'dimension ref="A1"', xml))

    assert answer(path).rows == [{"k": "a", "amount": 5}, {"k": "b", "amount": 7}]


def test_a_workbook_that_unpacks_past_the_limit_is_not_unpacked(path, monkeypatch):
    monkeypatch.setattr(workbooks, "_MAX_UNPACKED_BYTES", 1024**2)
    book_of(["k"])[0].save(path)
    rewrite(path, SHEET, lambda xml: xml + " " * 1024**2)

    with pytest.raises(ToolError, match="unpacks to over 1 MiB"):
        answer(path)


def test_a_text_that_many_cells_share_counts_for_each(path, monkeypatch):
    monkeypatch.setattr(grids, "MAX_BYTES", 1024**2)
    book_of(["k"], *[["a" * 32_000]] * 40)[0].save(path)

    with pytest.raises(ToolError, match="1 MiB of text"):
        answer(path)


@pytest.mark.parametrize(
    ("kind", "total", "says"),
    [
        ('"float"', 3.234, ""),
        ('"percentage"', 323.4, "is in %"),
        ('"currency" office:currency="USD"', 3.234, "is in USD"),
    ],
)
def test_an_open_document_spreadsheet(folder, kind, total, says):
    def row(text, value):
        return f'<table:table-row><table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell><table:table-cell {value}/></table:table-row>'  # noqa: E501

    rows = row("k", 'office:value-type="string" office:string-value="amount"')
    rows += "".join(row("a", f'office:value-type={kind} office:value="{n}"') for n in (1.234, 2))
    with zipfile.ZipFile(folder / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
        )

    found = answer(folder / "t.ods", "amount")

    assert found.rows == [{"sum_amount": total}]
    assert found.notices == ([f"sum_amount {says}."] if says else [])


def test_an_old_workbook_has_its_formats():
    """xlwt wrote rates.xls, whose first row and column are empty."""
    found = answer(Path(__file__).with_name("rates.xls"))

    assert found.rows == [{"k": "a", "rate": 7.5, "zip": "00501", "amount": 1.234}]
    assert found.notices == ["rate is in %.", "amount is in €."]


def test_a_text_file_that_is_named_as_a_workbook(folder):
    (folder / "bank.xls").write_text("k\tamount\na\t5\n")
    (folder / "page.xls").write_text("<html><table>")

    assert answer(folder / "bank.xls").rows == [{"k": "a", "amount": 5}]
    with pytest.raises(ToolError, match="not a workbook"):
        answer(folder / "page.xls")


def test_a_row_that_sums_its_column_is_a_total_whatever_its_label(path):
    rows = [["a", 10, "=SUM(B$2:B2)"], ["b", 21, "=SUM(B$2:B3)"], ["North", "=SUM(B2:B3)"], ["c", 7], ["d", 1]]
    book_of(["k", "amount", "so far"], *rows)[0].save(path)
    store(path, 10, 31, 31)

    assert answer(path, "amount").rows == [{"sum_amount": 39}]
