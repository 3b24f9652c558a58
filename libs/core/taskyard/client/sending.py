"""The body and the headers with which the Client sends a task."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from taskyard.bus.connection import Headers
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.parsing import named_id, task_document
from taskyard.contract.spelling import normalize_name
from taskyard.telemetry import propagation
from taskyard.telemetry.tracing import parse_trace


def identified(task: str | Mapping[str, Any], task_id: str | None) -> tuple[str, bytes]:
    """The task's id, and a body that carries it."""
    document: Any = task
    if isinstance(task, str):
        try:
            document = task_document(task)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return task_id or uuid.uuid4().hex, task.encode(errors="replace")  # The planner says what is wrong.
    document = dict(document)
    given = [key for key, value in document.items() if normalize_name(str(key)) == "taskid" and value is not None]
    try:
        if given and task_id is None:
            return named_id(encode({"task_id": document[given[0]]})) or "", encode_exactly(document)
        task_id = uuid.uuid4().hex if task_id is None else task_id
        return task_id, encode_exactly(
            {key: document[key] for key in document if key not in given} | {"task_id": task_id}
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskyardError("invalid_task", f"The task cannot be written as JSON: {error}.") from None


def encode_exactly(document: Mapping[str, Any]) -> bytes:
    """Encode as JSON. NaN and infinity raise ValueError, since msgspec's null for them would mean a default."""
    if b"null" in (body := encode(document)):
        try:
            # The hook gets only the parts that are JSON already, which cannot hold such a number.
            json.dumps(msgspec.to_builtins(document, str_keys=True, enc_hook=lambda _: None), allow_nan=False)
        except ValueError:
            raise ValueError("it holds NaN or infinity, which is not a finite number") from None
    return body


def headers_of(correlation_id: str | None, traceparent: str | None) -> Headers:
    trace, baggage = propagation.current()
    if traceparent and not (trace and trace.header == traceparent):
        trace = parse_trace(traceparent)
    headers: Headers = propagation.message_headers(propagation.Incoming(trace, baggage))
    if correlation_id:
        headers[subjects.CORRELATION_ID] = correlation_id
    return headers
