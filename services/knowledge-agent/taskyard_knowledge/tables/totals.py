"""Leaves out a table's totals and balances, which would count its amounts twice.

A firm may be called Total, so a label is not enough. The row must also add up, or lack what every record has.

A total may be labelled in some 25 languages or not at all, stand above its rows, or be off by their rounding. A
customer called Total who has a date or an id is data, unless that is the last row and the sum of the rest to three
digits or more. Balances, sums that are carried over a page, and averages and counts under the table go too.
"""

import decimal
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from taskyard_knowledge.tables.cells import ColumnSum, Formula, is_missing
from taskyard_knowledge.tables.fields import Table
from taskyard_knowledge.tables.labels import Label, is_derived, is_group, is_never_a_name, label
from taskyard_knowledge.tables.numbers import EXACT, is_number
from taskyard_knowledge.tables.rows import on_lines, shape
from taskyard_knowledge.tables.subtotals import subtotals, sums_of_runs

_Verdict = Literal["total", "unproven", "balance", "statistic", "labelled", "adds up", "part", "derived"]
_LEFT_OUT: tuple[_Verdict, ...] = ("total", "unproven", "balance", "statistic", "part")
_NOTICES: dict[_Verdict, str] = {
    "total": "Rows of totals are left out: {}.",
    "unproven": "Rows that look like totals are left out, though they are not the sum of the rows above: {}.",
    "balance": "Opening and closing balances are left out: {}.",
    "statistic": "Averages and counts under the table are left out: {}.",
    "labelled": "A row that is labelled like a total counts as data, since it is not clearly the sum of others: {}.",
    "adds up": "A row that is the sum of the others counts as data, since it is not labelled as a total: {}.",
    "part": "Rows that are part of another are left out, as the table's total shows: {}.",
    "derived": "Rows whose amounts may be in other rows too count as data, so a sum may be too high: {}.",
}
_RANKS: tuple[Label, ...] = ("balance", "total", "in name", "statistic")
_SUMS_COLUMN = re.compile(r"=(?:SUM\(|SUBTOTAL\(\d+, ?)\$?([A-Z]+)\$?\d+:\$?\1\$?\d", re.IGNORECASE)
_MAX_GROUPINGS = 8
_REPORT_CELLS = 100_000
"""A larger table is a list of records, and is not searched for subtotals that have no label."""
_SHORT_REPORT_ROWS = 300
_ROUNDING = Decimal("0.002")
"""The most, as a share of it, by which a total of rounded figures may differ from their sum."""
_ZERO = Decimal(0)


class _Sum(NamedTuple):
    value: Decimal
    rows: int


class _Figures:
    """A column of numbers, and its sums as rows are left out from the top down."""

    def __init__(self, values: list[Decimal | None], suspects: set[int]) -> None:
        self.values = values
        sums = enumerate(accumulate((value or _ZERO for value in values), initial=_ZERO))
        self._before = {i: total for i, total in sums if i in suspects or i - 1 in suspects}
        """The sum of the rows above each row that could be a total, and above the row after it."""
        self._left_out = self._section = _Sum(_ZERO, 0)
        self._sections: dict[Decimal, int] = {}
        """The sum and the count of the rows that were kept above each total."""

    def between(self, start: int, end: int) -> _Sum:
        return _Sum(self._before[end] - self._before[start], end - start)

    def sums_above(self, i: int) -> Iterator[_Sum]:
        """The sums of the rows that are kept above row i: all, those under the last total, and under an earlier one."""
        kept, own = self._kept(i), self.values[i] or _ZERO
        yield kept
        yield _Sum(kept.value - self._section.value, kept.rows - self._section.rows)
        if (rows := self._sections.get(kept.value - own)) is not None:
            yield _Sum(own, kept.rows - rows)

    def leave_out(self, i: int) -> None:
        self._section = self._kept(i)
        self._sections[self._section.value] = self._section.rows
        self._left_out = _Sum(self._left_out.value + (self.values[i] or _ZERO), self._left_out.rows + 1)

    def _kept(self, i: int) -> _Sum:
        return _Sum(self._before[i] - self._left_out.value, i - self._left_out.rows)


def drop_totals(table: Table, lines: Sequence[int]) -> None:
    """Take those rows out, and add a notice of each that went or might have."""
    if len(table.rows) < 2:
        return
    with decimal.localcontext(EXACT):
        verdicts = _Judge(table).verdicts()
    for verdict, notice in _NOTICES.items():
        if found := sorted(i for i, each in verdicts.items() if each == verdict):
            quoted = found[:2] if verdict == "balance" else found[:1]
            shown = "; ".join(", ".join(filter(None, table.rows[i]))[:80] for i in quoted)
            table.notices.append(notice.format(f"{on_lines([lines[i] for i in found])} ({shown})"))
    table.rows = [row for i, row in enumerate(table.rows) if verdicts.get(i) not in _LEFT_OUT]


class _Judge:
    """Goes down a table, and compares each row that could be a total with the sums that it could be."""

    def __init__(self, table: Table) -> None:
        rows = self._rows = table.rows
        columns = [[row[j] for row in rows] for j in range(len(table.headings))]
        ends = {0, len(rows) - 1}
        self._labels = _labels(columns)
        self._summed = {i for i, row in enumerate(rows) if ColumnSum in map(type, row)}
        """The rows that a workbook's formulas show to be totals."""
        self._labels |= dict.fromkeys(self._summed, "total")
        figures = _figures(table, columns, self._labels.keys() | ends)
        self._keys = [j for j in range(len(columns)) if j not in figures]
        """The columns that say what a row is about: its words, dates, years and running numbers."""
        self._bare = {i for i, row in enumerate(rows) if self._keys and not any(map(row.__getitem__, self._keys))}
        self._suspects = self._labels.keys() | self._bare | ends
        self._figures = {j: _Figures(values, self._suspects) for j, values in figures.items()}
        records = [row for i, row in enumerate(rows) if i not in self._suspects]
        records = records or [row for i, row in enumerate(rows[:-1]) if i not in self._labels]
        records = records or [row for row in rows if all(row)]
        self._shapes = {
            j: shape(cell) for j, cell in enumerate(records[0] if records else ()) if all(r[j] for r in records)
        }
        """What each column holds that every record fills."""
        self._last_record = max(
            (i for i in range(len(rows)) if i not in self._labels and i not in self._bare), default=0
        )
        self._likely = {
            i for i in self._labels.keys() | self._bare if self._labels.get(i) in ("total", "balance") or self._lacks(i)
        }
        self._next_likely = dict(pairwise([*sorted({*self._likely, 0}), len(rows)]))
        self._groups: dict[tuple[int, ...], dict[tuple[str, ...], list[int]]] = {}
        self._group_sum = cache(self._sum_group)

    def verdicts(self) -> dict[int, _Verdict]:
        found: dict[int, _Verdict] = {}
        last_total = None
        for i in sorted(self._suspects):
            if verdict := self._verdict(i, last_total):
                found[i] = verdict
            if verdict in _LEFT_OUT:
                last_total = i
                for figures in self._figures.values():
                    figures.leave_out(i)
        if len(self._rows) * len(self._rows[0]) <= _REPORT_CELLS:
            found |= self._counted_twice(found)
        return found

    def _counted_twice(self, found: dict[int, _Verdict]) -> dict[int, _Verdict]:
        """The other rows that repeat amounts. They go only if a total or their labels bear out the arithmetic."""
        kept = [i for i in range(len(self._rows)) if found.get(i) not in _LEFT_OUT]
        odd_totals = [i for i, verdict in found.items() if verdict in ("unproven", "labelled")]
        cells = {cell for row in self._rows for cell in row}
        derived, named = (
            {i for i in kept if not labels.isdisjoint(self._rows[i])}
            for labels in (set(filter(is_derived, cells)), set(filter(is_group, cells)))
        )
        noted: dict[int, _Verdict] = dict.fromkeys(derived, "derived")
        for figures in self._figures.values():
            records = [i for i in kept if i not in odd_totals]
            values = [figures.values[i] or _ZERO for i in records]
            groups = {records[at]: count for at, count in subtotals(values).items()}
            several = sum(count > 1 for count in groups.values())
            candidates: tuple[tuple[set[int], _Verdict], ...] = (
                (set(groups) if several else set(), "total"),
                (derived, "part"),
            )
            for rows, verdict in candidates:
                rest = sum((value for i, value in zip(records, values, strict=True) if i not in rows), _ZERO)
                if rows and rest and (proofs := [i for i in odd_totals if figures.values[i] == rest]):
                    return noted | dict.fromkeys(rows, verdict) | dict.fromkeys(proofs, "total")
            if several and groups.keys() == named:
                return noted | dict.fromkeys(groups, "total")
            if several > 1 and max(map(abs, values)) >= 10:
                noted |= dict.fromkeys(groups, "adds up")
            elif len(records) <= _SHORT_REPORT_ROWS and "date" not in self._shapes.values():
                noted |= dict.fromkeys((records[at] for at in sums_of_runs(values)), "adds up")
        return noted

    def _verdict(self, i: int, last_total: int | None) -> _Verdict | None:
        kind, lacks, below = self._labels.get(i), self._lacks(i), len(self._rows) - 1 - i
        if kind == "balance" or i in self._summed:
            return "balance" if kind == "balance" else "total"
        given = {j: value for j, figures in self._figures.items() if (value := figures.values[i]) is not None}
        own = {j: value for j, value in given.items() if value} or (given if kind == "total" else {})
        sums = {j: list(self._sums(i, j)) for j in own}
        if kind == "statistic":
            is_mean = any(s.rows > 1 and _near(own[j], s.value / s.rows, 1) for j in own for s in sums[j])
            return "statistic" if i > self._last_record and (lacks or last_total == i - 1 or is_mean) else None
        if (kind or i in self._bare) and any(isinstance(c, Formula) and _SUMS_COLUMN.match(c) for c in self._rows[i]):
            return "total"
        # One row is its own sum, which proves little unless the table has other totals.
        fewest = 1 if kind and (lacks or last_total is not None or len(self._rows) - 1 in self._likely) else 2
        agreeing = [own[j] for j in own if any(s.rows >= fewest and _near(own[j], s.value, s.rows) for s in sums[j])]
        # Small whole numbers agree by chance, and no total sums prices or rates.
        telling = any(len((value if kind else value.normalize()).as_tuple().digits) > 2 for value in agreeing)
        adds_up = telling or 2 * len(agreeing) > len(own)
        adds_up |= bool(kind and agreeing and (lacks or max(own.values(), key=abs) in agreeing))
        if not kind:
            if adds_up and lacks and (i in self._bare or (telling and not below)):
                return "total"
            return "adds up" if adds_up and (telling or len(self._rows) > 3) and i not in self._bare else None
        record = not lacks and self._has_own_key(i)
        certain = kind == "total" and any(map(is_never_a_name, self._rows[i]))
        if adds_up and (not record or certain or (telling and not below)):
            return "total"
        # A firm called Total may only lack its phone number.
        lacks_much = len(lacks) > 1 or any(self._shapes[j] == "date" for j in lacks)
        at_the_end = i > self._last_record
        if kind == "total":
            no_record = (certain and not record) or lacks_much or bool(lacks and (at_the_end or last_total is not None))
        else:
            under_total = last_total == i - 1 and not self._filled_keys(i)  # As "Total with tax" is.
            no_record = (lacks_much and (at_the_end or not i)) or (at_the_end and under_total)
        if no_record:
            return "unproven" if own else "total"
        return "labelled" if kind == "total" or adds_up or lacks or not (below or record) else None

    def _sums(self, i: int, j: int) -> Iterator[_Sum]:
        """What a total in row i and column j could be the sum of."""
        figures = self._figures[j]
        yield from figures.sums_above(i)
        if i and self._labels.get(0) in ("balance", "in name"):  # A closing balance has the opening one in it.
            yield _Sum(figures.between(0, i).value, i)
        if i in self._next_likely:  # A pivot table has each total above its rows.
            yield figures.between(i + 1, self._next_likely[i])
        if i in self._likely:  # A statistics office gives each year's total among the rows, in any order.
            keys = self._filled_keys(i)
            if keys in self._groups or len(self._groups) < _MAX_GROUPINGS:
                yield self._group_sum(keys, tuple(self._rows[i][k] for k in keys), j)

    def _sum_group(self, keys: tuple[int, ...], cells: tuple[str, ...], j: int) -> _Sum:
        if keys not in self._groups:
            groups = self._groups[keys] = defaultdict(list)
            for i, row in enumerate(self._rows):
                if i not in self._likely:
                    groups[tuple(row[k] for k in keys)].append(i)
        members = self._groups[keys].get(cells, [])
        return _Sum(sum((self._figures[j].values[i] or _ZERO for i in members), _ZERO), len(members))

    def _lacks(self, i: int) -> list[int]:
        """The columns that every record fills, and that this row leaves empty, or labels in place of a value."""
        row = self._rows[i]
        return [
            j
            for j, usual in self._shapes.items()
            if not row[j].strip("-") or (usual not in ("word", "empty") and label(row[j]))
        ]

    def _filled_keys(self, i: int) -> tuple[int, ...]:
        return tuple(k for k in self._keys if self._rows[i][k].strip("-") and not label(self._rows[i][k]))

    def _has_own_key(self, i: int) -> bool:
        """Whether it has a date or an id of its own, as a record has. A total shares those with the rows it sums."""
        row, keys = self._rows[i], self._filled_keys(i)
        if i in self._likely and tuple(row[k] for k in keys) in self._groups.get(keys, ()):
            return False
        beside = [self._rows[k] for k in (i - 1, i + 1) if 0 <= k < len(self._rows)]
        return any(all(other[k] != row[k] for other in beside) for k in keys)


def _labels(columns: list[list[str]]) -> dict[int, Label]:
    """The rows that have a label. A cell that every row has is no label, but what the table is about."""
    found: dict[int, Label] = {}
    for cells in columns:
        known = {cell: kind for cell in set(cells) if (kind := label(cell))}
        rows = {i: known[cell] for i, cell in enumerate(cells) if cell in known} if known else {}
        balances = sum(kind == "balance" for kind in rows.values())
        for i, kind in rows.items() if len(known) > 1 or len(rows) < len(cells) else ():
            if kind != "balance" or balances <= max(2, len(cells) // 2 + 1):
                found[i] = min(kind, found.get(i, kind), key=_RANKS.index)
    return found


def _figures(table: Table, columns: list[list[str]], suspects: set[int]) -> dict[int, list[Decimal | None]]:
    """The values of each column that a total could sum. Years and running numbers are not summed."""
    found: dict[int, list[Decimal | None]] = {}
    keys = []
    for position, cells in enumerate(columns):
        cells = list(cells)
        for i in suspects:
            cells[i] = cells[i] if is_number(cells[i]) else ""
        if not is_number(next((cell for cell in cells if not is_missing(cell)), "")):
            continue
        field = table.read_cells("", cells)
        if field.kind == "number":
            found[position] = [value if isinstance(value, Decimal) else None for value in field.values]
            given = [value for value in found[position] if value is not None]
            counting = len(given) == len(cells) > 2 and all(b - a == 1 for a, b in pairwise(given))
            if counting or all(shape(cell) == "year" for cell in cells if cell):
                keys.append(position)
    return {j: values for j, values in found.items() if j not in keys or len(keys) == len(found)}


def _near(total: Decimal, value: Decimal, rows: int) -> bool:
    """Whether they are equal, or as nearly as the rounding of that many rows allows."""
    last_digit = Decimal(1).scaleb(min(int(total.as_tuple().exponent), 0))
    return abs(total - value) <= min(last_digit * rows / 2, abs(total) * _ROUNDING)
