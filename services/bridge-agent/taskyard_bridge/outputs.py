"""What a tool or an agent gave, as an object that `${step.field}` can read."""

import contextlib
import itertools
from typing import Any

import msgspec

from taskyard_bridge.wire import whole_characters

ADDED_FIELDS = {"text": {"type": "string"}, "attachments": {"type": "array"}}
"""The schemas of the fields that an output may have beside a tool's own."""


def as_output(
    data: Any, texts: list[str], attachments: list[dict[str, Any]], *, keep_text: bool = False
) -> dict[str, Any]:
    """The data, which may have come as JSON text, with the rest of the text as `text`.

    `keep_text` keeps even a text that only repeats the data.
    """
    words = texts
    if data in (None, {}) and texts and all(text.lstrip().startswith(("{", "[")) for text in texts):
        parsed = [_parsed(text) for text in texts]
        if ... not in parsed:
            data, words = parsed[0] if len(parsed) == 1 else parsed, []
    elif data is not None:
        words = [] if _repeat(texts, data) else [text for text in texts if text and not _repeat([text], data)]
    if data is None:
        output = {} if texts or attachments else {"text": ""}
    else:
        output = data if isinstance(data, dict) else {"items" if isinstance(data, list) else "result": data}
    if said := texts if keep_text else words:
        output = _with("text", "\n".join(said), output)
    return _with("attachments", attachments, output) if attachments else output


def attachment(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _with(name: str, value: Any, output: dict[str, Any]) -> dict[str, Any]:
    """The output with one more field. If the data has that name for something else, it is `text_2`, and so on."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return {next(each for each in names if output.get(each, value) == value): value} | output


def _repeat(texts: list[str], data: Any) -> bool:
    """Whether texts only repeat the data, as MCP asks them to. SDKs put a lone value or a list in one field."""
    forms = [data, *(data.values() if isinstance(data, dict) and len(data) == 1 else ())]
    lists = [[form] for form in forms] + [form for form in forms if isinstance(form, list)]
    return any(
        len(values) == len(texts)
        and all(value in (text, _parsed(text)) for text, value in zip(texts, values, strict=True))
        for values in lists
    )


def _parsed(text: str) -> Any:
    """The value of a JSON text, or else `...`."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(whole_characters(text))
    return ...
