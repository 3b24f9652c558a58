"""What writing a tool's output as JSON would lose in silence: secret values, and numbers that are not finite."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pydantic
import pydantic_core

Path = list[str | int]

_STARS = "**********"
"""What pydantic writes in place of a secret."""
_MOST_PATHS = 1000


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
