"""Reads a task from an argument, a file or standard input."""

import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import IO, Any

import msgspec

from taskyard.config.files import decode_text, parse_document, read_text, unfenced
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import Limits, is_json, parse_task
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Task
from taskyard_cli.client.numerals import Numeral, as_numbers, has_numerals, settled

DOCUMENTS = (".json", ".jsonc", ".yaml", ".yml")
_MOST_BYTES = 64 * 1024 * 1024
"""As much as any NATS message can hold. It keeps an endless file from being read for ever."""
# With no suffix to go by, YAML is told from prose by its first line and by one of a task's keys.
_YAML_TASK = re.compile(r"\A(?:[ \t]*(?:#.*|---)?\n)*(?=\w+:)(?:.*\n)*?(?:steps|text):\s", re.IGNORECASE)
_YAML_STEPS = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*+- +\{?(?:id|capability|task|sleep|wait|for_each|if): ")
_COMMENTED_JSON = re.compile(r'(?:\s*(?://.*|/\*(?s:.*?)\*/))++\s*\[?\s*\{\s*"')
_LIST_OF_STEPS = re.compile(r'\s*\[\s*\{\s*"')

RawTask = str | dict[str, Any]
"""A task before it is checked: a JSON object, plain words, or broken JSON whose error the planner will give.

One from `read_task` may hold a `Numeral`, so it goes through `settled` before it is sent.
"""


def read_input(path: str) -> tuple[str, str]:
    """The text of a file, or of standard input for `-`, and what to call it in an error."""
    if path == "-":
        return decode_text(sys.stdin.buffer.read(), "Standard input"), "Standard input"
    return read_text(Path(path)), path


def read_task(argument: str) -> RawTask:
    if argument == "-":
        return _from_text(_read(sys.stdin.buffer, "Standard input"), "Standard input")
    # These never raise, though the argument may be too long for a file's name.
    if os.path.exists(argument) and not os.path.isdir(argument):  # noqa: PTH110, PTH112
        return read_task_file(Path(argument))
    if len(argument.split()) == 1 and argument.lower().endswith(DOCUMENTS) and "://" not in argument:
        raise TaskyardError("invalid_task", f"There is no file {argument[:300]}.")
    return _from_text(decode_text(os.fsencode(argument), "The task"), "The task", maybe_yaml=False)


def read_task_file(path: Path) -> RawTask:
    try:
        with path.open("rb") as file:
            text = _read(file, str(path))
    except OSError as error:
        raise TaskyardError("invalid_task", f"Cannot read {path}: {error.strerror}.") from None
    # Notepad adds .txt to a name.
    if (name := re.sub(r"(?i)\.txt\Z", "", str(path))).lower().endswith(DOCUMENTS):
        return _from_document(parse_document(text, name, respelled=Numeral), str(path))
    return _from_text(text, str(path))


def task_in_line(line: str) -> RawTask:
    task = _from_text(line, "It", maybe_yaml=False)
    return as_numbers(task) if has_numerals(task) else task


def with_fields(task: RawTask, fields: dict[str, Any]) -> RawTask:
    """The task with these fields in place of its own, however those are spelt."""
    if isinstance(task, str):
        return task if is_json(task) else {"text": task, **fields}
    replaced = set(map(normalize_name, fields))
    return {key: value for key, value in task.items() if normalize_name(key) not in replaced} | fields


def with_labels(task: RawTask, labels: dict[str, str] | None) -> RawTask:
    """The task with these labels beside its own, and in place of those of the same name."""
    if not labels:
        return task
    own = [value for key, value in task.items() if normalize_name(key) == "labels"] if isinstance(task, dict) else []
    if len(own) > 1 or (own and not isinstance(own[0], dict | None)):
        return task  # It is rejected for its own labels, which these must not hide.
    return with_fields(task, {"labels": ((own and own[0]) or {}) | labels})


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


def check_task(task: RawTask, limits: Limits) -> Task:
    """The task, checked as a planner checks it."""
    return parse_task(body_of(settled(task, ())[0]), limits, check_condition=_check_condition)


def _check_condition(expression: str) -> None:
    import taskyard_conditions  # Most tasks have no condition.

    taskyard_conditions.check(expression)


def _read(file: IO[bytes], name: str) -> str:
    if len(raw := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise TaskyardError("too_large", f"{name} has over {_MOST_BYTES:,} bytes, which is too many for a task.")
    return unfenced(decode_text(raw, name))


def _from_text(text: str, name: str, *, maybe_yaml: bool = True) -> RawTask:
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
    return _from_document(parse_document(text, name, respelled=Numeral), name)


def _from_document(document: Any, name: str) -> RawTask:
    if isinstance(document, list):
        return {"steps": document}
    if isinstance(document, dict | str):
        return document
    found = "is empty" if document is None else "holds a single value"
    raise TaskyardError("invalid_task", f"{name} {found}. A task has `text` or `steps`.")
