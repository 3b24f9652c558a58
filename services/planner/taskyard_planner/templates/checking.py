"""Turns a document into a checked Template, or says where and why it cannot be one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

import taskyard_conditions
from taskyard.config.settings import Settings
from taskyard.contract.errors import did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.references import nested_deeper, paths_in, whole_reference
from taskyard.contract.spelling import BadKeyError, Keys, normalize_name
from taskyard.contract.steps.mistakes import offered_by
from taskyard.contract.steps.needs import needs_of, steps_in
from taskyard.contract.task import Step
from taskyard_planner import plan_checks
from taskyard_planner.schemas import wrong_names
from taskyard_planner.templates.parameter_uses import check_uses
from taskyard_planner.templates.secrets import check_secrets
from taskyard_planner.templates.template import (
    PARAMS,
    TYPES,
    Parameter,
    Template,
    calls_of,
    checked_value,
    every_step,
    proper_name,
    refuse,
    tools_for,
)

_PARAMETER = re.compile(r"[^\W\d][\w-]{0,63}")
_MOST_PARAMETERS = 64
_FOR_THE_RUN = "It belongs to each run, and not to the template."
_ADVICE = {
    "text": "A template holds steps. Run the text as a task, and save that task as a template.",
    "params": "A template declares its `parameters`, and its conditions read them as params.NAME.",
    **dict.fromkeys(("taskid", "scopes", "budget", "threadid", "dryrun", "labels", "priority"), _FOR_THE_RUN),
}


def read_template(
    document: dict[str, Any], catalog: Sequence[Manifest], limits: Settings, unknown: set[str] | None = None
) -> Template:
    """With `unknown`, a capability that the catalog lacks is added to it, and is no mistake."""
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
    steps = _read_steps(template, limits)
    check_uses(template)
    # Without the step that stood for the parameters, the parser can check the order.
    outline = [
        Step(id=step.id, capability=PARAMS, needs=[*step.needs, *(name for name in needs_of(step) if name != PARAMS)])
        for step in steps
    ]
    task = parse_task(encode({"steps": outline} | order), limits)
    template.parallel, template.on_failure = task.parallel, task.on_failure
    for step in every_step(template.steps):
        for call in calls_of(step):
            if unknown is not None and not tools_for(call["capability"], catalog):
                unknown.add(call["capability"])
                continue
            _check_call(call, f"Step {step['id']}" if call is step else f"The undo of step {step['id']}", catalog)
    check_secrets(template, catalog)
    if mistake := next(plan_checks.mistakes(steps, offered_by(catalog), None), None):
        refuse(str(mistake))
    return template


def _read_steps(template: Template, limits: Settings) -> list[Step]:
    """Check the steps as a task's, and respell them in the template. Those returned lack what only values can fill."""
    taken = f"No step of a template may have the id {PARAMS!r}, which stands for its parameters."
    if any(isinstance(step, dict) and step.get("id") == PARAMS for step in template.steps):
        refuse(taken)
    aside = list(_set_aside(template.steps))
    # With a dummy step named `params`, references to parameters are valid, so the task parser can check the steps.
    dummy = {"id": PARAMS, "capability": PARAMS}
    task = {"steps": [*template.steps, dummy], "parallel": True, PARAMS: dict.fromkeys(template.parameters)}
    steps = (parse_task(encode(task), limits, check_condition=taskyard_conditions.check).steps or [])[:-1]
    template.steps = msgspec.to_builtins(steps)
    for step, (own, of_wait) in zip(every_step(template.steps), aside, strict=True):
        if step["id"] == PARAMS:
            refuse(taken)
        step.update(own)
        step.get("wait", {}).update(of_wait)
    for parsed, _ in steps_in(steps):
        if parsed.wait and any(paths_in(parsed.wait.schema)):  # It can be checked only once it is filled in.
            parsed.wait = msgspec.structs.replace(parsed.wait, schema=None)
    return steps


def _set_aside(steps: Any) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """For each step and its wait, take out the references that stand where a task may have no text."""
    for step in steps if isinstance(steps, list) else ():
        yield _swap(step, {"max_parallel": 1}), _swap(_field(step, "wait"), {"optional": False, "schema": {}})
        yield from _set_aside(_field(_field(step, "task"), "steps"))


def _swap(document: Any, stand_ins: dict[str, Any]) -> dict[str, str]:
    found = {}
    for name, stand_in in stand_ins.items():
        if isinstance(value := _field(document, name), str) and whole_reference(value):
            found[name], document[_key(document, name)] = value, stand_in
    return found


def _field(document: Any, name: str) -> Any:
    return document.get(_key(document, name)) if isinstance(document, dict) else None


def _key(document: dict[str, Any], name: str) -> str:
    """A field's name as the document spells it."""
    return next((key for key in document if normalize_name(key) == normalize_name(name)), name)


def _check_call(call: dict[str, Any], name: str, catalog: Sequence[Manifest]) -> None:
    capability = call["capability"]
    tools = tools_for(capability, catalog)
    if not tools:
        hint = did_you_mean(capability, (known for tool in catalog for known in tool.capabilities))
        refuse(f"{name}: no tool offers {capability!r}.{hint or ' `taskyard list-tools` shows what is offered.'}")
    if all(problems := [_input_problem(call.get("input", {}), tool.input_schema) for tool in tools]):
        refuse(f"{name}: {capability} {problems[0]}")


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
