"""Checks the places where a template's steps use its parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

from taskyard.contract.errors import did_you_mean
from taskyard.contract.references import referred_paths, whole_reference
from taskyard.contract.steps import conditions
from taskyard_planner.templates.template import PARAMS, Parameter, Template, read_by_conditions, refuse

_TIME = ("number", "integer", "string")
_TYPES_OF = {
    "for_each": ("array",),
    "max_parallel": ("integer",),
    "sleep": _TIME,
    "wait.signal": ("string", "integer"),
    "wait.timeout": _TIME,
    "wait.optional": ("boolean",),
    "wait.schema": ("object",),
}
"""The types of parameter that can be the whole of a field."""
_NEVER_NULL = ("for_each", "sleep", "wait.signal", "wait.question")
"""Null would make these another kind of step, or be pasted as a word."""
_FIXED_AT_THE_START = ("max_parallel", "wait.optional", "wait.schema", "task.params", "task.labels")
_FILLED = {*_TYPES_OF, *_NEVER_NULL, *_FIXED_AT_THE_START, "input", "undo.input", "task.text"}


def check_uses(template: Template) -> None:
    """Refuse a parameter that is undeclared, unused, or unfit for the place where it stands."""
    declared = template.parameters
    used = {path[0] for path in read_by_conditions(template.steps) if path}
    for step, place in _steps(template.steps, ""):
        _check_condition(step.get("if", ""), f"{place}.if", declared)
        for field, value in _fields(step):
            used.update(_parameters_in(value, field, f"{place}.{field}", declared))
    if unused := next((name for name in declared if name not in used), None):
        advice = f"Write ${{{PARAMS}.{unused}}} in an input, or {PARAMS}.{unused} in a condition, or take it out."
        refuse(f"parameters.{unused}: no step uses it. {advice}")


def _steps(steps: list[dict[str, Any]], place: str) -> Iterator[tuple[dict[str, Any], str]]:
    for index, step in enumerate(steps):
        yield step, f"{place}steps[{index}]"
        yield from _steps(step.get("task", {}).get("steps", []), f"{place}steps[{index}].task.")


def _fields(step: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The fields that parameters are filled into."""
    inner = {f"{part}.{name}": value for part in ("wait", "task", "undo") for name, value in step.get(part, {}).items()}
    return ((name, value) for name, value in (step | inner).items() if name in _FILLED)


def _parameters_in(value: Any, field: str, place: str, declared: Mapping[str, Parameter]) -> Iterator[str]:
    for (source, *path), where in referred_paths(value, place):
        if source != PARAMS:
            if field in _FIXED_AT_THE_START:
                refuse(f"{where}: only a parameter can be filled in here. Write $${{ for a literal ${{.")
        elif not path:
            yield from declared
        elif (name := path[0]) not in declared:
            refuse(f"{where}: there is no field {name[:100]!r} in parameters.{did_you_mean(name, declared)}")
        elif path[1:]:
            refuse(f"{where}: ${{{PARAMS}.{name}}} stands for a whole value. Make each of its parts a parameter.")
        else:
            if isinstance(value, str) and whole_reference(value):
                _check_fit(name, declared[name], field, where)
            yield name


def _check_fit(name: str, parameter: Parameter, field: str, place: str) -> None:
    if field in _TYPES_OF and parameter.type not in (types := _TYPES_OF[field]):
        refuse(f"{place}: the parameter {name} is of type {parameter.type}, and must be of type {' or '.join(types)}.")
    if field in _NEVER_NULL and parameter.default is None:
        example = ", such as []" if field == "for_each" else ""
        refuse(f"{place}: the parameter {name} may be null, and this may not. Give it another default{example}.")


def _check_condition(expression: str, place: str, declared: Mapping[str, Parameter]) -> None:
    if [] in conditions.param_paths(expression):
        refuse(f"{place}: name each parameter that it reads, as in {PARAMS}.NAME.")
    if any(path[0] == PARAMS for path in conditions.step_paths(expression)):
        refuse(f"{place}: {PARAMS!r} is no step. Write {PARAMS}.NAME for a parameter.")
    for source, *path in conditions.tested_paths(expression):
        if source == PARAMS and len(path) == 1 and path[0] in declared:
            named = f"{PARAMS}.{path[0]}"
            refuse(f"{place}: has({named}) is always true, since one that is left out is null. Write {named} != null.")
