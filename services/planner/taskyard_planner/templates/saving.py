"""Makes a template's document from a completed task."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from taskyard.bus.connection import Bus
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Route
from taskyard.contract.references import Filler, escape, referred_paths
from taskyard.contract.result import Outcome, PlanStep
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Call, Step
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState, SubTaskStep, ToolStep
from taskyard.journal.store import Journal
from taskyard.telemetry.masking import conceal
from taskyard_planner.engine.steps.kinds import as_asked, with_items
from taskyard_planner.templates.secrets import literal_secrets, secret_items
from taskyard_planner.templates.template import PARAMS, TYPES, every_step, read_by_conditions, refuse, tools_for


class _Place(NamedTuple):
    """A value in a step that can become a parameter."""

    step: str
    field: str
    holder: dict[str, Any]
    capability: str | None = None
    """That of the call, if the value is an input."""
    in_undo: bool = False

    @property
    def name(self) -> str:
        return f"{self.step}.undo.{self.field}" if self.in_undo else f"{self.step}.{self.field}"

    @property
    def value(self) -> Any:
        return self.holder[self.field]


def document_of(state: State, chosen: Mapping[str, Sequence[str]], catalog: Sequence[Manifest]) -> dict[str, Any]:
    """`chosen` gives each parameter's places, as `step.input`, or as `input` for every step that has it."""
    if state.finish is None or state.finish.status != "completed":
        status = state.finish.status if state.finish else "not finished"
        raise TaskyardError("conflict", f"Task {state.task_id!r} is {status}. Only a completed task can be saved.")
    if own := next((step.call.tool for step in state.tool_steps.values() if step.call), None):
        raise TaskyardError(
            "conflict", f"The caller itself ran {own}, and a template can use only the catalog's tools."
        )
    if state.finish and state.finish.erased:
        raise TaskyardError("conflict", f"{state.finish.answer} It has no plan to save.")
    _check_rounds(state)
    steps = _steps(state)
    if not steps:
        raise TaskyardError("conflict", f"Task {state.task_id!r} ran no tool, so it has no plan to save.")
    known, given = state.known_secrets, state.first_secrets.params
    everywhere = [place for step in steps for place in _places_in(step)]
    by_id = {step["id"]: step for step in steps}
    secret = {place.name: place for place in everywhere if _is_secret(place, by_id[place.step], state, catalog)}
    read = [name for name in given if any(path[:1] in ([], [name]) for path in read_by_conditions(steps))]
    parameters = {
        name: _declared(given[name], {}, secret=conceal(given[name], (), known) != given[name]) for name in read
    }

    def make_parameter(name: str, places: list[_Place]) -> None:
        hidden = [secret.pop(place.name, None) for place in places]
        parameters[name] = _parameter(name, places, catalog, secret=any(hidden))
        if name in read and Filler({}, 0).fill(places[0].value) != given[name]:
            refuse(f"{places[0].name} cannot be the parameter {name[:100]}: a condition had another value for that.")
        for place in places:
            place.holder[place.field] = f"${{{PARAMS}.{name}}}"

    for name, named in chosen.items():
        # The name alone may stand for a value that only conditions read.
        named = [each for each in named or [name] if not (each == name in read) or _matches(everywhere, each)]
        if named:
            make_parameter(name, [place for each in named for place in _places(everywhere, each)])
    while secret:
        place = next(iter(secret.values()))
        name = re.sub(r"\W|^(?=\d)", "_", place.field)[:50]
        make_parameter(f"{name}_{len(parameters) + 1}" if name in parameters else name, _with_undo(everywhere, [place]))
    for step in steps:
        if conceal(rest := [step.get(field) for field in ("task", "criteria", "if", "wait")], (), known) != rest:
            refuse(f"Step {step['id']} holds a secret outside its own input. Write this template by hand.")
    plan = state.plans[-1]
    return {"parameters": parameters, "steps": steps, "parallel": plan.parallel, "on_failure": plan.on_failure}


async def check_subtasks(bus: Bus, state: State) -> None:
    """Refuse a task if a model planned a sub-task of it. A template saves only its text, which the rules then plan."""
    with_text = [step for step in state.work if step.shown.task and _has_text(step.written)]
    for step in with_items(with_text):
        if isinstance(step, SubTaskStep) and step.subtask:
            journal = Journal(bus, state.caller, step.subtask)
            await journal.read()
            if (inner := journal.state()) is None:
                raise TaskyardError("not_found", f"The sub-task of step {step.id} has expired. Run the task again.")
            if inner.is_model_planned:
                advice = f"Save that sub-task, {step.subtask}, as a template of its own."
                raise TaskyardError("conflict", f"A model planned the sub-task of step {step.id}. {advice}")
            await check_subtasks(bus, inner)


def _check_rounds(state: State) -> None:
    """Refuse a model's plan in which one round makes up for what another's condition or loop left out.

    The model chose the later step by what it had seen. On other data both would run, and have the effect twice.
    """
    earlier: dict[str, PlanStep] = {}
    for plan in (plan for plan in state.plans if plan.by_model):
        calls = [
            (tool.name, step)
            for step in plan.steps
            if step.capability
            for tool in plan.routes[step.capability].tools
            if not tool.is_read_only
        ]
        for tool, step in calls:
            if (twin := earlier.get(tool)) and any(each.if_ or each.for_each is not None for each in (twin, step)):
                message = f"A model called {tool} in {twin.id}, and then in {step.id} by what that had done."
                raise TaskyardError("conflict", f"{message} On other data both could act. Write this template by hand.")
        # A step with a condition or a loop is the one to remember.
        earlier |= {tool: step for tool, step in calls if tool not in earlier or step.if_ or step.for_each is not None}


def _has_text(task: dict[str, Any]) -> bool:
    return any("text" in step.get("task", {}) for step in every_step([{"task": task}]))


def _steps(state: State) -> list[dict[str, Any]]:
    """The steps that did not fail. Each needs those of the model's round before it, as a tool's `requires` expects."""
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
            if step.outcome in (Outcome.SUCCEEDED, Outcome.NOT_TAKEN)
            and (step.role is None or normalize_name(step.shown.capability or "") in required)
        ]
        steps += (_step(step, before) for step in ran)
        before = [step.id for step in ran] or before
    documents: list[dict[str, Any]] = msgspec.to_builtins(steps)
    for step in every_step(documents):
        if "text" in step.get("task", {}):
            step["task"]["planner"] = "rules"
        # A task takes these as they stand, where a template fills them in.
        for part, field in (("wait", "schema"), ("task", "params"), ("task", "labels")):
            if field in step.get(part, {}):
                step[part][field] = escape(step[part][field])
    return documents


def _step(step: StepState, before: list[str]) -> Step:
    saved = as_asked(step)
    saved.needs = list(dict.fromkeys([*saved.needs, *before]))
    if isinstance(step, ToolStep):
        # A revised value that came from a reference suited that run's output alone, so the reference is kept.
        changes = {name: value for name, value in step.changes.items() if not _refers(step.written.get(name))}
        saved.capability = _offered_as(step.capability, step.tool.capabilities if step.tool else [])
        saved.input = step.written | escape(changes)
    elif isinstance(step, EachStep) and saved.capability:
        saved.capability = _offered_as(saved.capability, _first_offers(step.route))
    if saved.undo:
        saved.undo = Call(_offered_as(saved.undo.capability, _first_offers(step.undo_route)), saved.undo.input)
    return saved


def _offered_as(capability: str, offered: Sequence[str]) -> str:
    """With `semantic`, the task may have described a capability in words, so save the name that its tool has."""
    return capability if not offered or normalize_name(capability) in map(normalize_name, offered) else offered[0]


def _first_offers(route: Route | None) -> Sequence[str]:
    return route.tools[0].capabilities if route and route.tools else []


def _places_in(step: dict[str, Any]) -> Iterator[_Place]:
    given, undo = step.get("input", {}), step.get("undo", {})
    yield from (_Place(step["id"], field, given, step["capability"]) for field in given)
    yield from (_Place(step["id"], field, undo["input"], undo["capability"], True) for field in undo.get("input", ()))
    for holder, fields in ((step, ("for_each", "max_parallel", "sleep")), (step.get("wait", {}), ("timeout",))):
        yield from (_Place(step["id"], field, holder) for field in fields if field in holder and field not in given)


def _is_secret(place: _Place, step: dict[str, Any], state: State, catalog: Sequence[Manifest]) -> bool:
    if conceal(place.value, (), state.known_secrets) != place.value:
        return True
    if place.capability is None:
        return place.field == "for_each" and any(True for _ in secret_items(step, catalog))
    ran = state.steps[place.step]
    route = ran.undo_route if place.in_undo else ran.route if isinstance(ran, ToolStep | EachStep) else None
    fields = {name for tool in (route.tools if route else ()) for name in tool.secret}
    return any(True for _ in literal_secrets({place.field: place.value}, fields))


def _matches(places: list[_Place], named: str) -> list[_Place]:
    exact = [place for place in places if place.name == named]
    by_field = [place for place in places if place.field == named]
    return exact or [place for place in by_field if place.capability] or by_field


def _places(places: list[_Place], named: str) -> list[_Place]:
    found = _matches(places, named)
    if not found:
        names = [place.name for place in places]
        hint = did_you_mean(named, names) or f" Its inputs are: {', '.join(names[:40]) or 'none'}."
        refuse(f"The task has no input {named[:140]!r}.{hint}")
    return _with_undo(places, [place for place in found if not _refers(place.value)] or found)


def _with_undo(places: list[_Place], found: list[_Place]) -> list[_Place]:
    """Add the inputs of their undos that repeat them. Left fixed, one would take back the saved task's effect."""
    inputs = [place for place in found if place.capability and not place.in_undo]

    def repeats(undo: _Place, place: _Place) -> bool:
        is_named_alike = undo.field == place.field or isinstance(place.value, str)
        return undo.step == place.step and is_named_alike and undo.value == place.value

    undos = [undo for undo in places if undo.in_undo and any(repeats(undo, place) for place in inputs)]
    return list({place.name: place for place in (*found, *undos)}.values())


def _parameter(name: str, places: list[_Place], catalog: Sequence[Manifest], *, secret: bool) -> dict[str, Any]:
    first, where = places[0], ", ".join(place.name for place in places)
    if any(_refers(place.value) for place in places):
        why = "holds a secret beside" if secret else "holds"
        refuse(f"{where} cannot be the parameter {name[:100]}: it {why} a reference, or is another parameter already.")
    if any(place.value != first.value for place in places):
        refuse(f"{where} had different values, so they cannot all be {name[:100]}. Name each as NAME=STEP.INPUT.")
    if first.capability:
        schema = _schema(first.capability, first.field, catalog)
    else:
        schema = {"type": "integer"} if first.field == "max_parallel" else {}
    return _declared(Filler({}, 0).fill(first.value), schema, secret=secret)


def _declared(value: Any, schema: dict[str, Any], *, secret: bool) -> dict[str, Any]:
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


def _refers(value: Any) -> bool:
    return any(referred_paths(value, ""))
