"""Reads a responder's reply, as an output or as an error.

A JSON object is the output. A list becomes `items`, a string or other text `text`, another JSON value `result`, and
bytes `attachments`. An empty reply or null is `{}`. `_STATUSES` has the code for each error status, and any other is
`tool_failed`, as is an object that holds an error and no data.
"""

import base64
import re
from typing import Any

import msgspec

from taskyard import ErrorCode, ToolError
from taskyard_bridge.outputs import as_output, attachment
from taskyard_bridge.remote import UnreadableError
from taskyard_bridge.wire import whole_characters

_STATUSES: dict[ErrorCode, tuple[str, ...]] = {
    "invalid_input": ("400", "422"),
    "denied": ("401", "403"),
    "no_data": ("404", "410"),
    "timeout": ("408", "504"),
    "conflict": ("409",),
    "too_large": ("413",),
    "rate_limited": ("429",),
    "unavailable": ("502", "503"),
    "not_found": (),
    "outcome_unknown": (),
}
_CODES = {said: code for code, statuses in _STATUSES.items() for said in (code, *statuses)}
_ERROR, _ERROR_CODE = "nats-service-error", "nats-service-error-code"
_ERROR_FIELDS = ("error", "errors", "err", "errormessage", "exception")
_ABOUT_A_REPLY = re.compile(
    r"(error|status)?(code|type|message|details?|description)|status|msg|reason|title|ok|success|retryable"
    r"|stack(trace)?|traceback|timestamp|(request|trace|correlation)id"
)
"""The names of fields that are no data, in lower case and with no separators."""
_PROTOCOL_MARKS = {"jsonrpc", "isdisposed"}
"""Those of JSON-RPC and NestJS, where an error is always the call's."""
_IN_AN_ACK = {"stream", "seq", "domain", "duplicate", "error"}
_SHOWN_BYTES = 1000


def read_reply(name: str, body: bytes, headers: dict[str, str], *, allow_empty: bool = False) -> dict[str, Any]:
    """The step's output. Raises ToolError for a failure, and UnreadableError if it may be one."""
    headers = {key.lower(): value for key, value in headers.items()}
    if re.fullmatch(r"[45][0-9][0-9]", headers.get("status", "").strip()):
        headers.setdefault(_ERROR_CODE, headers["status"])
    if _ERROR in headers or _ERROR_CODE in headers:
        raise _service_error(name, body, headers)
    if not body.strip():
        # FastStream marks each reply so. Its handler's None, and an exception handler's, are the same bytes.
        if "correlation_id" in headers and not allow_empty:
            raise UnreadableError(
                "it is empty, which FastStream sends for None, also when an exception handler gives that. "
                'Return a value, or set "allowEmpty": true'
            )
        return {}
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    is_json = media_type.endswith("json")
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        if not is_json and not body.lstrip().startswith(b'{"'):
            return {"attachments": [attachment(media_type=media_type, base64=base64.b64encode(body).decode())]}
        text = body.decode("utf-8-sig", errors="replace")
    if media_type.startswith("text/") and not is_json and not text.lstrip().startswith(("{", "[")):
        return {"text": text}
    try:
        data = msgspec.json.decode(whole_characters(text))
    except (msgspec.DecodeError, RecursionError) as error:
        if is_json or (not media_type and re.match(r'\s*(\[\s*)?\{\s*"', text)):
            raise UnreadableError(f"it is not valid JSON ({error})") from None
        return {"text": text}
    if isinstance(data, dict):
        _check_object(name, data, text, headers)
        return data
    return {"text": data} if isinstance(data, str) else {} if data is None else as_output(data, [], [])


def _check_object(name: str, data: dict[str, Any], text: str, headers: dict[str, str]) -> None:
    if not headers and {"stream", "seq"} <= data.keys() <= _IN_AN_ACK:
        raise ToolError(
            "outcome_unknown",
            f"The subject of {name} belongs to the JetStream stream {data['stream']}, which answered in place of a "
            "service. A consumer may still act on the request. Use a subject that no stream holds.",
        )
    if _is_a_failure(data):
        raise ToolError("tool_failed", f"{name} failed: {text[:_SHOWN_BYTES]}")


def _is_a_failure(reply: dict[str, Any]) -> bool:
    """Whether an object reports that the call failed. A record that has an error among its data does not."""
    fields = {re.sub("[_-]", "", key.lower()): value for key, value in reply.items() if value not in (None, "", [], {})}
    errors = [fields.pop(key) for key in _ERROR_FIELDS if key in fields]
    has_error = any(error is True or isinstance(error, str | dict | list) for error in errors)
    if has_error and (fields.keys() & _PROTOCOL_MARKS or any(fields.get(key) is False for key in ("ok", "success"))):
        return True
    is_said = has_error or fields.get("success") is False or fields.get("status") in ("error", "Error", "ERROR")
    return is_said and all(map(_ABOUT_A_REPLY.fullmatch, fields))


def _service_error(name: str, body: bytes, headers: dict[str, str]) -> ToolError:
    code = headers.get(_ERROR_CODE, "").strip()
    said = " ".join(filter(None, (headers.get(_ERROR), body[:_SHOWN_BYTES].decode(errors="replace"))))
    wait = re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", headers.get("retry-after", ""))
    return ToolError(
        _CODES.get(code.lower(), "tool_failed"),
        f"{name} failed{f' with {code[:40]}' if code else ''}: {said or 'it gave no reason.'}",
        retry_after=float(wait[0]) if wait else None,
    )
