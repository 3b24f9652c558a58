"""Reads a file of labelled tasks."""

import json
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct

from taskyard.config.files import TRAILING_COMMA, unfenced
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.references import map_strings
from taskyard.contract.result import Status
from taskyard.contract.spelling import Keys, normalize_name
from taskyard.contract.task import Id
from taskyard_cli.client.task_source import read_input
from taskyard_cli.evaluation.row_tools import RowTool

Text = Annotated[str, Meta(pattern=r"\S")]

HALVES = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
"""Rows count from 0."""

# What may stand between rows: space, comments, and the brackets and commas of one JSON list.
_BETWEEN = re.compile(r"(?>(?:[\s\u200b\ufeff,\[\]]+|(?:#|//).*|/\*(?s:.*?)\*/)*)")
_DAY = re.compile(r"\{today([+-]\d{1,4})?\}")
_EXAMPLE = '{"text": "weather in Oslo", "route": ["weather"]}'


class ExpectedStep(Struct, forbid_unknown_fields=True, omit_defaults=True):
    capability: Id
    input: dict[str, Any] = {}
    output: dict[str, Any] = {}
    """Checked in place of an input that has many right forms, such as an expression."""


class Case(Struct, kw_only=True):
    line: int = 0
    text: Text
    route: list[Id] | None = None
    steps: list[ExpectedStep] | None = None
    status: Status = "completed"
    revised: bool | None = None
    earlier: list[Text] = []
    tool: RowTool | None = None
    """A tool that is served for this row. Such a row has `accepted` in place of `route` and `steps`."""
    accepted: dict[str, list[Any]] | None = None
    """The right values of each input. None if the tool must not be called."""

    @property
    def labels(self) -> list[str]:
        if self.tool:
            return [self.tool.name.casefold()]
        named = self.route if self.route is not None else [step.capability for step in self.steps or []]
        return sorted({label.strip().casefold() for label in named})


_FIELDS = [field for field in Case.__struct_fields__ if field != "line"]
_CASE_KEYS, _STEP_KEYS = Keys(_FIELDS), Keys(ExpectedStep.__struct_fields__)


def read_cases(path: str, half: str = "all") -> list[Case]:
    text, name = read_input(path)
    if not (cases := cases_in(text, name)[HALVES[half]]):
        raise TaskyardError("invalid_input", f"{name} holds one task, so it has no {half} rows.")
    return cases


def cases_in(text: str, name: str) -> list[Case]:
    cases: list[Case] = []
    declared: dict[str, RowTool] = {}
    for line, row in _rows(unfenced(text), name):
        try:
            if row.keys() == {"tool"}:
                _declare(msgspec.convert(row["tool"], RowTool), declared)
                continue
            cases.append(_case(row, line, declared))
            if (cases[-1].tool is None) != (cases[0].tool is None):
                raise ValueError("rows with `accepted` are scored in another way than the rest, so keep them apart")
        except ValueError as error:
            raise _bad(name, line, str(error)) from None
    if not cases:
        raise TaskyardError("invalid_input", f"{name} holds no task. Write one on each line: {_EXAMPLE}")
    return cases


def _rows(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line that it starts on, so a formatted file reads as well as one object a line."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_not_a_number)
    text = TRAILING_COMMA.sub(lambda found: found[1] or " ", text)  # Editors allow one after the last item.
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if text[start] != "{":
            raise _bad(name, line, f"a row must be a JSON object, such as {_EXAMPLE}")
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _bad(name, line, f"not valid JSON: {error}") from None
        yield line, row


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number that a task can hold")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return found


def _declare(tool: RowTool, declared: dict[str, RowTool]) -> None:
    if declared.setdefault(tool.name, tool) is not tool:
        raise ValueError(f"the tool {tool.name!r} is declared twice")


def _case(row: dict[str, Any], line: int, declared: dict[str, RowTool]) -> Case:
    fields = _CASE_KEYS.respell(row, keep_unknown=True)
    written = set(map(normalize_name, row))  # `fields` lacks those that are null.
    is_call = written & {"tool", "accepted"} and not fields.keys() & {"route", "steps"}
    if is_call:
        if "tool" not in fields or "accepted" not in written:
            raise ValueError("`tool` and `accepted` go together. `accepted` is null if the tool must not be called")
        fields["tool"] = _tool_of(fields["tool"], declared)
    else:  # Beside a `route` or `steps`, these are notes.
        fields = {key: value for key, value in fields.items() if key not in ("tool", "accepted")}
    fields |= {key: map_strings(fields[key], _with_days) for key in fields.keys() & {"steps", "accepted"}}
    for key in map(normalize_name, fields.keys() - _FIELDS):
        # An unknown field is the author's note, unless it is a misspelling, which would drop a check in silence.
        if near := [field for field in _FIELDS if field != "tool" and _is_misspelling(key, field)]:
            raise ValueError(f"there is no field {key!r}.{did_you_mean(key, near)}")
    for key in ("route", "earlier", "steps"):
        if isinstance(fields.get(key), str | dict):
            fields[key] = [fields[key]]
    if isinstance(steps := fields.get("steps"), list):
        fields["steps"] = [
            _STEP_KEYS.respell(step, keep_unknown=True) if isinstance(step, dict) else step for step in steps
        ]
    if isinstance(status := fields.get("status"), str):
        fields["status"] = status.strip().lower()
    try:
        case = msgspec.convert(fields | {"line": line}, Case, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`str` matching regex '\\\\S'", "text that is not blank")) from None
    _check_choices(case.accepted)
    if case.route is None and case.steps is None and not is_call:
        raise ValueError(f"it has no `route` and no `steps`, so it cannot be scored. A row reads {_EXAMPLE}")
    case.text = unicodedata.normalize("NFC", case.text).strip()
    return case


def _tool_of(given: Any, declared: dict[str, RowTool]) -> Any:
    """A row's tool, which it gives whole or by the name of a declared one."""
    if not isinstance(given, str):
        return given
    if given not in declared:
        raise ValueError(f"no earlier line declares the tool {given!r}.{did_you_mean(given, declared)}")
    return msgspec.to_builtins(declared[given])


def _check_choices(accepted: Any) -> None:
    """Each field of an object lists its right values, at any depth."""
    if isinstance(accepted, dict):
        for name, choices in accepted.items():
            if not isinstance(choices, list):
                raise ValueError(f"`accepted` must give a list of right values for {name!r}")
            _check_choices(choices)
    elif isinstance(accepted, list):
        for choice in accepted:
            _check_choices(choice)


def _with_days(text: str) -> str:
    """Fill in `{today}` and `{today+1}`, so that a row about tomorrow stays right."""
    today = datetime.now().astimezone().date()
    return _DAY.sub(lambda found: (today + timedelta(days=int(found[1] or 0))).isoformat(), text)


def _is_misspelling(key: str, field: str) -> bool:
    return sorted(key) == sorted(field) or key.rstrip("s") == field.rstrip("s")


def _bad(name: str, line: int, problem: str) -> TaskyardError:
    return TaskyardError("invalid_input", f"{name}, line {line}: {problem[:400]}")
