"""Turns a body into a checked Task, or says where and why it cannot be one."""

import graphlib
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import msgspec

from taskyard.contract.caller_tools import check_tools
from taskyard.contract.errors import TaskyardError
from taskyard.contract.references import nested_deeper
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name
from taskyard.contract.steps import checks
from taskyard.contract.steps.needs import LOOP_NAMES, needs_of, steps_in
from taskyard.contract.task import (
    MAX_ID_CHARS,
    Budget,
    Call,
    CallerTool,
    Labels,
    SignalWait,
    Step,
    Task,
    expand_criteria,
)

_STEP_ID = re.compile(r"[^.${}\[\]]{1,128}")
_LIST_OF_STEPS = re.compile(r"""\s*\[\s*\{.*?["']?(capability|task|input)["']?\s*:""", re.DOTALL | re.IGNORECASE)
_KEYS = {kind: Keys(kind.__struct_encode_fields__) for kind in (Task, Step, Budget, SignalWait, Call, CallerTool)}
_DURATION = re.compile(r"([0-9][0-9.]* ?(m?s|[mhdw]|(sec|second|min|minute|hour|day|week)s?))+|[0-9]+[.:][0-9.:]+")
_YES_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Limits(Protocol):
    """How large a task may be. The settings have these fields, and an error names the variable of the one it broke."""

    max_task_bytes: int
    max_text_chars: int
    max_steps: int
    max_items: int
    max_json_depth: int
    max_subtask_depth: int


def parse_task(
    body: bytes, limits: Limits, depth: int = 0, check_condition: Callable[[str], None] | None = None
) -> Task:
    """Read a task from the wire. `depth` is the number of tasks above it.

    Only `check_condition` knows whether a condition is valid CEL. Whoever runs or validates a task passes it.
    """
    check_size(body, limits)
    try:
        text = body.decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        _refuse(f"The task is not UTF-8: byte {error.start} cannot be read. Send it as UTF-8.")
    document = _parse_document(text, limits)
    try:
        task = msgspec.convert(_normalized_task(document, ""), Task, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        hint = ' The one value is "continue".' if place.endswith("on_failure`") else ""
        _refuse(f"{place.rstrip('`') or 'The task'}: {cause.replace('`', '')}.{hint}")
    steps = list(steps_in(task.steps))
    _check_limit(len(steps), "The task", "steps", limits, "max_steps")
    for step, place in steps:
        checks.check_fields(step, place, check_condition)
        if isinstance(step.for_each, list):
            _check_limit(len(step.for_each), f"{place}.for_each", "items", limits, "max_items")
    if task.outer and not depth:
        _refuse("outer: only the planner sets this field. Give a condition its values in params.")
    _check_task(task, "", checks.Visible(frozenset(), frozenset(task.outer), frozenset()), limits, depth)
    return task


def check_steps(task: Task) -> None:
    """Check what the steps of a parsed task refer to, and their order, after a change to their inputs."""
    _check_steps(task, "", checks.Visible(frozenset(), frozenset(task.outer), frozenset()), None, 0)


def is_json(text: str) -> bool:
    """Whether a task's text is read as JSON, and not as plain words. Every way in follows this rule."""
    return text.lstrip("\ufeff").lstrip().startswith("{")


def task_document(text: str) -> dict[str, Any]:
    """The JSON object that a task's text stands for, unchecked. Broken JSON raises DecodeError or RecursionError."""
    text = text.lstrip("\ufeff").strip()
    return msgspec.json.decode(text) if is_json(text) else {"text": text}


def check_size(body: bytes, limits: Limits) -> None:
    _check_limit(len(body), "The task", "bytes", limits, "max_task_bytes")


def named_id(body: bytes) -> str | None:
    """The `task_id` that a body gives, even if the rest is invalid, so that its rejection can carry the id."""
    return _id_in(body, "taskid")


def named_retry(body: bytes) -> str | None:
    """The `retry_of` that a body gives, even if the rest is invalid."""
    return _id_in(body, "retryof")


def named_labels(body: bytes) -> dict[str, str]:
    """The labels that a body gives, even if the rest is invalid, so that its rejection can be erased by them."""
    if not isinstance(given := _field_of(body, "labels"), dict):
        return {}
    try:
        labels: dict[str, str] = msgspec.convert(_as_texts(given), Labels)
    except msgspec.ValidationError:
        return {}
    return labels


def _id_in(body: bytes, name: str) -> str | None:
    named = _field_of(body, name)
    return str(named) if type(named) in (str, int) and 0 < len(str(named)) <= MAX_ID_CHARS else None


def _as_texts(labels: dict[str, Any]) -> dict[str, Any]:
    return {label: str(text) if type(text) is int else text for label, text in labels.items()}


def _field_of(body: bytes, name: str) -> Any:
    try:
        document = msgspec.json.decode(body.decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return next((value for key, value in document.items() if normalize_name(key) == name), None)


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message) from None


def _check_limit(size: int, what: str, unit: str, limits: Limits, field: str) -> None:
    if size > (limit := getattr(limits, field)):
        message = f"{what} has {size:,} {unit}, and the limit is {limit:,} (TASKYARD_{field.upper()})."
        raise TaskyardError("too_large", message)


def _parse_document(text: str, limits: Limits) -> Any:
    too_deep = f"The task's JSON is nested more than {limits.max_json_depth} deep (TASKYARD_MAX_JSON_DEPTH)."
    try:
        document = task_document(text)
    except RecursionError:
        _refuse(too_deep)
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if offset := re.search(r" \(byte (\d+)\)", cause):
            before = text.encode()[: int(offset[1])].decode(errors="ignore").split("\n")
            cause = f"{cause[: offset.start()]} at line {len(before)}, column {len(before[-1]) + 1}"
        _refuse(
            f"The task starts with '{{', so it was read as JSON, and it is not valid JSON: {cause}. "
            'To send it as plain words, use {"text": "..."}.'
        )
    if nested_deeper(document, limits.max_json_depth):
        _refuse(too_deep)
    return document


def _normalized(document: Any, kind: type[Task | Step | Budget | SignalWait | Call | CallerTool], place: str) -> Any:
    """Accept keys and values as people write them. A value of the wrong type is left for msgspec to report."""
    if not isinstance(document, dict):
        return document
    try:
        fields = _KEYS[kind].respell(document)
    except BadKeyError as error:
        _refuse(f"{place}{error}")
    for name, value in fields.items():
        if name in ("id", "task_id", "thread_id", "retry_of", "from", "signal") and type(value) is int:
            value = str(value)
        elif name in ("needs", "scopes") and type(value) in (str, int, list):
            value = [str(item) if type(item) is int else item for item in (value if type(value) is list else [value])]
        elif name in ("parallel", "semantic", "dry_run", "force", "optional", "read_only") and isinstance(value, str):
            value = _YES_NO.get(value.strip().lower(), value)
        elif name in ("planner", "on_failure", "capability") and isinstance(value, str):
            value = value.strip() if name == "capability" else value.strip().lower()
        elif name == "priority" and isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]{1,3}\s*", value):
            value = int(value)
        elif name == "criteria":
            value = expand_criteria(value)
        elif name == "budget":
            value = _normalized(value, Budget, f"{place}budget.")
        elif name == "if" and isinstance(value, bool):
            value = "true" if value else "false"
        elif name == "labels" and isinstance(value, dict):
            value = _as_texts(value)
        elif name == "schema":
            value = _normalized_schema(value)
        elif name == "wait":
            if type(value) in (int, float) or (isinstance(value, str) and _DURATION.fullmatch(value[:40])):
                _refuse(f"{place}wait: it names a signal. To wait for a time, use sleep, with a number of seconds.")
            value = _normalized({"signal": value} if isinstance(value, str) else value, SignalWait, f"{place}wait.")
        elif name == "undo":
            value = _normalized(value, Call, f"{place}undo.")
        elif name == "tools" and isinstance(value, list):
            value = [_normalized(tool, CallerTool, f"{place}tools[{index}].") for index, tool in enumerate(value)]
        elif name == "task":
            value = _normalized_task({"text": value} if isinstance(value, str) else value, f"{place}task.")
        fields[name] = value
    return fields


def _normalized_schema(schema: Any) -> Any:
    """A JSON Schema with YAML's `yes` and `no` as booleans, in the places where only a boolean can be meant."""
    if not isinstance(schema, dict):
        return schema
    keywords = ["additionalProperties", "uniqueItems", *(["default", "const"] * (schema.get("type") == "boolean"))]
    found = dict(schema)
    for name, value in schema.items():
        if name in keywords and isinstance(value, str):
            found[name] = _YES_NO.get(value.lower(), value)
        elif name in ("properties", "$defs") and isinstance(value, dict):
            found[name] = {field: _normalized_schema(inner) for field, inner in value.items()}
        elif name in ("items", "additionalProperties"):
            found[name] = _normalized_schema(value)
    return found


def _normalized_task(document: Any, place: str) -> Any:
    task = _normalized(document, Task, place)
    if isinstance(task, dict) and isinstance(task.get("steps"), list):
        task["steps"] = [_normalized(step, Step, f"{place}steps[{index}].") for index, step in enumerate(task["steps"])]
    return task


def _check_task(task: Task, place: str, outer: checks.Visible, limits: Limits, depth: int) -> None:
    name = place.rstrip(".") or "The task"
    if depth > limits.max_subtask_depth:
        limit = f"{limits.max_subtask_depth} deep (TASKYARD_MAX_SUBTASK_DEPTH)"
        _refuse(f"{name}: sub-tasks may be nested {limit}, and this one is deeper.")
    given = [field for field in ("text", "steps", "retry_of") if getattr(task, field) is not None]
    if task.is_rerun and task.retry_of is None:
        _refuse(f"{name} has from or set, which go with retry_of: the id of the task to run again.")
    if empty := [step for step, inputs in task.set_.items() if not inputs]:
        _refuse(f"set: {empty[0][:140]!r} has no inputs. To run a step again as it was, use from.")
    if len(given) != 1:
        _refuse(f"{name} needs either text or steps, and has {' and '.join(given) or 'neither'}.")
    if depth and (task.task_id or task.retry_of):
        _refuse(f"{name}: a sub-task gets its id from its parent, so it takes no task_id or retry_of.")
    if place and task.outer:
        _refuse(f"{place}outer: only the planner sets this field. Give a condition its values in params.")
    if task.tools:
        check_tools(task, place, depth)
    if task.text is not None:
        task.text = unicodedata.normalize("NFC", task.text)  # macOS writes ü as two characters.
        if not any(character.isprintable() and not character.isspace() for character in task.text):
            _refuse(f"{name} has empty text. Say what you want, or send JSON steps.")
        _check_limit(len(task.text), f"{name}'s text", "characters", limits, "max_text_chars")
        if _LIST_OF_STEPS.match(task.text):  # As words, it would go to a search engine, with any secrets in it.
            _refuse(f'{name} is a list of steps, and not a task. Send it as {{"steps": [...]}}.')
    if task.steps is not None:
        if not task.steps:
            _refuse(f"{place}steps is empty. Give at least one step.")
        _check_steps(task, place, outer, limits, depth)


def _check_steps(task: Task, place: str, outer: checks.Visible, limits: Limits | None, depth: int) -> None:
    """With no `limits`, only the steps of sub-tasks are checked, and not their other fields."""
    steps = task.steps or []
    order = _assign_ids(steps, place)
    visible = outer._replace(steps=outer.steps | order.keys(), params=outer.params | task.params.keys())
    for index, step in enumerate(steps):
        if step.task:
            inner = visible._replace(given=visible.given | set(LOOP_NAMES if step.for_each is not None else ()))
            if limits:
                _check_task(step.task, f"{place}steps[{index}].task.", inner, limits, depth + 1)
            else:
                _check_steps(step.task, f"{place}steps[{index}].task.", inner, None, depth + 1)
        checks.check_names(step, f"{place}steps[{index}]", order, visible)
    _check_order(steps, order, task.parallel, place)


def _assign_ids(steps: list[Step], place: str) -> dict[str, int]:
    """Give an id to each step that has none, check the ids, and return each one's position."""
    order: dict[str, int] = {}
    taken = {step.id.strip() for step in steps}
    for index, step in enumerate(steps):
        step.id = step.id.strip()
        if not step.id:
            step.id = f"step{index + 1}"
            while step.id in taken:
                step.id += "_"
        if not _STEP_ID.fullmatch(step.id) or not step.id.isprintable():
            _refuse(f"{place}steps[{index}].id: {step.id[:140]!r} must be up to 128 characters, none of . $ {{ }} [ ].")
        if step.id in order:
            _refuse(f"{place}steps[{index}].id: {step.id!r} is repeated. It is the id of steps[{order[step.id]}] too.")
        order[step.id] = index
    return order


def _check_order(steps: list[Step], order: dict[str, int], parallel: bool, place: str) -> None:
    """Refuse a cycle and, unless the steps are parallel, a step that needs a later one."""
    needs = {step.id: [name for name in needs_of(step) if name in order] for step in steps}
    later = next(((step, name) for step in needs for name in needs[step] if order[name] >= order[step]), None)
    if later is None:
        return
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-2:]])
        _refuse(f"{place}steps[{order[cycle[0]]}] is in a cycle, where each step needs the next: {shown}.")
    if not parallel:
        step, name = later
        _refuse(
            f"{place}steps[{order[step]}]: {step!r} needs {name!r}, which comes later, and steps run in the order "
            'listed. Move it, or set "parallel": true.'
        )
