"""Filters, groups, aggregates and sorts a table, in exact decimals. A query whose answer could mislead is refused."""

import decimal
import functools
import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import pydantic

from taskyard import ToolError
from taskyard.providers import did_you_mean, normalize_name
from taskyard_knowledge.tables.cells import fold
from taskyard_knowledge.tables.fields import Field, Table, Value, as_json
from taskyard_knowledge.tables.numbers import CURRENCY, EXACT, amount

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_PERIOD = re.compile(r"\d{4}(-(0[1-9]|1[0-2])(-[0-3]\d(T\d\d:\d\d(:\d\d)?)?)?)?")
_ZONE = re.compile(r"(?:Z|[+-]\d\d:\d\d| \w+)$")
_CURRENCY = re.compile(CURRENCY)
_SIDE = re.compile(
    r"cr[eé]dit[oe]?|d[eé]bit[oe]?|debet|kredit|cr|dr|crdt|dbit|soll|haben|af|bij|dare|avere|debe|haber|cargo|abono"
    r"|income|expense|einnahme|ausgabe|deposit|withdrawal",
    re.IGNORECASE,
)
_SIDE_HEADING = re.compile(r"soll|haben|d[eé]b[ie]t|\b(?:s/?h|d/?c|c/?d|d/?k|dr|cr|sign|direction)\b", re.IGNORECASE)
_SIDE_LETTER = re.compile(r"[SHDCK+-]|in|out", re.IGNORECASE)
_UNIT_HEADING = re.compile(r"unit(?:[ _]of)?(?:[ _]measure)?|uom|einheit|unité|unidade?|eenheid", re.IGNORECASE)
_QUANTITY_HEADING = re.compile(r"(?:obs_)?value|qty|quantit[yé]|menge|wert|cantidad", re.IGNORECASE)
_UNIT = re.compile(r"\D.*")
_AVERAGE = decimal.Context(prec=15)


class _Part(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    pass


class Filter(_Part):
    field: str
    op: Literal["=", "!=", "<", "<=", ">", ">=", "in", "contains"] = "="
    value: str | list[str] | None = pydantic.Field(description="A list for `in`. Null is an empty cell.")


class Aggregate(_Part):
    op: Literal["count", "distinct", "sum", "avg", "min", "max"]
    field: str | None = pydantic.Field(default=None, description="Without one, `count` counts rows.")


class Sort(_Part):
    field: str = pydantic.Field(description="A field, or an aggregate such as sum_amount or count.")
    descending: bool = False


class Answer(NamedTuple):
    rows: list[dict[str, Any]]
    total: int
    """How many there were before the limit."""
    matched: int
    notices: list[str]


class Query:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._read = functools.cache(table.read_field)
        self._notices = list(table.notices)

    def run(
        self,
        select: Sequence[str],
        where: Sequence[Filter],
        group_by: Sequence[str],
        aggregate: Sequence[Aggregate],
        sort: Sequence[Sort],
        limit: int,
    ) -> Answer:
        positions: Sequence[int] = range(len(self._table.rows))
        for each in where:
            field = self._field(each.field)
            if each.value is not None:
                self._note_outline(field)
            holds = functools.cache(self._test(field, each))
            positions = [position for position in positions if holds(field.values[position])]
        matched = len(positions)
        group_by = list(dict.fromkeys(self._field(name).name for name in group_by))
        if group_by or aggregate:
            if select:
                raise _invalid("`select` cannot go with `group_by` or `aggregate`, which give the fields themselves.")
            shown = self._grouped(positions, group_by, aggregate or [Aggregate(op="count")])
            by_name = {field.name: field for field in shown}
            keys = [by_name[_named(each.field, list(by_name), "The result")] for each in sort]
            positions = range(len(shown[0].values))
        else:
            shown = [self._field(name) for name in select or self._table.headings]
            keys = [self._field(each.field) for each in sort]
        for field, order in reversed(list(zip(keys, sort, strict=True))):
            positions = _sorted(positions, field, descending=order.descending)
        self._notices += (f"{field.name} is in {field.unit}." for field in shown if field.unit)
        rows = [{field.name: as_json(field.values[position]) for field in shown} for position in positions[:limit]]
        return Answer(rows, len(positions), matched, list(dict.fromkeys(self._notices)))

    def _field(self, name: str) -> Field:
        field = self._read(_named(name, self._table.headings, self._table.name))
        self._notices += field.notices
        return field

    def _test(self, field: Field, condition: Filter) -> Callable[[Value], bool]:
        op, given = condition.op, condition.value
        if isinstance(given, list) != (op == "in") or (given is None and op not in ("=", "!=")):
            raise _invalid(f"The filter on {field.name} needs {'a list' if op == 'in' else 'one value'} for {op!r}.")
        if op == "contains":
            if field.kind == "number":
                raise _invalid(f"{field.name} holds numbers, and 'contains' is for text.")
            return lambda value: value is not None and fold(str(given)) in fold(str(value))
        if op in _ORDERS:
            _need(field, op, "number", "date")
            bound = _wanted(field, str(given))
            if bound is None:
                raise _invalid(f"The filter on {field.name} needs a value for {op!r}.")
            return lambda value: value is not None and _ORDERS[op](_compared(field, value, bound), bound)
        wanted = {_wanted(field, each) for each in (given if isinstance(given, list) else [given or ""])}
        if field.kind == "date":
            return lambda value: any(_compared(field, value, each) == each for each in wanted) != (op == "!=")
        if field.kind == "text":
            known = {str(value) for value in field.values if value}
            for absent in sorted(wanted - {None} - set(map(fold, known)))[:3]:
                hint = did_you_mean(absent, known) if len(known) < 1_000 else ""
                self._notices.append(f"No row has {absent[:80]!r} in {field.name}.{hint}")
        return lambda value: (_key(value) in wanted) != (op == "!=")

    def _grouped(self, positions: Sequence[int], names: Sequence[str], aggregates: Sequence[Aggregate]) -> list[Field]:
        fields = [self._field(name) for name in names]
        for field in fields:
            self._note_outline(field)
        groups: dict[tuple[Value, ...], list[int]] = {} if fields else {(): []}
        for position in positions:
            groups.setdefault(tuple(_key(field.values[position]) for field in fields), []).append(position)
        result = [field._replace(values=[field.values[group[0]] for group in groups.values()]) for field in fields]
        if summed := [self._field(each.field).name for each in aggregates if each.field and each.op in ("sum", "avg")]:
            self._note_mixed(list(groups.values()), summed)
        for each in aggregates:
            made = self._aggregate(each, list(groups.values()))
            if any(made.name == field.name for field in fields):
                made = made._replace(name=f"{made.name}_2")
            result.append(made)
        return result

    def _note_outline(self, field: Field) -> None:
        """Say so if a field seems to have each label on the first of its rows alone, as a pivot table has."""
        values = field.values
        if field.kind == "number" or field.name not in self._table.headings[:2] or not values or values[0] is None:
            return
        empty = values.count(None)
        if 5 * empty >= len(values) and not any(a is not None and a == b for a, b in pairwise(values)):
            self._notices.append(
                f"Rows with no {field.name}: {empty:,}. They do not count under the {field.name} above them. "
                "If they should, fill it in."
            )

    def _note_mixed(self, groups: list[list[int]], summed: list[str]) -> None:
        """Say so if another field shows that a sum adds up unlike amounts."""
        rows = self._table.rows
        for position, name in enumerate(self._table.headings):
            kinds = [(_CURRENCY, "currencies"), (_SIDE, "debits and credits")]
            if _SIDE_HEADING.search(name):
                kinds.append((_SIDE_LETTER, "debits and credits"))
            # A unit is that of the number before it, or of a quantity. It is not that of a price.
            measured = self._table.headings[position - 1] in summed or any(map(_QUANTITY_HEADING.fullmatch, summed))
            if measured and _UNIT_HEADING.fullmatch(name):
                kinds.append((_UNIT, "units"))
            for pattern, what in kinds:
                if not all(pattern.fullmatch(row[position]) for row in rows if row[position]):
                    continue
                held = ({rows[i][position] for i in group} - {""} for group in groups)
                if mixed := next((each for each in held if len(each) > 1), None):
                    self._notices.append(
                        f"These figures mix {what}: {name} has {', '.join(sorted(mixed)[:5])}. Group or filter by it."
                    )

    def _aggregate(self, aggregate: Aggregate, groups: list[list[int]]) -> Field:
        op = aggregate.op
        if aggregate.field is None:
            if op != "count":
                raise _invalid(f"{op!r} needs a field. The fields are: {', '.join(self._table.headings)}.")
            return Field(op, "number", [Decimal(len(group)) for group in groups])
        field = self._field(aggregate.field)
        name = f"{op}_{field.name}"
        filled: list[list[Any]] = [[field.values[i] for i in group if field.values[i] is not None] for group in groups]
        if empty := sum(map(len, groups)) - sum(map(len, filled)):
            self._notices.append(f"Rows with no {field.name}, which are left out of its figures: {empty:,}.")
        if op in ("count", "distinct"):
            return Field(name, "number", [Decimal(len(v if op == "count" else set(map(_key, v)))) for v in filled])
        if op in ("min", "max"):
            _need(field, op, "number", "date")
            return field._replace(name=name, values=[(min if op == "min" else max)(v, default=None) for v in filled])
        _need(field, op, "number")
        with decimal.localcontext(EXACT):
            sums = [sum(values, Decimal(0)) if values else None for values in filled]
        if op == "avg":
            sums = [total and _AVERAGE.divide(total, len(values)) for total, values in zip(sums, filled, strict=True)]
        return field._replace(name=name, values=sums)


def _named(name: str, names: list[str], owner: str) -> str:
    for form in (str, fold, normalize_name):
        if len(found := [each for each in names if form(each) == form(name)]) == 1:
            return found[0]
    hint = did_you_mean(name, names)
    raise _invalid(f"{owner} has no field {name[:80]!r}.{hint} Its fields are: {', '.join(names)}.")


def _need(field: Field, op: str, *kinds: str) -> None:
    if field.kind not in kinds:
        sample = next((value for value in field.values if value), "")
        cause = field.doubt or (f"it has values such as {str(sample)[:40]!r}" if sample else "it is empty")
        raise _invalid(f"{op!r} needs a {' or a '.join(kinds)}, and {field.name} is {field.kind}, since {cause}.")


def _wanted(field: Field, given: str) -> Any:
    """A filter's value, in the form of the field's own."""
    if not (given := given.strip()):
        return None
    if field.kind == "number":
        if (found := amount(given, ".")) is None or found.side:
            raise _invalid(f"{field.name} holds numbers, and {given[:80]!r} is not one. Write it as 1234.5.")
        return found.value
    if field.kind == "date":
        if not _PERIOD.fullmatch(moment := given.replace(" ", "T")):
            raise _invalid(f"{field.name} holds dates. Write {given[:80]!r} as 2030, 2030-01 or 2030-01-31.")
        return moment
    return fold(given)


def _compared(field: Field, value: Value, wanted: Any) -> Any:
    """A value as a filter compares it. A date is cut to the filter's length, so "<= 2030-01" has all of January."""
    if field.kind != "date" or not isinstance(value, str) or wanted is None:
        return value
    local = _ZONE.sub("", value) if "T" in value else value
    return (local + "0000-01-01T00:00:00"[len(local) :])[: len(wanted)]


def _sorted(positions: Sequence[int], field: Field, *, descending: bool) -> list[int]:
    """Sort rows by a field, with empty cells last in either direction."""
    if field.doubt:
        raise _invalid(f"{field.name} cannot be sorted, since {field.doubt}.")
    filled = [position for position in positions if field.values[position] is not None]
    filled.sort(key=lambda position: _key(field.values[position]), reverse=descending)
    return filled + [position for position in positions if field.values[position] is None]


def _key(value: Value) -> Any:
    return fold(value) if isinstance(value, str) else value


def _invalid(message: str) -> ToolError:
    return ToolError("invalid_input", message)
