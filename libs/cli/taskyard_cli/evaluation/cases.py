"""Reads a file of labelled tasks."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct

from taskyard.config.files import TRAILING_COMMA, unfenced
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.result import Status
from taskyard.contract.spelling import Keys, normalize_name
from taskyard.contract.task import Id
from taskyard_cli.client.task_source import read_input

Text = Annotated[str, Meta(pattern=r"\S")]

# What may stand between rows: space, comments, and the brackets and commas of one JSON list.
_BETWEEN = re.compile(r"(?:[\s\u200b\ufeff,\[\]]+|(?:#|//).*|/\*(?s:.*?)\*/)*+")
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

    @property
    def labels(self) -> list[str]:
        named = self.route if self.route is not None else [step.capability for step in self.steps or []]
        return sorted({label.strip().casefold() for label in named})


_FIELDS = [field for field in Case.__struct_fields__ if field != "line"]
_CASE_KEYS, _STEP_KEYS = Keys(_FIELDS), Keys(ExpectedStep.__struct_fields__)


def read_cases(path: str) -> list[Case]:
    return cases_in(*read_input(path))


def cases_in(text: str, name: str) -> list[Case]:
    cases = []
    for line, row in _rows(unfenced(text), name):
        try:
            cases.append(_case(row, line))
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


def _case(row: dict[str, Any], line: int) -> Case:
    fields = _CASE_KEYS.respell(row, keep_unknown=True)
    for key in map(normalize_name, fields.keys() - _FIELDS):
        # An unknown field is the author's note, unless it is a misspelling, which would drop a check in silence.
        if near := [field for field in _FIELDS if _is_misspelling(key, field)]:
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
    if case.route is None and case.steps is None:
        raise ValueError(f"it has no `route` and no `steps`, so it cannot be scored. A row reads {_EXAMPLE}")
    case.text = unicodedata.normalize("NFC", case.text).strip()
    return case


def _is_misspelling(key: str, field: str) -> bool:
    return sorted(key) == sorted(field) or key.rstrip("s") == field.rstrip("s")


def _bad(name: str, line: int, problem: str) -> TaskyardError:
    return TaskyardError("invalid_input", f"{name}, line {line}: {problem[:400]}")
