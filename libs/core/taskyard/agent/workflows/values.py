"""What a workflow gives, as JSON in a form that does not vary, and what it gets, as the type that it asks for."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import pydantic
import pydantic_core

from taskyard.contract.errors import ToolError
from taskyard.contract.messages import encode

_DIGEST_CHARS = 24


def as_json(value: Any, secrets: list[str], *, strict: bool = True) -> Any:
    """A value as JSON, with sets in order. The text of each `SecretStr` or the like in it is added to `secrets`.

    What JSON cannot hold raises a ValueError, or without `strict`, stands as the name of its type.
    """
    convert = functools.partial(as_json, secrets=secrets, strict=strict)
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        if strict:
            raise ValueError(f"JSON has no {value}")
        return str(value)
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
        secrets.append(str(revealed := convert(value.get_secret_value())))
        return revealed
    if isinstance(value, pydantic.BaseModel):
        return convert(value.model_dump(by_alias=True, warnings=False))
    if isinstance(value, msgspec.Struct):
        return {each.encode_name: convert(getattr(value, each.name)) for each in msgspec.structs.fields(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: convert(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_as_key(convert(key)): convert(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):  # Their order differs from one process to the next.
        return sorted(map(convert, value), key=encode)
    if isinstance(value, list | tuple):
        return list(map(convert, value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes | bytearray) and not strict:
        return hashlib.sha256(value).hexdigest()
    if strict or not hasattr(value, "__next__"):  # Reading a file or a generator would use it up.
        with contextlib.suppress(pydantic_core.PydanticSerializationError, UnicodeError):
            return pydantic_core.to_jsonable_python(value)
    if strict:
        raise ValueError(f"JSON has no {type(value).__name__}")
    return f"<{type(value).__name__}>"


def digest(*parts: Any) -> str:
    """A hash of JSON values. The order of an object's fields does not count, and 10.0 is 10."""
    return hashlib.sha256(msgspec.json.encode(_with_one_kind_of_number(parts), order="sorted")).hexdigest()[
        :_DIGEST_CHARS
    ]


def as_type(value: Any, kind: Any, what: str) -> Any:
    """A JSON value as a type, or as it is with None. `what` names it for the error."""
    if kind is None:
        return value
    try:
        return adapter(kind).validate_json(encode(value))
    except pydantic.ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'])) or 'The value'}: {each['msg']}." for each in error.errors()[:5])
        name = getattr(kind, "__name__", kind)
        raise ToolError("tool_failed", f"{what} is not a valid {name}. {' '.join(problems)}") from None


def adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return _adapter(kind)
    except TypeError:  # Its annotations cannot be hashed.
        return pydantic.TypeAdapter(kind)


def return_type(function: Callable[..., Any]) -> Any:
    """What a function says that it returns, if a value can be made into that."""
    while isinstance(function, functools.partial):
        function = function.func
    with contextlib.suppress(NameError, TypeError, AttributeError, pydantic.PydanticUserError):
        kind = typing.get_type_hints(function, include_extras=True).get("return")
        if kind is not None and kind is not type(None):
            adapter(kind)
            return kind
    return None


@functools.lru_cache(maxsize=512)
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def _as_key(key: Any) -> str:
    return key if isinstance(key, str) else encode(key).decode()


def _with_one_kind_of_number(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_one_kind_of_number(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_one_kind_of_number(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
