"""Turns a batch's rows into tasks whose ids are the same on every run."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from taskyard.config.task_text import RawTask, body_of, has_id, with_fields
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.parsing import named_id
from taskyard_cli.batch.rows import Row
from taskyard_cli.client.task_source import task_in_line, with_labels

_PIECE_OF_JSON = re.compile(r'"[^"]*"\s*:\s*(?:["\[{]|(?:true|false|null|[-\d.]+),?$)|[\[\]{}, ]+$')
_LIST_OF_TEXTS = re.compile(r'\[\s*".*"\s*\]')


class Job(NamedTuple):
    line: int
    task_id: str
    task: RawTask | Error
    """An error, if the line cannot be sent."""


def jobs_of(
    rows: Iterable[Row], name: str, flags: dict[str, Any], labels: dict[str, str] | None = None
) -> Iterator[Job]:
    """A job for each row. Its id comes from its content and how many like it came before, and not from its place."""
    seen: Counter[bytes] = Counter()
    named: dict[str, tuple[bytes, int]] = {}
    for row in rows:
        task: RawTask | Error
        try:
            task = with_fields(_task(row), {})
            content = body_of(task, sort_keys=True)
        except TaskyardError as error:
            task, content = error.error, msgspec.json.encode(ascii(row.text))
        # A dry run must not use up the ids of the real one. Any other change of options is a conflict, not a rerun.
        digest = hashlib.sha256(content + b"dry" * ("dry_run" in flags)).digest()[:10]
        seen[digest] += 1
        task_id = f"{name}-{digest.hex()}-{seen[digest]}"
        if isinstance(task, dict) and has_id(task):
            task = with_fields(task, flags)
            if own_id := named_id(content):  # One that is not valid is left for the planner to reject.
                task_id = own_id
                # Sent together, either line might win the id.
                first_digest, first_line = named.setdefault(own_id, (digest, row.number))
                if first_digest != digest:
                    task = Error("conflict", f"Line {first_line} has the task_id {own_id!r} too, for another task.")
        elif not isinstance(task, Error):
            task = with_fields(task, flags | {"task_id": task_id})
        yield Job(row.number, task_id, task if isinstance(task, Error) else with_labels(task, labels))


def _task(row: Row) -> RawTask:
    problem = row.problem
    if "\ufffd" in row.text or "\0" in row.text:
        problem = "It has bytes that are not text. Type it again, and save the file as UTF-8."
    elif _PIECE_OF_JSON.match(row.text):
        problem = "It is a piece of JSON. Put each task on one line."
    elif _LIST_OF_TEXTS.fullmatch(row.text):
        problem = "It is a JSON list. Put each task on its own line, as `jq -c '.[]'` does."
    if problem:
        raise TaskyardError("invalid_task", problem)
    return task_in_line(row.text)
