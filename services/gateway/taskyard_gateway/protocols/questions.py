"""Names a task's questions, and reads a person's text as the value that a question's schema asks for."""

import contextlib
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from taskyard import Event
from taskyard.client.admin import AdminClient
from taskyard.contract.messages import encode
from taskyard.contract.result import Question, Result
from taskyard.contract.steps.timing import rfc3339
from taskyard_gateway.protocols.pauses import may_need_person

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object", type(None): "null"}
_MOST_PARTS = 100
"""How many of a schema's parts are looked at, since its references may form a cycle."""


class Asked(NamedTuple):
    task_id: str
    step: str


async def asked_in(task_id: str, events: Iterable[Event], client: AdminClient | None) -> list[Asked]:
    """Every question that a task or its sub-tasks have asked, oldest first. `client` reads a list that is long."""
    asked: list[Asked] = []
    for event in filter(may_need_person, events):
        if event["type"] == "taskyard.wait":
            asked.append(Asked(task_id, event["data"]["step"]))
        elif event["type"] == "taskyard.subtask_paused":
            pauses = event["data"]["pauses"]
            if pauses is None and client:
                pauses = msgspec.json.decode(await client.read(event["data"]["refs"]["pauses"]))
            asked += [Asked(each["task_id"], each["step"]) for each in pauses or () if "question" in each]
    return list(dict.fromkeys(asked))


def question_name(root_id: str, task_id: str, step: str) -> str:
    """A name that no other question under the task `root_id` ever has. A sub-task's step ids may be its parent's."""
    return step if task_id == root_id else f"{step}.{hashlib.sha256(task_id.encode()).hexdigest()[:8]}"


def open_questions(result: Result, root_id: str | None = None) -> dict[str, Question]:
    return {question_name(root_id or result.task_id, each.task_id, each.step): each for each in result.questions}


def describe_question(question: Question) -> str:
    shape = f" It must fit the JSON Schema {encode(question.schema).decode()}." if question.schema else ""
    return f"{question.question}\n\nThe answer is due by {rfc3339(question.expires_at)}.{shape}"


async def send_answer(client: AdminClient, question: Question, answer: Any, signal_id: str | None = None) -> None:
    await client.signal(question.task_id, question.signal, answer, signal_id=signal_id, step=question.step)


def answer_in(text: str, schema: Any, root: dict[str, Any] | None = None) -> Any:
    """The value that the text stands for. In any doubt it stays text, which the planner then holds to the schema.

    `root` is the schema that references are relative to, if `schema` is only a part of it.

    A boolean is yes, y, true, no, n or false, and a choice is its value, in any case. A number, a list or an object
    is JSON, so "1,000" is no number. An object of one field may also be given as that field alone.
    """
    root = schema if root is None else root
    choices = alternatives(schema, root)
    value = _converted(text, choices)
    if isinstance(value, str) and len(choices) == 1 and choices[0].get("type") == "object":
        fields = choices[0].get("properties", {})
        # JSON that is broken was meant as the whole object, and not as its one field.
        if len(fields) == 1 and not text.lstrip().startswith("{"):
            return {name: _converted(text, alternatives(field, root)) for name, field in fields.items()}
    return value


def alternatives(schema: Any, root: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The schemas, past `$ref`, `anyOf` and `oneOf`, of which a value must fit one. One in doubt is `{}`."""
    found: list[dict[str, Any]] = []
    pending = [schema]
    for _ in range(_MOST_PARTS):
        if not pending:
            return found
        part = pending.pop(0)
        if not isinstance(part, dict):
            found += [] if part is False else [{}]
        elif "$ref" in part:
            target = _referred(part["$ref"], root)
            pending.append(target | {name: value for name, value in part.items() if name != "$ref"})
        elif "type" not in part and (options := part.get("anyOf") or part.get("oneOf")):
            pending += options
        else:
            found.append(part)
    return [{}]


def allowed_values(schema: dict[str, Any]) -> list[Any] | None:
    """The values that a schema lists, if it takes no others."""
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _converted(text: str, choices: list[dict[str, Any]]) -> Any:
    types: set[str] = set()
    words: set[str] = set()
    for choice in choices:
        if (values := allowed_values(choice)) is not None:
            words |= {value for value in values if isinstance(value, str)}
            types |= {_TYPES[type(value)] for value in values if not isinstance(value, str)}
        else:
            named = choice.get("type", "string")
            types |= {
                "number" if name == "integer" else name for name in ([named] if isinstance(named, str) else named)
            }
    if "string" in types or text in words:
        return text
    said = text.strip().casefold()
    if alike := [word for word in words if word.casefold() == said]:
        return alike[0] if len(alike) == 1 else text
    if "boolean" in types and said.rstrip(".!") in _BOOLEANS:
        return _BOOLEANS[said.rstrip(".!")]
    with contextlib.suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        value = msgspec.json.decode(text)
        if _TYPES.get(type(value)) in types:
            return value
    return text


def _referred(reference: str, root: dict[str, Any] | None) -> dict[str, Any]:
    """What a plain reference such as `#/$defs/Size` leads to."""
    start, *names = reference.split("/")
    target: Any = root if start == "#" else None
    for name in names:
        target = target.get(name) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}
