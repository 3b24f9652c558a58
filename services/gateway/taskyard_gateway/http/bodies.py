"""Reading a request's body, and writing a response's."""

import codecs
import email.message
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.parsing import task_document

T = TypeVar("T")


async def text_of(request: Request) -> str:
    """In UTF-8, unless its Content-Type or a byte order mark says otherwise."""
    body, declared = await request.body(), email.message.Message()
    declared["Content-Type"] = request.headers.get("content-type", "")
    if declared.get_content_maintype() == "multipart":
        raise TaskyardError("invalid_input", "A form with parts is not read. Send the text or JSON as the whole body.")
    marked = body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    charset = "utf-16" if marked else declared.get_content_charset() or "utf-8"
    try:
        if not codecs.lookup(charset).name.startswith(("utf-8", "utf-16", "iso8859", "cp125", "ascii")):
            raise LookupError
        return body.decode(charset).lstrip("\ufeff").strip()
    except (LookupError, ValueError):
        raise TaskyardError("invalid_input", f"The body cannot be read as {charset[:40]}. Send it as UTF-8.") from None


async def json_of(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await text_of(request) or "{}", type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TaskyardError("invalid_input", f"The body cannot be read: {str(error)[:300]}.") from None


def task_in(prompt: str) -> dict[str, Any]:
    """The task that a prompt stands for. As on NATS, text that starts with `{` is a task in JSON."""
    try:
        return task_document(prompt)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = f"The text starts with '{{', so it was read as a task in JSON, and is not one: {error}."
        raise TaskyardError("invalid_task", cause) from None


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, {"Cache-Control": "no-store", **(headers or {})}, "application/json")
