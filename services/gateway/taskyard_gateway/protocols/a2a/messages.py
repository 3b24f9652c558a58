"""What a client's message says: a task, an answer to a question, or a decision on an approval.

A decision may be the data part `{"approved": true, "step": NAME, "reason": TEXT}`, with `owner` for another caller's
task. A bare "approve" counts only if the task has asked for one approval, and "yes" only if it has also asked no
question.
"""

import contextlib
import re
from typing import Any

import msgspec
from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import Message
from a2a.utils.errors import ContentTypeNotSupportedError

from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import is_json
from taskyard.contract.spelling import normalize_name
from taskyard_gateway.http.bodies import task_in

_ONE_DATA_PART = "A message may have one data part, which holds an object."
_DECISION = re.compile(r"(?P<word>approve|approved|yes|deny|denied|reject|no)(?:\s+(?P<name>.+)|[.!])?", re.IGNORECASE)


class ApprovalDecision(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    approved: bool
    step: str | None = None
    """An approval's `name`."""
    reason: str | None = None
    owner: str | None = None


def task_of(message: Message) -> dict[str, Any]:
    """Text parts are the task's text, and a data part gives its other fields. Steps need no text."""
    text, fields = _read(message)
    names = {normalize_name(name) for name in fields}
    if taken := names & {"taskid", "threadid"}:
        instead = "messageId names the task" if "taskid" in taken else "contextId names the thread"
        raise TaskyardError("invalid_input", f"A data part takes no task_id or thread_id: the message's {instead}.")
    if text and "text" in names:
        raise TaskyardError("invalid_input", "The message has text in a text part and in a data part. Give it once.")
    return fields if not text or names & {"steps", "retryof"} else fields | {"text": text}


def contents_of(message: Message) -> tuple[str, list[Any]]:
    """A message's text, and the value of its data part if it has one."""
    if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
        raise ContentTypeNotSupportedError("Files are not read. Send text, or a task as a data part.")
    if len(data := get_data_parts(message.parts)) > 1:
        raise TaskyardError("invalid_input", _ONE_DATA_PART)
    return "\n".join(get_text_parts(message.parts)).lstrip("\ufeff").strip(), _whole_numbers(data)


def owner_in(message: Message) -> str | None:
    """The caller whose task an operator's decision is for. What is no decision may yet answer a question."""
    with contextlib.suppress(TaskyardError):
        if decision := decision_in_data(message):
            return decision.owner
    return None


def decision_in_data(message: Message) -> ApprovalDecision | None:
    text, fields = _read(message)
    if "approved" not in fields:
        return None
    try:
        decision = msgspec.convert(fields, ApprovalDecision)
    except msgspec.ValidationError as error:
        raise TaskyardError(
            "invalid_input", f"The decision cannot be read, and nothing was decided: {error}."
        ) from None
    if text and not ((said := decision_in_words(text)) and said.approved == decision.approved and said.step is None):
        raise TaskyardError(
            "invalid_input", "The text may disagree with the decision, so nothing was decided. Put it in `reason`."
        )
    return decision


def decision_in_text(message: Message, *, yes_counts: bool) -> ApprovalDecision | None:
    """The decision in a message's text. Only a whole message counts, so "yes, but only half" decides nothing."""
    text, fields = _read(message)
    return None if fields or (not yes_counts and text.lower().startswith(("yes", "no"))) else decision_in_words(text)


def decision_in_words(text: str) -> ApprovalDecision | None:
    if not (found := _DECISION.fullmatch(text)):
        return None
    return ApprovalDecision(approved=found["word"].lower() in ("approve", "approved", "yes"), step=found["name"])


def _read(message: Message) -> tuple[str, dict[str, Any]]:
    text, data = contents_of(message)
    if data and not isinstance(data[0], dict):
        raise TaskyardError("invalid_input", _ONE_DATA_PART)
    if is_json(text) and not data:
        # JSON in a text part is also the way to send a whole number that a data part would round.
        return "", task_in(text)
    return text, data[0] if data else {}


def _whole_numbers(value: Any) -> Any:
    """Turn whole floats back into integers, since Protobuf makes every number a float. Refuse any it may round."""
    match value:
        case dict():
            return {key: _whole_numbers(value[key]) for key in sorted(value)}
        case list():
            return list(map(_whole_numbers, value))
        case float() if 2**53 <= abs(value) < 1e21:
            raise TaskyardError(
                "invalid_input", f"A data part may have rounded {value:.0f}. Send it as JSON in a text part."
            )
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
    return value
