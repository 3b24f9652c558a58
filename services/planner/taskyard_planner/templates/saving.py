"""Makes a template's document from a completed task."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, assert_never

import msgspec

from taskyard.bus.connection import Bus
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.references import Filler, escape, referred_paths
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Step, Task
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard.journal.store import Journal
from taskyard.telemetry.masking import conceal
from taskyard_planner.engine.steps.kinds import as_asked
from taskyard_planner.templates.checking import literal_secrets, tools_for
from taskyard_planner.templates.template import PARAMS, TYPES, every_step, refuse

Place = tuple[dict[str, Any], str]
"""A step, and a field of its input."""


def document_of(state: State, chosen: Mapping[str, Sequence[str]], catalog: Sequence[Manifest]) -> dict[str, Any]:
    """`chosen` gives each parameter's places, as `step.input`, or as `input` for every step that has it."""
    if state.finish is None or state.finish.status != "completed":
        status = state.finish.status if state.finish else "not finished"
        raise TaskyardError("conflict", f"Task {state.task_id!r} is {status}. Only a completed task can be saved.")
    steps = _steps(state)
    if not steps:
        raise TaskyardError("conflict", f"Task {state.task_id!r} ran no tool, so it has no plan to save.")
    known = state.known_secrets
    secret = {
        (step["id"], field): step
        for step in steps
        for field, value in step.get("input", {}).items()
        if any(True for _ in literal_secrets({field: value}, _secret_fields(state.steps[step["id"]])))
        or conceal(value, (), known) != value
    }
    parameters: dict[str, Any] = {}

    def make_parameter(name: str, places: list[Place]) -> None:
        hidden = [secret.pop((step["id"], field), None) for step, field in places]
        parameters[name] = _parameter(name, places, catalog, secret=any(hidden))
        for step, field in places:
            step["input"][field] = f"${{{PARAMS}.{name}}}"

    for name, named in chosen.items():
        make_parameter(name, [place for each in named or [name] for place in _places(steps, each)])
    for (_, field), step in list(secret.items()):
        name = re.sub(r"\W|^(?=\d)", "_", field)[:50]
        make_parameter(f"{name}_{len(parameters) + 1}" if name in parameters else name, [(step, field)])
    for step in steps:
        if conceal(rest := [step.get("task"), step.get("criteria")], (), known) != rest:
            refuse(f"Step {step['id']} holds a secret outside its own input. Write this template by hand.")
    plan = state.plans[-1]
    return {"parameters": parameters, "steps": steps, "parallel": plan.parallel, "on_failure": plan.on_failure}


async def check_subtasks(bus: Bus, state: State) -> None:
    """Refuse a task if a model planned a sub-task of it. A template saves only its text, which the rules then plan."""
    for step in state.work:
        if isinstance(step, SubTaskStep) and step.subtask:
            journal = Journal(bus, state.caller, step.subtask)
            await journal.read()
            if (inner := journal.state()) is None:
                raise TaskyardError("not_found", f"The sub-task of step {step.id} has expired. Run the task again.")
            if inner.is_model_planned:
                advice = f"Save that sub-task, {step.subtask}, as a template of its own."
                raise TaskyardError("conflict", f"A model planned the sub-task of step {step.id}. {advice}")
            await check_subtasks(bus, inner)


def _steps(state: State) -> list[dict[str, Any]]:
    """The steps that succeeded. Each needs those of the model's round before it, as a tool's `requires` expects."""
    # A step that only fetched context for the model is kept if no other step meets some tool's `requires`.
    tools = [step.tool for step in state.tool_steps.values() if step.tool and not step.role]
    required = {normalize_name(name) for tool in tools for name in tool.requires}
    required -= {normalize_name(step.shown.capability or "") for step in state.work if step.succeeded}
    steps: list[Step] = []
    before: list[str] = []
    for plan in state.plans:
        ran = [
            step
            for step in (state.steps[shown.id] for shown in plan.steps)
            if step.succeeded and (step.role is None or normalize_name(step.shown.capability or "") in required)
        ]
        steps += (_step(step, before) for step in ran)
        before = [step.id for step in ran] or before
    documents: list[dict[str, Any]] = msgspec.to_builtins(steps)
    for step in every_step(documents):
        if "text" in step.get("task", {}):
            step["task"]["planner"] = "rules"
    return documents


def _step(step: StepState, before: list[str]) -> Step:
    shown = step.shown
    saved = Step(id=step.id, needs=list(dict.fromkeys([*shown.needs, *before])), budget=shown.budget)
    saved.criteria = shown.criteria if step.own_criteria else None
    match step:
        case ToolStep():
            saved.capability, saved.input = _call(step)
        case SubTaskStep():
            saved.task = msgspec.convert(step.written, Task)
        case EachStep() | PauseStep():
            saved = as_asked(step)
        case _:
            assert_never(step)
    return saved


def _call(step: ToolStep) -> tuple[str, dict[str, Any]]:
    """The capability and the input with which the step succeeded."""
    # With `semantic`, the task may have described the capability in words, so save the name that the tool has.
    offered = step.tool.capabilities if step.tool else []
    exact = not offered or normalize_name(step.capability) in map(normalize_name, offered)
    # A revised value that came from a reference suited that run's output alone, so the reference is kept.
    changes = {name: value for name, value in step.changes.items() if not _refers(step.written.get(name))}
    return step.capability if exact else offered[0], step.written | escape(changes)


def _places(steps: list[dict[str, Any]], named: str) -> list[Place]:
    inputs = {f"{step['id']}.{field}": (step, field) for step in steps for field in step.get("input", ())}
    found = [inputs[named]] if named in inputs else [place for place in inputs.values() if place[1] == named]
    found = [(step, field) for step, field in found if not _refers(step["input"][field])] or found
    if not found:
        hint = did_you_mean(named, inputs) or f" Its inputs are: {', '.join(list(inputs)[:40]) or 'none'}."
        refuse(f"The task has no input {named[:140]!r}.{hint}")
    return found


def _parameter(name: str, places: list[Place], catalog: Sequence[Manifest], *, secret: bool) -> dict[str, Any]:
    step, field = places[0]
    where = ", ".join(f"{step['id']}.{field}" for step, field in places)
    if any(_refers(step["input"][field]) for step, field in places):
        why = "holds a secret beside" if secret else "holds"
        refuse(f"{where} cannot be the parameter {name[:100]}: it {why} a reference, or is another parameter already.")
    if any(other["input"][key] != step["input"][field] for other, key in places):
        refuse(f"{where} had different values, so they cannot all be {name[:100]}. Name each as NAME=STEP.INPUT.")
    value = Filler({}, 0).fill(step["input"][field])
    schema = _schema(step["capability"], field, catalog)
    kind = TYPES.get(type(value), "string")
    if kind == "integer" and schema.get("type") != "integer":
        kind = "number"
    parameter = {"type": kind, "description": str(schema.get("description", ""))[:2000]}
    return parameter if secret else parameter | {"default": value}


def _schema(capability: str, field: str, catalog: Sequence[Manifest]) -> dict[str, Any]:
    for tool in tools_for(capability, catalog):
        fields = tool.input_schema.get("properties")
        if isinstance(fields, dict) and isinstance(schema := fields.get(field), dict):
            return schema
    return {}


def _secret_fields(step: StepState) -> set[str]:
    return {name for tool in step.route.tools for name in tool.secret} if isinstance(step, ToolStep) else set()


def _refers(value: Any) -> bool:
    return any(referred_paths(value, ""))
