"""What a table's rows cost: `python -m tests.benchmarks.tables`. Ten times the rows may take 12 times the CPU time.

It gives the CPU time to read a statement of four fields, and to filter, group, sum and sort it.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import openpyxl

from taskyard_knowledge.tables.query import Aggregate, Filter, Query, Sort
from taskyard_knowledge.tables.sheets import read_sheet
from taskyard_knowledge.tables.workbooks import read_workbook

SIZES = (10_000, 100_000)
RUNS = 3
MOST = 12


def statement(size, *, subtotals):
    """A title, headings, `size` payments with ids and dates, and a total."""
    chance, total, section = random.Random(size), 0, 0
    yield from (["Statement"], [], ["id", "day", "payee", "amount"])
    for n in range(size):
        cents = chance.randrange(-99_999, 999_999)
        total, section = total + cents, section + cents
        day = f"{chance.randrange(1, 29)}/{chance.randrange(1, 13)}/2030"
        yield [f"P{n}", day, f"Payee {chance.randrange(size // 10)}", cents / 100]
        if subtotals and n % 10 == 9:
            yield ["", "", "Subtotal", section / 100]
            section = 0
    yield ["Total", "", "", total / 100]


def as_csv(rows, _):
    lines = (",".join(f'"${cell:,.2f}"' if isinstance(cell, float) else cell for cell in row) for row in rows)
    raw = "\n".join(lines).encode()
    return lambda: read_sheet("t.csv", raw)[0]


def as_workbook(rows, path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("S")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return lambda: read_workbook("t.xlsx", path)["t.xlsx:S"]


def seconds(read, size):
    """The CPU time to read the table, and to filter, group, sum and sort it."""
    start = time.process_time()
    where, sums = [Filter(field="day", op=">=", value="2030")], [Aggregate(op="sum", field="amount")]
    answer = Query(read()).run([], where, ["payee"], sums, [Sort(field="sum_amount")], 50)
    assert answer.matched == size
    return time.process_time() - start


def main():
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, save, subtotals in (
            ("CSV", as_csv, False),
            ("CSV, subtotals", as_csv, True),
            ("Excel", as_workbook, False),
        ):
            times = []
            for size in SIZES:
                read = save(statement(size, subtotals=subtotals), Path(folder, "t.xlsx"))
                times.append(min(seconds(read, size) for _ in range(RUNS)))
            worst = max(worst, ratio := times[1] / times[0])
            print(
                f"{name:<16}{SIZES[0]:,} rows {times[0]:.2f} s, {SIZES[1]:,} rows {times[1]:.2f} s: {ratio:.1f} times"
            )
    return worst > MOST


if __name__ == "__main__":
    sys.exit(main())
