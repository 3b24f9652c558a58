"""Reads which values a condition names. `taskyard_conditions` evaluates it, with a library that the core lacks."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from taskyard.contract.errors import TaskyardError

MAX_CHARS = 2000

_RAW_STRING = r"[rR](?:\"{3}.*?\"{3}|'{3}.*?'{3}|\"[^\"]*\"|'[^']*')"
_STRING = "|".join(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ('"{3}', "'{3}", '"', "'"))
_TOKEN = re.compile(rf"//[^\n]*|[bB]?(?:{_RAW_STRING}|{_STRING})|`[^`]*`|[0-9]+(?:\.[0-9]+)?\w*|\w+|\S", re.DOTALL)
_NAME = re.compile(r"[^\W\d]\w*")
_PLAIN_STRING = re.compile(r""""[^"\\]+"|'[^'\\]+'""")
_KEYWORDS = ("true", "false", "null", "in")
_TYPES = ("bool", "bytes", "double", "duration", "int", "list", "map", "null_type", "string", "timestamp", "type")
_MACROS = ("all", "exists", "exists_one", "filter", "map")


def paths_in(expression: str) -> Iterator[list[str]]:
    """Each variable that an expression reads, with the fields that follow it: `a.b["c"][i]` gives `a, b, c` and `i`."""
    tokens = _tokens(expression)
    asks_for_types = ("type", "(") in itertools.pairwise(tokens)
    bound: list[str] = []  # For each open bracket, the variable that it brings in, as `exists(x, …)` does.
    for at, token in enumerate(tokens[:-3]):
        if token == "(":
            bound.append(tokens[at + 1] if tokens[at - 1] in _MACROS and tokens[at - 2] == "." else "")
        elif token == ")" and bound:
            bound.pop()
        elif _NAME.fullmatch(token) and tokens[at - 1] != "." and tokens[at + 1] != "(":
            is_type = asks_for_types and token in _TYPES and tokens[at + 1] not in (".", "[")
            if token not in _KEYWORDS and token not in bound and not is_type and not _calls_math(tokens, at):
                yield [token, *_fields(tokens, at + 1)]


def fields_in(expression: str) -> Iterator[str]:
    """Each name that an expression may use as a field of anything: those after a dot, and its plain strings."""
    tokens = _tokens(expression)
    for at, token in enumerate(tokens[:-3]):
        if _PLAIN_STRING.fullmatch(token):
            yield token[1:-1]
        elif token == ".":
            yield from itertools.islice(_fields(tokens, at), 1)


def step_paths(expression: str, place: str = "if") -> Iterator[list[str]]:
    """The paths that start at a step, by its id or as `steps["id"]`. A loop's `item` and `index` are among them."""
    for path in paths_in(expression):
        if path == ["steps"]:
            raise TaskyardError("invalid_task", f'{place}: name a step with a plain id, as in steps["stock-quote"].')
        if path[0] != "params":
            yield path[1:] if path[0] == "steps" else path


def param_paths(expression: str) -> Iterator[list[str]]:
    """The paths below `params`. An empty one stands for them all."""
    return (path[1:] for path in paths_in(expression) if path[0] == "params")


def field_paths(expression: str) -> Iterator[list[str | None]]:
    """As `step_paths`, and on through lists, where None is any item: `a.b.exists(x, x.c)` gives `a, b, None, c`."""
    tokens = _tokens(expression)
    bound: list[tuple[str, list[str | None]]] = []  # For each open bracket, its variable and what that ranges over.
    ending_at: dict[int, list[str | None]] = {}
    for at, token in enumerate(tokens[:-3]):
        if token == "(":
            is_macro = tokens[at - 1] in _MACROS and tokens[at - 2] == "."
            items = [*ending_at[at - 2], None] if at - 2 in ending_at else []
            bound.append((tokens[at + 1] if is_macro else "", items))
        elif token == ")" and bound:
            bound.pop()
        elif _NAME.fullmatch(token) and tokens[at - 1] != "." and tokens[at + 1] != "(":
            start = next((items for name, items in reversed(bound) if name == token), None)
            path, end = _through_lists(tokens, at + 1)
            if start is None and token != "params":
                path = path if token == "steps" else [token, *path]
            else:
                path = [*start, *path] if start else []
            if path:
                ending_at[end] = path
                yield path


def tested_paths(expression: str) -> Iterator[list[str]]:
    """The paths that `has()` asks about."""
    tokens = _tokens(expression)
    for at, token in enumerate(tokens[:-3]):
        if token == "has" and tokens[at + 1] == "(" and _NAME.fullmatch(tokens[at + 2]):
            yield [tokens[at + 2], *_fields(tokens, at + 3)]


def pruned(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    """The parts of a value that the paths lead to, so that a condition on one field copies no other."""
    if not isinstance(value, Mapping) or not all(paths):
        return value
    names = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {name: pruned(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}


def _tokens(expression: str) -> list[str]:
    """With three empty ones at the end, so that looking ahead needs no check."""
    return [token for token in _TOKEN.findall(expression) if not token.startswith("//")] + [""] * 3


def _calls_math(tokens: list[str], at: int) -> bool:
    """Whether this starts a call such as `math.abs(x)`, and is not a step called `math`."""
    return tokens[at : at + 2] == ["math", "."] and tokens[at + 3] == "(" and tokens[at + 2] not in (*_MACROS, "size")


def _through_lists(tokens: list[str], at: int) -> tuple[list[str | None], int]:
    """The fields and the plain indexes from here on, and the position after them."""
    path: list[str | None] = []
    while True:
        if (field := next(_fields(tokens, at), None)) is not None:
            path.append(field)
            at += 2 if tokens[at] == "." else 3
        elif tokens[at] == "[" and tokens[at + 1].isdigit() and tokens[at + 2] == "]":
            path.append(None)
            at += 3
        else:
            return path, at


def _fields(tokens: list[str], at: int) -> Iterator[str]:
    while True:
        if tokens[at] == "." and _NAME.fullmatch(tokens[at + 1]) and tokens[at + 2] != "(":
            yield tokens[at + 1]
            at += 2
        elif tokens[at] == "." and tokens[at + 1].startswith("`"):
            yield tokens[at + 1][1:-1]
            at += 2
        elif tokens[at] == "[" and _PLAIN_STRING.fullmatch(tokens[at + 1]) and tokens[at + 2] == "]":
            yield tokens[at + 1][1:-1]
            at += 3
        else:
            return
