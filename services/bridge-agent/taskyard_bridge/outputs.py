"""What a tool or an agent gave, as an object that `${step.field}` can read."""

import contextlib
from typing import Any

import msgspec


def as_output(data: Any, texts: list[str], attachments: list[dict[str, Any]]) -> dict[str, Any]:
    """Data if there is any, which may have come as JSON text, and else `text`."""
    if data is None and texts and all(text.lstrip().startswith(("{", "[")) for text in texts):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            parsed = [msgspec.json.decode(text) for text in texts]
            data = parsed[0] if len(parsed) == 1 else parsed
    if data is None:
        output = {"text": "\n".join(texts)} if texts or not attachments else {}
    else:
        output = data if isinstance(data, dict) else {"items" if isinstance(data, list) else "result": data}
    return ({"attachments": attachments} | output) if attachments else output


def attachment(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
