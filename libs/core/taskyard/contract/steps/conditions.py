"""Reads which values a condition names. `taskyard_conditions` evaluates it, with a library that the core lacks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from taskyard.contract.errors import TaskyardError

MAX_CHARS = 2000

_STRING = r"""[bB]?[rR](?:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\'|"[^"]*"|'[^']*')|[bB]?(?:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""  # noqa: E501
_TOKEN = re.compile(rf"//[^\n]*|{_STRING}|[0-9]+(?:\.[0-9]+)?\w*|\w+|\S", re.DOTALL)
_NAME = re.compile(r"[^\W\d]\w*")
_PLAIN_STRING = re.compile(r""""[^"\\]+"|'[^'\\]+'""")
_KEYWORDS = ("true", "false", "null", "in")
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_MACROS = ("all", "exists", "exists_one", "filter", "map")


def paths_in(expression: str) -> Iterator[list[str]]:
    """Each variable that an expression reads, with the fields that follow it: `a.b["c"][i]` gives `a, b, c` and `i`."""
    tokens = [token for token in _TOKEN.findall(expression) if not token.startswith("//")] + [""] * 3
    bound: list[str] = []  # For each open bracket, the variable that it brings in, as `exists(x, …)` does.
    for at, token in enumerate(tokens[:-3]):
        if token == "(":
            bound.append(tokens[at + 1] if tokens[at - 1] in _MACROS and tokens[at - 2] == "." else "")
        elif token == ")" and bound:
            bound.pop()
        elif _NAME.fullmatch(token) and tokens[at - 1] != "." and tokens[at + 1] != "(":
            is_type = token in _TYPES and tokens[at + 1] not in (".", "[")
            if token not in _KEYWORDS and token not in bound and not is_type:
                yield [token, *_fields(tokens, at + 1)]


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


def pruned(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    """The parts of a value that the paths lead to, so that a condition on one field copies no other."""
    if not isinstance(value, Mapping) or not all(paths):
        return value
    names = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {name: pruned(value[name], [path[1:] for path in paths if path[0] == name]) for name in names}


def _fields(tokens: list[str], at: int) -> Iterator[str]:
    while True:
        if tokens[at] == "." and _NAME.fullmatch(tokens[at + 1]) and tokens[at + 2] != "(":
            yield tokens[at + 1]
            at += 2
        elif tokens[at] == "[" and _PLAIN_STRING.fullmatch(tokens[at + 1]) and tokens[at + 2] == "]":
            yield tokens[at + 1][1:-1]
            at += 3
        else:
            return
