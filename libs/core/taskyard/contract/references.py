"""`${step.field}`: finding references in an input, and filling them in."""

import functools
import itertools
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from taskyard.contract.errors import TaskyardError, did_you_mean

_DOLLAR = "${$}"
"""How to write a literal `$` just before a reference, where a bare one would escape it."""
_LITERALS = {"$${": "${", _DOLLAR: "$"}
_TOKEN = re.compile(r"\$\$\{|\$\{\$\}|\$\{([^{}]*)(\})?")
_INDEX = re.compile(r"\[(-?[0-9]+)\]")
_LITERAL_HINT = "Write $${ for a literal ${."
_NAME_CHARS = 128
_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")
_JOINS_A_NUMBER = re.compile(r"[\w.$}]")
"""Beside a reference, such a character would run into its digits. `}` and `$` are the ends of another reference."""
_POWER = re.compile(r"\s*(?:\*\*|\^)\s*[-+($0-9]")


def escape(value: Any) -> Any:
    """The value with each `${` escaped, so that nothing in it is read as a reference."""
    return map_strings(value, lambda text: text.replace("${", "$${"))


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def nested_deeper(value: Any, limit: int) -> bool:
    """Whether lists and objects are nested more than `limit` deep."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [item for found in containers for item in (found.values() if isinstance(found, dict) else found)]
    return True


def referred_paths(unfilled: Any, place: str) -> Iterator[tuple[list[str], str]]:
    """The path of each reference, and the place where it stands. It raises for one that is malformed."""
    if isinstance(unfilled, str):
        for match in _TOKEN.finditer(unfilled) if "${" in unfilled else ():
            if match[1] is not None:
                if not match[2] or not all(path := _path(match[1])):
                    message = f"{place}: {match[0][:60]!r} is not of the form ${{step.field}}. {_LITERAL_HINT}"
                    raise TaskyardError("invalid_task", message)
                yield path, place
    elif isinstance(unfilled, dict):
        for key, item in unfilled.items():
            yield from referred_paths(item, f"{place}.{key[:_NAME_CHARS]}")
    elif isinstance(unfilled, list):
        for index, item in enumerate(unfilled):
            yield from referred_paths(item, f"{place}[{index}]")


def whole_reference(text: str) -> list[str] | None:
    """The path of a text that is one reference and nothing else."""
    match = _TOKEN.fullmatch(text)
    return _path(match[1]) if match and match[2] else None


def follow(value: Any, path: Sequence[str]) -> Any:
    """What a reference's path leads to, with no copy. It raises `invalid_input` if there is nothing."""
    for field in path:
        value = _field(value, field, ".".join(path))
    return value


def paths_in(unfilled: Any) -> Iterator[list[str]]:
    """The path of each reference: the step that it names, and then the fields."""
    if isinstance(unfilled, str):
        for match in _TOKEN.finditer(unfilled) if "${" in unfilled else ():
            if match[1] is not None:
                yield _path(match[1])
    elif isinstance(unfilled, dict | list):
        for item in unfilled.values() if isinstance(unfilled, dict) else unfilled:
            yield from paths_in(item)


def _escape_before_reference(text: str) -> str:
    head = text.rstrip("$")
    return head.replace("${", "$${") + _DOLLAR * (len(text) - len(head))


def _path(reference: str) -> list[str]:
    dotted = _INDEX.sub(r".\1", reference) if "[" in reference else reference
    return list(map(str.strip, dotted.split(".")))


def lookup(value: Any, path: str) -> Any:
    """What a path such as `items.0.url` leads to, or None."""
    try:
        for field in _path(path):
            value = _field(value, field, path)
    except TaskyardError:
        return None
    return value


class Filler:
    """Fills references from outputs, and stops once they add up to more than `limit` bytes.

    Give `mask` for outputs whose secrets are masked. A path that leads into a masked value then gives the mask.
    """

    def __init__(self, outputs: Mapping[str, Any], limit: int, mask: str | None = None) -> None:
        self._outputs = outputs
        self._limit = limit
        self._mask = mask
        self._size = 0

    def fill(self, unfilled: Any, inner: Container[str] | None = None) -> Any:
        """Fill any value. References to the names in `inner` are left, for a sub-task to fill."""
        return map_strings(unfilled, lambda text: self._fill(text, inner))

    def fill_words(self, text: str, inner: Container[str] | None = None) -> Any:
        """Fill a sub-task's text. References to the steps in `inner` are left for the sub-task to fill.

        No tool is known yet to say what is an expression, so only a negative number before a power is bracketed.
        """
        return self._fill(text, inner, is_words=True)

    def fill_input(
        self, unfilled: Mapping[str, Any], expressions: Container[str], inner: Container[str] | None = None
    ) -> dict[str, Any]:
        """Fill a tool's input. In the fields named by `expressions`, each reference is pasted as one number.

        References to the steps in `inner` are left, as in `fill_words`.
        """
        return {
            name: self._fill(value, inner, name in expressions)
            if isinstance(value, str)
            else map_strings(value, functools.partial(self._fill, inner=inner, is_expression=name in expressions))
            for name, value in unfilled.items()
        }

    def _fill(
        self, text: str, inner: Container[str] | None, is_expression: bool = False, is_words: bool = False
    ) -> Any:
        if "${" not in text:
            return text
        # Literal text is gathered before it is escaped: a `$` and a `{` from two sources must not become a reference.
        done: list[str] = []
        literal: list[str] = []
        end = 0
        for match in _TOKEN.finditer(text):
            literal.append(text[end : match.start()])
            end = match.end()
            if match[1] is None:
                literal.append(_LITERALS[match[0]])
            elif inner is not None and _path(match[1])[0] in inner:
                done += [_escape_before_reference("".join(literal)), match[0]]
                literal = []
            else:
                value, encoded = self._read(match[1])
                pasted = value if isinstance(value, str) else encoded.decode()
                if match[0] == text:
                    value = pasted if is_expression and type(value) in (int, float) else value
                    return value if inner is None else escape(value)
                if is_words and pasted.startswith("-") and _NUMBER.fullmatch(pasted) and _POWER.match(text, end):
                    pasted = f"({pasted})"
                literal.append(self._operand(pasted, match) if is_expression else pasted)
        rest = "".join([*literal, text[end:]])
        return rest if inner is None else "".join([*done, escape(rest)])

    def _operand(self, pasted: str, match: re.Match[str]) -> str:
        """The value as one number, in brackets where it could be read as anything else: -3 ** 2 is not (-3) ** 2."""
        if not _NUMBER.fullmatch(pasted):
            if self._mask is not None:
                return pasted
            # The value may be a secret, so the message leaves it out.
            cause = "in an expression it must be one number, such as -1234.5, and its value is no number."
            raise TaskyardError("invalid_input", f"Cannot fill in ${{{match[1][: 4 * _NAME_CHARS]}}}: {cause}")
        start, end = match.span()
        beside = match.string[max(start - 1, 0) : start] + match.string[end : end + 1]
        is_plain = pasted.strip()[0] not in "+-" and not _JOINS_A_NUMBER.search(beside)
        return pasted if is_plain or beside == "()" else f"({pasted})"

    def _read(self, reference: str) -> tuple[Any, bytes]:
        step, *fields = _path(reference)
        value = self._outputs[step]
        try:
            for field in fields:
                value = _field(value, field, reference)
        except TaskyardError:
            if self._mask is None:
                raise
            value = self._mask
        encoded = msgspec.json.encode(value)
        self._size += len(encoded)
        if self._size > self._limit:
            message = f"With its references filled in, the input is over {self._limit:,} bytes"
            raise TaskyardError("too_large", f"{message} (TASKYARD_MAX_VALUE_BYTES).")
        return value, encoded


def _field(value: Any, field: str, reference: str) -> Any:
    name = field[:_NAME_CHARS]
    if isinstance(value, Mapping):
        if field in value:
            return value[field]
        # A long name is left out and not cut, since half a secret could no longer be masked.
        known = [key for key in itertools.islice(value, 20) if len(key) <= _NAME_CHARS]
        cause = f"there is no field {name!r}, only: {', '.join(known) or 'none'}.{did_you_mean(field, known)}"
    elif isinstance(value, list):
        if re.fullmatch(r"-?[0-9]{1,9}", field) and -len(value) <= int(field) < len(value):
            return value[int(field)]
        cause = f"there is no item {name!r} in a list of {len(value)}."
    else:
        cause = f"{name!r} is looked up in a value that is neither an object nor a list."
    raise TaskyardError("invalid_input", f"Cannot fill in ${{{reference[: 4 * _NAME_CHARS]}}}: {cause}")
