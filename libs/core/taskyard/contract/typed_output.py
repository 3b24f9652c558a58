"""A JSON value as a Python type. Importing it imports pydantic, so the contract does that only when it is needed."""

from typing import Any

import msgspec
import pydantic

from taskyard.contract.errors import TaskyardError

_MOST_PROBLEMS = 5


def as_type(value: Any, kind: Any, what: str) -> Any:
    """`what` names the value for the error, which quotes no part of it."""
    try:
        return _convert(msgspec.json.encode(value), kind)
    except pydantic.ValidationError as error:
        found = error.errors()[:_MOST_PROBLEMS]
        problems = " ".join(f"{'.'.join(map(str, each['loc'])) or 'The value'}: {each['msg']}." for each in found)
    except msgspec.ValidationError as error:
        problems = f"{error}."
    name = kind.__name__ if isinstance(kind, type) else kind
    raise TaskyardError("invalid_input", f"{what} is not a valid {name}. {problems}")


def _convert(encoded: bytes, kind: Any) -> Any:
    try:
        adapter = pydantic.TypeAdapter(kind)
    except pydantic.PydanticUserError:  # It holds a msgspec Struct, or before Python 3.12, a `typing.TypedDict`.
        return msgspec.json.decode(encoded, type=kind, strict=False)
    return adapter.validate_json(encoded)
