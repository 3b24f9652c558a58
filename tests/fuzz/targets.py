"""What is fuzzed. A target takes any bytes, and raises only when it has found a fault."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

import taskyard_conditions
from taskyard import TaskyardError
from taskyard.config.settings import Settings
from taskyard.contract.parsing import named_id, parse_task
from taskyard.contract.references import Filler, escape, referred_paths
from taskyard.contract.steps import conditions, timing
from taskyard_utility.calculator import calculate

_LIMITS = Settings()
_OUTER = {"a": {"items": [{"url": "u"}, 2.5, None], "sign": "$", "brace": "{b}", "trap": "${b.n}"}}
_INNER = {"b": {"n": 7, "trap": "$${a}"}}
_OUTPUTS = _OUTER | _INNER | {"math": {"n": 1}, "list": [1, 2], "x": True, "stock-quote": {"n": 3, "a b": None}}
_NOW = 1_800_000_000.0
_MESSAGE_CHARS = 10_000


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except TaskyardError as error:
        msgspec.json.encode(error.error)
        if not 0 < len(error.message) <= _MESSAGE_CHARS:
            raise AssertionError(f"The message has {len(error.message):,} characters.") from None


def tasks(data: bytes) -> None:
    msgspec.json.encode(named_id(data))
    with _refusals():
        task = parse_task(data, _LIMITS)
        # A sub-task and a retry are both sent on in this form.
        try:
            assert parse_task(msgspec.json.encode(task), _LIMITS) == task
        except TaskyardError as error:
            if error.code != "too_large":
                raise AssertionError(f"Its own encoding was refused: {error}") from None


def references(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert Filler({}, 0).fill(escape(text)) == text
    with _refusals():
        if all(path[0] in ("a", "b") for path, _ in list(referred_paths(text, "input"))):
            at_once = Filler(_OUTER | _INNER, 10_000).fill(text)
            msgspec.json.encode(at_once)
            # A parent fills in its part, and its sub-task the rest.
            handed_down = Filler(_OUTER, 10_000).fill_words(text, _INNER)
            assert Filler(_INNER, 10_000).fill(handed_down) == at_once


def calculator(data: bytes) -> None:
    with _refusals():
        result = calculate(data.decode(errors="surrogateescape"))
        assert type(result) is int or (type(result) is float and math.isfinite(result))
        assert msgspec.json.decode(msgspec.json.encode(result)) == result


def condition_names(data: bytes) -> None:
    """A step waits for the steps that its condition names, and a sub-task gets only those parts of their outputs."""
    expression = data.decode(errors="replace")
    list(conditions.fields_in(expression))
    with _refusals():
        paths = list(conditions.step_paths(expression))
        taskyard_conditions.check(expression)
        assert _answer(expression, conditions.pruned(_OUTPUTS, paths)) == _answer(expression, _OUTPUTS)


def _answer(expression: str, outputs: dict[str, Any]) -> bool | None:
    with _refusals():
        return taskyard_conditions.holds(expression, outputs | {"steps": outputs})
    return None


def times(data: bytes) -> None:
    text = data.decode(errors="replace")
    values: list[object] = [text]
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        values.append(msgspec.json.decode(data))
    for value in values:
        with suppress(ValueError):
            assert 0 < len(timing.signal_name(value).encode()) <= 4 * 128
        try:
            at = timing.end_time(value, _NOW)
        except ValueError:
            continue
        timing.end_time(value, None)  # What can run must pass the check before the run.
        assert _NOW <= at <= _NOW + timing.MAX_WAIT_SECONDS
        assert abs(at - timing.end_time(timing.rfc3339(at), _NOW)) <= 1


TARGETS: dict[str, Callable[[bytes], None]] = {
    "tasks": tasks,
    "references": references,
    "calculator": calculator,
    "condition_names": condition_names,
    "times": times,
}
