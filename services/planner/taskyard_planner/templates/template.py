"""A template, and the task that it gives for some values."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Annotated, Any, Literal, NoReturn

from msgspec import UNSET, Meta, Struct

import taskyard_conditions
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest, expression_inputs
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import Filler, nested_deeper
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps import conditions
from taskyard.contract.steps.needs import LOOP_NAMES, UNDO_NAME
from taskyard.contract.task import OnFailure

PARAMS = "params"
"""What a reference to a parameter starts with, where others have a step's id."""

Type = Literal["string", "integer", "number", "boolean", "array", "object"]
TYPES: dict[type, Type] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}
Description = Annotated[str, Meta(max_length=2000)]


class Parameter(Struct, kw_only=True):
    type: Type
    description: Description = ""
    default: Any = UNSET
    """Without one, the parameter is required. Null makes it optional, with null as its value."""


class Template(Struct, kw_only=True):
    """A named plan with parameters.

    `${params.NAME}` stands for a whole value. It keeps its JSON type when it is the whole string, and is pasted as text
    otherwise. In an expression, it must be one number. A condition reads `params.NAME` or `params["my-name"]`, and the
    task gets only the values that its conditions name. `has(params.NAME)` would always be true, and is refused.

    As a whole field, `for_each` takes an array, `max_parallel` an integer, `sleep` and `wait.timeout` a number or a
    time in a string, `wait.signal` a string or an integer, `wait.optional` a boolean, and `wait.schema` an object. A
    parameter whose default is null cannot be a whole `for_each`, `sleep`, `wait.signal` or `wait.question`.
    """

    name: str
    """Up to 64 letters, digits, `-` and `_`. It is put in lower case."""
    description: Description = ""
    parameters: dict[str, Parameter] = {}
    """Each must be used. The type alone is short for `{"type": ...}`. With no type, it is the default's, or else
    `string`.
    """
    steps: list[Any]
    """As a task's. No step may have the id `params`."""
    parallel: bool = False
    on_failure: OnFailure | None = None
    shared: bool = False


def proper_name(name: str) -> str:
    if not subjects.NAME.fullmatch(name := name.strip()):
        refuse(f"{name[:100]!r} cannot name a template. Use up to 64 letters, digits, - and _.")
    return name.lower()


def task_of(
    template: Template, given: Mapping[str, Any], catalog: Sequence[Manifest], limits: Settings
) -> dict[str, Any]:
    """The task that a template gives for these values. Whoever runs it adds any scopes and budget."""
    declared = template.parameters
    if (unknown := next((name for name in given if name not in declared), None)) is not None:
        hint = did_you_mean(unknown, declared) or f" It takes: {', '.join(declared) or 'none'}."
        refuse(f"The template {template.name} has no parameter {unknown[:100]!r}.{hint}")
    if missing := [name for name, each in declared.items() if each.default is UNSET and name not in given]:
        wanted = ", ".join(f"{name} ({declared[name].type})" for name in missing)
        refuse(f"The template {template.name} needs a value for: {wanted}.")
    values = {
        name: checked_value(given.get(name, each.default), each, f"The parameter {name}", limits)
        for name, each in declared.items()
    }
    capabilities = {call["capability"] for step in every_step(template.steps) for call in calls_of(step)}
    task = _filled(template, values, expression_inputs(capabilities, catalog), limits)
    parse_task(encode(task), limits, check_condition=taskyard_conditions.check)
    return task | {"template": template.name}


def checked_value(value: Any, parameter: Parameter, what: str, limits: Settings) -> Any:
    """The value, if it has the parameter's type. No message shows it, since it may be a secret."""
    if nested_deeper(value, limits.max_json_depth):
        refuse(f"{what} is nested more than {limits.max_json_depth} deep (TASKYARD_MAX_JSON_DEPTH).")
    found = TYPES.get(type(value), "null")
    if parameter.type == "integer" and found == "number" and value.is_integer():
        return int(value)  # JSON does not tell 2.0 from 2.
    if found != parameter.type and (found, parameter.type) != ("integer", "number"):
        if value is None and parameter.default is None:
            return None
        refuse(f"{what} must be of type {parameter.type}, and it is {'' if value is None else 'of type '}{found}.")
    return value


def _filled(
    template: Template, values: Mapping[str, Any], expressions: Mapping[str, list[str]], limits: Settings
) -> dict[str, Any]:
    """Put values into the steps. They are escaped, so none can choose a tool, read a step or change a condition."""
    filler = Filler({PARAMS: values}, limits.max_value_bytes)
    later = {*(step["id"] for step in every_step(template.steps)), *LOOP_NAMES, UNDO_NAME}

    def fill_call(call: dict[str, Any]) -> dict[str, Any]:
        fields = expressions.get(call["capability"], ())
        return call | {"input": filler.fill_input(call.get("input", {}), fields, later)}

    def fill_wait(wait: dict[str, Any]) -> dict[str, Any]:
        # With a space after it, a value that is the whole text is pasted as text too.
        texts = {name: filler.fill(wait[name] + " ", later)[:-1] for name in ("signal", "question") if name in wait}
        final = {name: filler.fill(wait[name]) for name in ("optional", "schema") if name in wait}
        return wait | texts | final | ({"timeout": filler.fill(wait["timeout"], later)} if "timeout" in wait else {})

    def fill_task(task: dict[str, Any]) -> dict[str, Any]:
        task = task | {name: filler.fill(task[name]) for name in ("params", "labels") if name in task}
        if "steps" in task:
            return task | {"steps": list(map(fill, task["steps"]))}
        return task | {"text": filler.fill_words(task["text"] + " ", later)[:-1]}

    def fill(step: dict[str, Any]) -> dict[str, Any]:
        parts = {"task": fill_task, "wait": fill_wait, "undo": fill_call}
        done = {name: fill_part(step[name]) for name, fill_part in parts.items() if name in step}
        done |= {name: filler.fill(step[name], later) for name in ("for_each", "max_parallel", "sleep") if name in step}
        return (fill_call(step) if "capability" in step else step) | done

    task = {"steps": list(map(fill, template.steps)), "parallel": template.parallel}
    read = conditions.pruned(values, list(read_by_conditions(template.steps)))
    return task | {name: value for name, value in (("on_failure", template.on_failure), (PARAMS, read)) if value}


def read_by_conditions(steps: list[dict[str, Any]], shadowed: Set[str] = frozenset()) -> Iterator[list[str]]:
    """The paths below `params` that conditions read, but for those that a sub-task's own `params` give."""
    for step in steps:
        yield from (path for path in conditions.param_paths(step.get("if", "")) if not path or path[0] not in shadowed)
        task = step.get("task", {})
        yield from read_by_conditions(task.get("steps", []), shadowed | set(task.get(PARAMS, ())))


def calls_of(step: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of a step that have a capability and an input: itself, and its undo."""
    return [call for call in (step, step.get("undo", {})) if "capability" in call]


def every_step(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each step, and each step of their sub-tasks."""
    for step in steps:
        yield step
        yield from every_step(step.get("task", {}).get("steps", []))


def tools_for(capability: str, catalog: Sequence[Manifest]) -> list[Manifest]:
    found = (tool for tool in catalog if normalize_name(capability) in map(normalize_name, tool.capabilities))
    return sorted(found, key=lambda tool: -tool.priority)


def refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_input", message) from None
