"""A template, and the task that it gives for some values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NoReturn

from msgspec import UNSET, Meta, Struct

from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest, expression_inputs
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import Filler, nested_deeper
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
    name: str
    description: Description = ""
    parameters: dict[str, Parameter] = {}
    steps: list[Any]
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
    capabilities = {step["capability"] for step in every_step(template.steps) if "capability" in step}
    task = filled(template, values, expression_inputs(capabilities, catalog), limits)
    parse_task(encode(task), limits)
    return task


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


def filled(
    template: Template, values: Mapping[str, Any], expressions: Mapping[str, list[str]], limits: Settings
) -> dict[str, Any]:
    """Put values into the steps' inputs and texts. They are escaped, so none can choose a tool or read a step."""
    filler = Filler({PARAMS: values}, limits.max_value_bytes)
    ids = {step["id"] for step in every_step(template.steps)}

    def fill(step: dict[str, Any]) -> dict[str, Any]:
        if (task := step.get("task")) is None:
            fields = expressions.get(step["capability"], ())
            return step | {"input": filler.fill_input(step.get("input", {}), fields, ids)}
        if "steps" in task:
            return step | {"task": task | {"steps": list(map(fill, task["steps"]))}}
        # With a space after it, a value that is the whole text is pasted as text too.
        return step | {"task": task | {"text": filler.fill_words(task["text"] + " ", ids)[:-1]}}

    task = {"steps": list(map(fill, template.steps)), "parallel": template.parallel}
    return task | {"on_failure": template.on_failure} if template.on_failure else task


def every_step(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each step, and each step of their sub-tasks."""
    for step in steps:
        yield step
        yield from every_step(step.get("task", {}).get("steps", []))


def refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_input", message) from None
