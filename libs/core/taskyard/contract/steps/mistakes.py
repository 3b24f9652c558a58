"""Finds where steps read a field that cannot be there, loop over what cannot be a list, or wait for too long.

A tool's output has the fields that its schema lists, unless the schema allows others or lists none. A wait's `data` may
have any field, unless its schema forbids others.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, assert_never

import msgspec

from taskyard.contract import shapes
from taskyard.contract.manifest import Manifest
from taskyard.contract.references import whole_reference
from taskyard.contract.result import Result, StepResult
from taskyard.contract.shapes import ANYTHING, Path, Shape
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps import conditions, timing
from taskyard.contract.steps.needs import UNDO_NAME, steps_in, uses_in
from taskyard.contract.task import Call, SignalWait, Sleep, Step, Task

ToolsFor = Callable[[str], Sequence[Manifest]]
"""The tools that may serve a capability. With none, nothing is known of its output."""

_TEXT = shapes.of_schema({"type": "string"})
_NUMBER = shapes.of_schema({"type": "number"})
_BOOLEAN = shapes.of_schema({"type": "boolean"})


class Mistake(NamedTuple):
    steps: tuple[str, ...]
    """The id of the step that has it, after those of the steps that hold its sub-task."""
    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class Source(NamedTuple):
    """What a name stands for."""

    what: str
    shape: Shape


def mistakes_in(task: Task, catalog: Sequence[Manifest]) -> Iterator[str]:
    """Each such mistake of a parsed task, with its place. A capability that the catalog lacks is passed over."""
    return map(str, wrong_fields(task.steps or (), offered_by(catalog)))


def offered_by(catalog: Sequence[Manifest]) -> ToolsFor:
    tools: dict[str, list[Manifest]] = {}
    for tool in catalog:
        for capability in tool.capabilities:
            tools.setdefault(normalize_name(capability), []).append(tool)
    return lambda capability: tools.get(normalize_name(capability), [])


def wrong_fields(
    steps: Sequence[Step], tools_for: ToolsFor, outer: Mapping[str, Source] | None = None, place: str = ""
) -> Iterator[Mistake]:
    """The mistakes of these steps, at any depth. `outer` has the other names that they may use."""
    visible = ChainMap({step.id: source_of(step, tools_for) for step in steps}, dict(outer or {}))
    for index, step in enumerate(steps):
        here, own = f"{place}steps[{index}]", _loop_sources(step, visible)
        for where, cause in dict.fromkeys(_problems(step, here, tools_for, visible, own)):
            yield Mistake((step.id,), where, cause)
        if step.task and step.task.steps:
            for inner in wrong_fields(step.task.steps, tools_for, visible.new_child(own), f"{here}.task."):
                yield inner._replace(steps=(step.id, *inner.steps))


def source_of(step: Step, tools_for: ToolsFor) -> Source:
    """The output of a step that has succeeded."""
    once = _output(step, tools_for)
    if step.for_each is None:
        return once
    return Source(f"the output of the loop {step.id!r}", shapes.of_fields({"items": shapes.list_of(once.shape)}))


def _output(step: Step, tools_for: ToolsFor) -> Source:
    """The output of a step, or of one item of its loop."""
    match step.kind:
        case Call(capability):
            if not (tools := tools_for(capability)):
                return Source("", ANYTHING)
            shape = shapes.either(shapes.of_schema(tool.output_schema) for tool in tools)
            return Source(f"the output of {tools[0].name}", shape)
        case Task(steps=steps):
            results = {each.id: _struct(StepResult, output=source_of(each, tools_for).shape) for each in steps or ()}
            return Source(f"the Result of the sub-task {step.id!r}", _struct(Result, results=shapes.of_fields(results)))
        case Sleep():
            return Source("the output of a sleep", shapes.of_fields({"until": _TEXT}))
        case SignalWait(schema=schema):
            fields = {"received": _BOOLEAN, "data": shapes.of_schema(schema or {}, lists_all=False), "by": _TEXT}
            return Source(f"the output of the wait {step.id!r}", shapes.of_fields(fields))
        case unknown:
            assert_never(unknown)


def _struct(kind: type[msgspec.Struct], **known: Shape) -> Shape:
    return shapes.of_fields(
        dict.fromkeys((field.encode_name for field in msgspec.structs.fields(kind)), ANYTHING) | known
    )


def _loop_sources(step: Step, visible: Mapping[str, Source]) -> dict[str, Source]:
    if step.for_each is None:
        return {}
    if isinstance(step.for_each, str):
        item = Source(f"an item of {step.for_each[:512]}", _of_values([step.for_each], visible).items)
    else:
        # A list that is written out is only this run's. A condition may well guard a field that none of its items has.
        is_guarded = any(each.if_ for each, _ in steps_in([step]))
        item = Source("an item of its list", ANYTHING if is_guarded else _of_values(step.for_each, visible))
    return {"item": item, "index": Source("an index", _NUMBER)}


def _of_values(values: list[Any], visible: Mapping[str, Source]) -> Shape:
    """The shape that any of these values has, once its references are filled in."""
    fields: dict[str, list[Any]] = {}
    for value in values:
        for name, inner in value.items() if isinstance(value, dict) else ():
            fields.setdefault(name, []).append(inner)
    found = [shapes.of_fields({name: _of_values(inner, visible) for name, inner in fields.items()})] if fields else []
    others = [value for value in values if not isinstance(value, dict)]
    for text in {value for value in others if isinstance(value, str)}:
        name, *path = whole_reference(text) or [""]
        found.append(visible[name].shape.at(path) if name in visible else ANYTHING if name else _TEXT)
    kinds = {type(value) for value in others} - {str}
    found += (_NUMBER if kind in (int, float) else ANYTHING for kind in kinds)
    return shapes.either(found) if found else ANYTHING


def _problems(
    step: Step, place: str, tools_for: ToolsFor, visible: Mapping[str, Source], own: dict[str, Source]
) -> Iterator[tuple[str, str]]:
    for name, *path in conditions.field_paths(step.if_ or ""):
        if cause := _missing(own.get(name or "") or visible.get(name or ""), path):
            shown = "".join("[*]" if field is None else f".{field}" for field in path)
            yield f"{place}.if", f"Cannot read {name}{shown[:512]}: {cause}"
    if step.undo:
        own = own | {UNDO_NAME: _output(step, tools_for)}
    # A sub-task's steps are looked at on their own.
    for use in uses_in(msgspec.structs.replace(step, if_=None, task=step.task and Task(text=step.task.text)), place):
        if cause := _missing((own if use.own else visible).get(use.path[0]), use.path[1:]):
            yield use.place, f"Cannot fill in ${{{'.'.join(use.path)[:512]}}}: {cause}"
    if isinstance(step.for_each, str) and (kind := _of_values([step.for_each], visible).instead_of_list):
        yield f"{place}.for_each", f"It needs a list, and {step.for_each[:512]} is {kind}."


def _missing(source: Source | None, path: Path) -> str | None:
    cause = source and source.shape.lacks(path)
    return f"in {source.what}, {cause}" if source and cause else None


def late_times(steps: Sequence[Step], now: float) -> Iterator[Mistake]:
    """The times that are too far off for a task that starts now, even after each other pause has lasted a year."""
    pauses = list(_pauses(steps, (), ""))
    latest_start = now + (len(pauses) - 1) * timing.MAX_WAIT_SECONDS
    for ids, place, when in pauses:
        if isinstance(when, str) and "${" not in when:
            try:
                timing.end_time(when, latest_start)
            except ValueError as error:
                yield Mistake(ids, place, str(error))


def _pauses(steps: Sequence[Step], ids: tuple[str, ...], place: str) -> Iterator[tuple[tuple[str, ...], str, object]]:
    for index, step in enumerate(steps):
        own, here = (*ids, step.id), f"{place}steps[{index}]"
        if step.task:
            yield from _pauses(step.task.steps or (), own, f"{here}.task.")
        elif step.wait:
            yield own, f"{here}.wait.timeout", step.wait.timeout
        elif step.sleep is not None:
            yield own, f"{here}.sleep", step.sleep
