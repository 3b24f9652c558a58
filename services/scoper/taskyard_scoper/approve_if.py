"""A tool rule's `approve_if`: a condition on the input and the caller, which says whether a step waits.

The step also waits if the condition cannot be worked out. That is so when a field is missing, unless `has(input.x)`
guards it, and when the input also spells the field in another way. Values of two types cannot be compared, even by
`==`, `!=` and `in`, though the first two take `null`. Scopes, limits and the blocklist apply whatever the answer is.
Models and MCP clients are told that the tool may wait, and never the condition.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import taskyard_conditions
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.conditions import fields_in, paths_in

_VARIABLES = ("input", "caller")


class Answer(NamedTuple):
    holds: bool | None
    """None if it cannot be worked out."""
    cause: str = ""
    """Why not, unless it is that no input was given. It quotes no value."""


def check(expression: str) -> str:
    """Return the expression, or raise a ValueError that says what is wrong with it."""
    try:
        taskyard_conditions.check(expression)
    except TaskyardError as error:
        raise ValueError(error.message) from None
    for name, *fields in paths_in(expression):
        if name not in _VARIABLES:
            hint = did_you_mean(name, _VARIABLES) or f" For a field of the input, write input.{name}."
            raise ValueError(f"The condition names {name!r}, and may name only input and caller.{hint}")
        if name == "caller" and fields:
            raise ValueError('The condition reads a field of caller, which is a name. Write caller == "alice".')
    return expression


def evaluate(expression: str, caller: str, input: Any) -> Answer:
    """An input that is unknown, or that the tool might read otherwise, is left out. The caller alone may decide."""
    doubtful = None if input is None else _respelled_field(expression, input)
    usable = input is not None and doubtful is None
    try:
        return Answer(taskyard_conditions.holds(expression, {"caller": caller} | ({"input": input} if usable else {})))
    except TaskyardError as error:
        if doubtful is not None:
            return Answer(None, f"The input has {doubtful!r} in another spelling, which the tool may take for it.")
        return Answer(None, error.message if usable else "")


def _respelled_field(expression: str, input: Any) -> str | None:
    """A field that the expression reads and the input spells otherwise, as in `{"amount": 1, "Amount": 500}`."""
    paths, anywhere = _reads(expression)
    pending: list[tuple[Any, Sequence[str]]] = [(input, path) for path in paths]
    while pending:
        value, path = pending.pop()
        if isinstance(value, list) and not path:
            pending += ((member, ()) for member in value)
        elif isinstance(value, dict):
            # Below the end of a path, a loop or an index may read any field that the expression mentions.
            spellings = {normalize_name(path[0]): path[0]} if path else anywhere
            for key, member in value.items():
                if (field := spellings.get(normalize_name(key), key)) != key:
                    return field
                if not path or key == path[0]:
                    pending.append((member, path[1:]))
    return None


@functools.lru_cache(maxsize=1024)
def _reads(expression: str) -> tuple[list[tuple[str, ...]], dict[str, str]]:
    """The paths below `input`, and each field that is mentioned by its normalized name."""
    paths = {tuple(fields) for name, *fields in paths_in(expression) if name == "input"}
    return sorted(paths), {normalize_name(field): field for field in fields_in(expression)}
