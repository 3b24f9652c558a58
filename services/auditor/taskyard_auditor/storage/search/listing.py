"""Folds a task's events into its row in `listings`, and into its terms. Events come in any order.

Only what an event shows is read. A secret is masked there, and its value is in a blob that the auditor cannot read.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from taskyard.contract.messages import encode
from taskyard.journal import facts
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, Record, storable
from taskyard_auditor.storage.search import terms
from taskyard_auditor.storage.search.terms import Term
from taskyard_auditor.storage.summary import shorten

T = TypeVar("T")

_INPUT_CHARS = 2000
"""How much of one plan's inputs is searchable. It bounds what a task with a large input costs to seal."""
_WORD_CHARS = 100
_ERROR_CHARS = 500

_START, _PLAN, _DISPATCH, _FINISH = (
    facts.EVENT_TYPES[kind] for kind in (facts.Start, facts.Plan, facts.Dispatch, facts.Finish)
)
TYPES_READ = (_START, _PLAN, _DISPATCH, _FINISH)


class _Parent(Struct):
    task_id: str


class _Start(Struct):
    text: str | None = None
    template: str | None = None
    labels: dict[str, str] | None = None
    parent: _Parent | None = None
    retry_of: str | None = None
    thread_id: str | None = None


class _Wait(Struct):
    signal: str = ""


class _Task(Struct):
    text: str | None = None
    steps: "list[_Step] | None" = None


class _Step(Struct):
    capability: str | None = None
    input: Any = None
    for_each: Any = None
    task: _Task | None = None
    wait: _Wait | None = None
    sleep: Any = None


class _Plan(Struct):
    steps: list[_Step] | None = None
    """None if they are so large that they are in a blob."""
    routes: dict[str, msgspec.Raw] | None = None
    role: str | None = None


class _Error(Struct):
    code: str
    message: str


class _Finish(Struct):
    error: _Error | None = None


class Listing(Struct):
    number: int
    run: str
    started_at: int | None = None
    title: str | None = None
    title_seq: int | None = None
    """The earliest event that can give a title does."""
    labels: str | None = None
    error: str | None = None

    def add(self, entry: "Entry") -> None:
        self.labels, self.error = entry.labels or self.labels, entry.error or self.error
        if entry.title and (self.title_seq is None or entry.seq < self.title_seq):
            self.title, self.title_seq = shorten(storable(" ".join(entry.title.split()))), entry.seq


class Entry(Struct, gc=False):
    """What one event adds to its task's listing, and to the index."""

    seq: int
    terms: set[Term]
    title: str | None = None
    labels: str | None = None
    error: str | None = None


def entries_of(records: Iterable[Record]) -> dict[str, Entry]:
    """By the id of each event that adds anything. It needs no database, so it is done before the chain is locked."""
    return {record.id: entry for record in records if record.type in TYPES_READ and (entry := _entry(record))}


def _entry(record: Record) -> Entry | None:
    if record.type == _DISPATCH and record.tool:
        return Entry(record.seq, {terms.of_capability(record.tool)})
    if record.type == _START and (start := _read(record, _Start)):
        return _of_start(record.seq, start)
    if record.type == _PLAN and (plan := _read(record, _Plan)) and not plan.role:
        return _of_plan(record.seq, plan)
    if record.type == _FINISH and (finish := _read(record, _Finish)) and finish.error:
        error = _Error(shorten(finish.error.code), shorten(finish.error.message, _ERROR_CHARS))
        found = terms.of_text(f"{error.code} {_beginning(finish.error.message)}")
        return Entry(record.seq, found, error=encode(error).decode())
    return None


def _of_start(seq: int, start: _Start) -> Entry:
    labels = start.labels or {}
    found = terms.of_text(start.text or "") | terms.of_text(" ".join([start.template or "", *labels.values()]))
    found.update(terms.of_label(name, value) for name, value in labels.items())
    found.update([terms.RETRY] if start.retry_of else [])
    if start.parent:
        found.add(terms.of_field("parent", start.parent.task_id))
    elif start.thread_id is not None:
        found |= {terms.THREADED, terms.of_field("thread", start.thread_id)}
    return Entry(seq, found, start.text or start.template, encode(labels).decode() if labels else None)


def _of_plan(seq: int, plan: _Plan) -> Entry:
    steps = [_Step(name) for name in plan.routes or ()] if plan.steps is None else list(_leaves(plan.steps))
    names = list(dict.fromkeys(filter(None, map(_name, steps))))
    inputs = " ".join(_values([[step.input, step.for_each] for step in steps]))
    capabilities = {terms.of_capability(step.capability) for step in steps if step.capability}
    return Entry(seq, capabilities | terms.of_text(" ".join([*names, _beginning(inputs)])), ", ".join(names))


def _leaves(steps: list[_Step]) -> Iterator[_Step]:
    """The steps, with those of each sub-task in its place."""
    for step in steps:
        if step.task and step.task.steps:
            yield _Step(for_each=step.for_each)
            yield from _leaves(step.task.steps)
        else:
            yield step


def _name(step: _Step) -> str | None:
    if step.wait:
        return f"wait for {step.wait.signal}"
    if step.task:
        return step.task.text
    return step.capability if step.sleep is None else "sleep"


def _values(document: Any) -> Iterator[str]:
    """The texts and numbers in a JSON value, in order, until there are enough."""
    waiting, size = [document], 0
    while waiting and size <= _INPUT_CHARS:
        value = waiting.pop()
        if isinstance(value, (dict, list)):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif type(value) in (str, int, float):
            yield (text := str(value))
            size += len(text) + 1


def _beginning(text: str) -> str:
    """As much as is searchable, less any word that the limit cuts in two."""
    if len(text) <= _INPUT_CHARS:
        return text
    space = text.rfind(" ", _INPUT_CHARS - _WORD_CHARS, _INPUT_CHARS + 1)
    return text[: _INPUT_CHARS if space < 0 else space]


def _read(record: Record, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(record.data, type=kind)
    except UNREADABLE_ERRORS:
        return None
