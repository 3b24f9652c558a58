"""Turns a document into a checked Template, or says where and why it cannot be one."""

import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from taskyard.config.settings import Settings
from taskyard.contract.errors import did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import nested_deeper, referred_paths
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name
from taskyard_planner.schemas import wrong_names
from taskyard_planner.templates.template import (
    PARAMS,
    TYPES,
    Parameter,
    Template,
    checked_value,
    every_step,
    filled,
    proper_name,
    refuse,
)

_PARAMETER = re.compile(r"[^\W\d][\w-]{0,63}")
_MOST_PARAMETERS = 64
_FOR_THE_RUN = "It belongs to each run, and not to the template."
_ADVICE = {
    "text": "A template holds steps. Run the text as a task, and save that task as a template.",
    **dict.fromkeys(("taskid", "scopes", "budget", "threadid", "dryrun"), _FOR_THE_RUN),
}


def read_template(document: dict[str, Any], catalog: Sequence[Manifest], limits: Settings) -> Template:
    if nested_deeper(document, limits.max_json_depth):
        refuse(f"The template is nested more than {limits.max_json_depth} deep (TASKYARD_MAX_JSON_DEPTH).")
    fields = _respell(document, Template.__struct_fields__, "")
    if isinstance(declared := fields.get("parameters"), dict):
        if len(declared) > _MOST_PARAMETERS:
            refuse(f"The template has {len(declared):,} parameters, and the limit is {_MOST_PARAMETERS}.")
        fields["parameters"] = {name: _parameter(name, each, limits) for name, each in declared.items()}
    order = {name: fields.pop(name, None) for name in ("parallel", "on_failure")}
    template: Template = _convert(fields, Template, "")
    template.name = proper_name(template.name)
    if not template.steps:
        refuse("steps is empty. Give at least one step.")
    # With a dummy step named `params`, references to parameters are valid, so the task parser can check the steps.
    dummy = {"id": PARAMS, "capability": PARAMS}
    taken = f"No step of a template may have the id {PARAMS!r}, which stands for its parameters."
    if any(isinstance(step, dict) and step.get("id") == PARAMS for step in template.steps):
        refuse(taken)
    steps = parse_task(encode({"steps": [*template.steps, dummy], "parallel": True}), limits).steps or []
    template.steps = msgspec.to_builtins(steps[:-1])
    if any(step["id"] == PARAMS for step in every_step(template.steps)):
        refuse(taken)
    # Each parameter is filled in with a random marker, which shows where it is used.
    markers = {name: uuid.uuid4().hex for name in template.parameters}
    sample = filled(template, markers, {}, limits)
    task = parse_task(encode(sample | order), limits)
    template.parallel, template.on_failure = task.parallel, task.on_failure
    text = encode(sample).decode()
    if unused := next((name for name, marker in markers.items() if marker not in text), None):
        refuse(f"parameters.{unused}: no step uses it. Write ${{{PARAMS}.{unused}}} in an input, or take it out.")
    for step in every_step(sample["steps"]):
        if "capability" in step:
            _check_step(step, template, markers, catalog)
    return template


def tools_for(capability: str, catalog: Sequence[Manifest]) -> list[Manifest]:
    found = (tool for tool in catalog if normalize_name(capability) in map(normalize_name, tool.capabilities))
    return sorted(found, key=lambda tool: -tool.priority)


def literal_secrets(value: Any, fields: Collection[str], inside: bool = False) -> Iterator[str]:
    """The values in secret fields, however short, that are written out and do not come from a reference."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from literal_secrets(item, fields, inside or key.casefold() in map(str.casefold, fields))
    elif isinstance(value, list):
        for item in value:
            yield from literal_secrets(item, fields, inside)
    elif inside and value is not None and not any(referred_paths(value, "")):
        yield str(value)


def _check_step(step: dict[str, Any], template: Template, markers: dict[str, str], catalog: Sequence[Manifest]) -> None:
    name, capability = f"Step {step['id']}", step["capability"]
    tools = tools_for(capability, catalog)
    if not tools:
        hint = did_you_mean(capability, (known for tool in catalog for known in tool.capabilities))
        refuse(f"{name}: no tool offers {capability!r}.{hint or ' `taskyard list-tools` shows what is offered.'}")
    if all(problems := [_input_problem(step["input"], tool.input_schema) for tool in tools]):
        refuse(f"{name}: {capability} {problems[0]}")
    for secret in literal_secrets(step["input"], {field for tool in tools for field in tool.secret}):
        used = [template.parameters[each] for each, marker in markers.items() if marker in secret]
        if not used or any(each.default not in (UNSET, None) for each in used):
            refuse(f"{name} has a secret input, which no template may hold. Make it a parameter with no default.")


def _input_problem(input: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """What is wrong with the names of an input's fields. The agent checks the values, once they are filled in."""
    missing, unknown = wrong_names(input, schema)
    if unknown:
        field, fields = unknown[0], schema["properties"]
        return f"has no input {field[:100]!r}.{did_you_mean(field, fields) or ' It takes: ' + ', '.join(fields)}"
    return f"needs the input {missing[0]!r}." if missing else None


def _parameter(name: str, document: Any, limits: Settings) -> dict[str, Any]:
    place = f"parameters.{name[:100]}"
    if not _PARAMETER.fullmatch(name):
        refuse(f"{place}: a parameter's name is a letter or _, and then up to 63 letters, digits, - and _.")
    if not isinstance(document, dict):
        document = {"type": document}
    fields = _respell(document, Parameter.__struct_fields__, f"{place}.")
    kind = str(fields.get("type", TYPES.get(type(fields.get("default")), "string"))).strip().lower()
    if kind not in TYPES.values():
        refuse(f"{place}.type: {kind[:100]!r} is not a type. Use one of: {', '.join(TYPES.values())}.")
    fields["type"] = kind
    parameter = _convert(fields, Parameter, f"{place}.")
    if "default" in fields:
        fields["default"] = checked_value(fields["default"], parameter, f"{place}.default", limits)
    return fields


def _respell(document: dict[str, Any], known: Sequence[str], place: str) -> dict[str, Any]:
    try:
        return Keys(known).respell(document, keep_null=["default"])
    except BadKeyError as error:
        advice = _ADVICE.get(normalize_name(error.key))
        refuse(f"{place}{error.key[:100]}: unknown field. {advice}" if advice else f"{place}{error}")


def _convert(fields: dict[str, Any], kind: type[Template | Parameter], place: str) -> Any:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).partition(" - at `$.")
        refuse(f"{place}{field.rstrip('`') or 'The template'}: {cause.replace('`', '')}.")
