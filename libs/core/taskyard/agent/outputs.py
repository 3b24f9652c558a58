"""Writes a function's output as JSON, and notes what that would hide: secrets, and numbers that are not finite."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import pydantic
import pydantic_core

from taskyard.contract.errors import ToolError

Path = list[str | int]

_STARS = "**********"
"""What pydantic writes in place of a secret."""
_MOST_PATHS = 1000


class Output(NamedTuple):
    """What a tool's function returned."""

    json: bytes
    secret_paths: list[Path]
    warnings: list[str]


def encode_output(output: Any, name: str) -> Output:
    """What a function returned, as JSON."""
    try:
        encoded = pydantic_core.to_json(output, inf_nan_mode="null", fallback=msgspec.to_builtins)
    except (pydantic_core.PydanticSerializationError, ValueError, TypeError) as error:
        raise ToolError("tool_failed", f"{name} returned something that is not JSON: {error}") from None
    encoded, secret_paths = with_secrets(output, encoded)
    where = ", ".join(place[:100] for place in itertools.islice(not_finite(output, encoded), 5))
    warnings = [f"{name} returned NaN or infinity, which reads as null, at: {where}."] if where else []
    return Output(encoded, secret_paths, warnings)


def not_finite(output: Any, encoded: bytes) -> Iterator[str]:
    """The places where the output holds NaN or infinity, which its JSON has as null."""
    for path, value in _leaves(output, []) if b"null" in encoded else ():
        if isinstance(value, float) and not math.isfinite(value):
            yield ".".join(map(str, ["output", *path]))


def with_secrets(output: Any, encoded: bytes) -> tuple[bytes, list[Path]]:
    """The output's JSON with each `SecretStr` or the like given its value, and the paths to those."""
    if _STARS.encode() not in encoded:
        return encoded, []
    root, paths = [msgspec.json.decode(encoded)], []
    for path, value in _leaves(output, [0]):
        if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
            with contextlib.suppress(LookupError, TypeError):  # A serializer of the tool's own has moved it.
                holder: Any = root
                for key in path[:-1]:
                    holder = holder[key]
                if holder[path[-1]] == _STARS:
                    holder[path[-1]] = pydantic_core.to_jsonable_python(value.get_secret_value())
                    paths.append(path[1:])
    # With too many to list, the whole output counts as secret.
    return msgspec.json.encode(root[0]), paths if len(paths) <= _MOST_PATHS else [[]]


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each value that is no container, text, whole number or None, and its path in the JSON."""
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(by_alias=True, warnings=False)
    elif isinstance(value, msgspec.Struct):
        value = {field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, [*path, str(key)])
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            yield from _leaves(item, [*path, index])
    elif value is not None and not isinstance(value, str | int):
        yield path, value
