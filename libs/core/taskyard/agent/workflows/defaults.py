"""Records the defaults that a function makes, such as a new id or the time, in what a workflow is given.

An input or an output is read again for each replay. Unrecorded, `default_factory=uuid4` would give each its own id.
"""

import copy
import dataclasses
import datetime
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import pydantic

from taskyard.agent.workflows import execution, values
from taskyard.contract.errors import ToolError
from taskyard.contract.messages import encode
from taskyard.contract.messages.workflows import DEFAULT, Ask, as_name, branch_of

T = TypeVar("T")
Path = tuple[str | int, ...]

_MAY_BE_A_TIME = (datetime.date, datetime.time, int, float)
"""Two readings of a clock may be the same, and the next differ."""


def settled(first: T, given: Any, read: Callable[[Any], T], *, call: str = "", secret: Collection[str] = ()) -> T:
    """A value as the run first read it. `first` is what `read` has just made of the JSON `given`.

    `call` is the key of the call whose output that is, and is empty for the workflow's input.
    """
    # With a record for each field's name, newer code may add a field.
    by_field: dict[str, dict[Path, Any]] = defaultdict(dict)
    for path, value in _made(first, given, ()):
        by_field[str(path[-1])][path] = value
    if not by_field:
        return first
    running, again, filled = execution.current(), dict(_made(read(given), given, ())), copy.deepcopy(given)
    for field, made in by_field.items():
        key = f"{branch_of(call)}{DEFAULT}[{as_name(f'{call} {field}')}]"
        ask = Ask(key=key, kind="value", name=DEFAULT, digest=values.digest(key))
        if recorded := running.recall(ask):
            ask.value = recorded.output
        elif any(_varies(value, again.get(path)) for path, value in made.items()):
            ask.value = {_place(path): _as_json(path, value, secret) for path, value in made.items()}
            # It is not awaited, or a wait that has its signal could still lose a race.
            running.note(ask)
        for path in made:
            if (place := _place(path)) in (ask.value or ()):
                functools.reduce(operator.getitem, path[:-1], filled)[path[-1]] = copy.deepcopy(ask.value[place])
    return first if filled == given else read(filled)


def _place(path: Path) -> str:
    return encode(path).decode()


def _made(value: Any, given: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each value that a default's function made, with the place where the input leaves it out."""
    if isinstance(given, dict):
        for name, item, has_factory in _fields(value, given):
            if name in given:
                yield from _made(item, given[name], (*path, name))
            elif has_factory and not (isinstance(item, list | dict | set) and not item):
                yield (*path, name), item
    elif isinstance(given, list) and isinstance(value, list | tuple) and len(value) == len(given):
        for index, item in enumerate(value):
            yield from _made(item, given[index], (*path, index))


def _fields(value: Any, given: dict[str, Any]) -> Iterator[tuple[str, Any, bool]]:
    """Each field's name in the input, its value, and whether a function makes its default."""
    if infos := getattr(type(value), "__pydantic_fields__", None):
        for name, info in infos.items():
            alias = info.validation_alias
            choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
            names = [each for each in (*choices, name) if isinstance(each, str)]
            spelt = next((each for each in names if each in given), names[0])
            yield spelt, getattr(value, name, None), info.default_factory is not None
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            has_factory = field.init and field.default_factory is not dataclasses.MISSING
            yield field.name, getattr(value, field.name, None), has_factory
    elif isinstance(value, Mapping) and len(value) == len(given):
        yield from ((name, item, False) for name, item in zip(given, value.values(), strict=True))


def _varies(one: Any, other: Any) -> bool:
    """What is the same each time is left out of the journal, since it may be a key from the environment."""
    if isinstance(one, _MAY_BE_A_TIME):
        return True
    return bool(values.as_json(one, [], strict=False) != values.as_json(other, [], strict=False))


def _as_json(path: Path, value: Any, secret: Collection[str]) -> Any:
    secrets: list[str] = []
    shown = values.as_json(value, secrets)
    if secrets or any(part in secret for part in path):
        place = ".".join(map(str, path))
        message = f"The default of {place} is a secret that differs in each replay. Make it with flow.step."
        raise ToolError("invalid_input", message)
    return shown
