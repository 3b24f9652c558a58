"""Reads a task as a person types or pastes it. The command and the console both read with this."""

import re
import unicodedata
from typing import Any

import msgspec

from taskyard.config.files import parse_document
from taskyard.config.numerals import Numeral
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import is_json
from taskyard.contract.spelling import normalize_name

# With no suffix to go by, YAML is told from prose by its first line and by one of a task's keys.
_YAML_TASK = re.compile(r"\A(?:[ \t]*(?:#.*|---)?\n)*(?=\w+:)(?:.*\n)*?(?:steps|text):\s", re.IGNORECASE)
_YAML_STEPS = re.compile(r"(?>(?:[ \t]*(?:#.*|---)?\n)*)- +\{?(?:id|capability|task|sleep|wait|for_each|if): ")
_COMMENTED_JSON = re.compile(r'(?>(?:\s*(?://.*|/\*(?s:.*?)\*/))+)\s*\[?\s*\{\s*"')
_LIST_OF_STEPS = re.compile(r'\s*\[\s*\{\s*"')

RawTask = str | dict[str, Any]
"""A task before it is checked: a JSON object, plain words, or broken JSON whose error the planner will give.

One that was just read may hold a `Numeral`, so it goes through `settled` before it is sent.
"""


def task_in_text(text: str, name: str, *, maybe_yaml: bool = True) -> RawTask:
    """The task in plain words, JSON or YAML. `name` is what an error calls the text."""
    if is_json(text) or _LIST_OF_STEPS.match(text):
        try:
            msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            if _LIST_OF_STEPS.match(text):
                raise TaskyardError("invalid_task", f"{name} was read as a list of steps. {error}.") from None
            return text
    elif maybe_yaml and _COMMENTED_JSON.match(text[:4096]):
        name += " as .json"
    elif not (maybe_yaml and (_YAML_TASK.match(text[:4096]) or _YAML_STEPS.match(text[:4096]))):
        return unicodedata.normalize("NFC", text)  # Text from macOS may have its accents as separate characters.
    return task_in_document(parse_document(text, name, respelled=Numeral), name)


def task_in_document(document: Any, name: str) -> RawTask:
    if isinstance(document, list):
        return {"steps": document}
    if isinstance(document, dict | str):
        return document
    found = "is empty" if document is None else "holds a single value"
    raise TaskyardError("invalid_task", f"{name} {found}. A task has `text` or `steps`.")


def with_fields(task: RawTask, fields: dict[str, Any]) -> RawTask:
    """The task with these fields in place of its own, however those are spelt."""
    if isinstance(task, str):
        return task if is_json(task) else {"text": task, **fields}
    replaced = set(map(normalize_name, fields))
    return {key: value for key, value in task.items() if normalize_name(key) not in replaced} | fields


def has_id(task: RawTask) -> bool:
    """Whether it gives a `task_id`, valid or not."""
    return isinstance(task, dict) and any(normalize_name(key) == "taskid" and task[key] is not None for key in task)


def body_of(task: RawTask, *, sort_keys: bool = False) -> bytes:
    try:
        if isinstance(task, str):
            return task.encode()
        return msgspec.json.encode(task, enc_hook=float, order="sorted" if sort_keys else None)
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskyardError("invalid_task", f"The task cannot be written as JSON: {error}.") from None
