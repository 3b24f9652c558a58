"""Reads a task from an argument, a file or standard input."""

import os
import re
import sys
from pathlib import Path
from typing import IO

from taskyard.config.files import decode_text, parse_document, read_text, unfenced
from taskyard.config.numerals import Numeral, as_numbers, has_numerals, settled
from taskyard.config.task_text import RawTask, body_of, task_in_document, task_in_text, with_fields
from taskyard.contract.errors import TaskyardError
from taskyard.contract.parsing import Limits, parse_task
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Task

DOCUMENTS = (".json", ".jsonc", ".yaml", ".yml")
_MOST_BYTES = 64 * 1024 * 1024
"""As much as any NATS message can hold. It keeps an endless file from being read for ever."""


def read_input(path: str) -> tuple[str, str]:
    """The text of a file, or of standard input for `-`, and what to call it in an error."""
    if path == "-":
        return decode_text(sys.stdin.buffer.read(), "Standard input"), "Standard input"
    return read_text(Path(path)), path


def read_task(argument: str) -> RawTask:
    if argument == "-":
        return task_in_text(_read(sys.stdin.buffer, "Standard input"), "Standard input")
    # These never raise, though the argument may be too long for a file's name.
    if os.path.exists(argument) and not os.path.isdir(argument):  # noqa: PTH110, PTH112
        return read_task_file(Path(argument))
    if len(argument.split()) == 1 and argument.lower().endswith(DOCUMENTS) and "://" not in argument:
        raise TaskyardError("invalid_task", f"There is no file {argument[:300]}.")
    return task_in_text(decode_text(os.fsencode(argument), "The task"), "The task", maybe_yaml=False)


def read_task_file(path: Path) -> RawTask:
    try:
        with path.open("rb") as file:
            text = _read(file, str(path))
    except OSError as error:
        raise TaskyardError("invalid_task", f"Cannot read {path}: {error.strerror}.") from None
    # Notepad adds .txt to a name.
    if (name := re.sub(r"(?i)\.txt\Z", "", str(path))).lower().endswith(DOCUMENTS):
        return task_in_document(parse_document(text, name, respelled=Numeral), str(path))
    return task_in_text(text, str(path))


def task_in_line(line: str) -> RawTask:
    task = task_in_text(line, "It", maybe_yaml=False)
    return as_numbers(task) if has_numerals(task) else task


def with_labels(task: RawTask, labels: dict[str, str] | None) -> RawTask:
    """The task with these labels beside its own, and in place of those of the same name."""
    if not labels:
        return task
    own = [value for key, value in task.items() if normalize_name(key) == "labels"] if isinstance(task, dict) else []
    if len(own) > 1 or (own and not isinstance(own[0], dict | None)):
        return task  # It is rejected for its own labels, which these must not hide.
    return with_fields(task, {"labels": ((own and own[0]) or {}) | labels})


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
