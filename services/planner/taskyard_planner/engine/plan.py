"""Makes the plan that the journal keeps, with its secrets set apart."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, assert_never

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages.routing import Route
from taskyard.contract.references import Filler, referred_paths
from taskyard.contract.result import PlanStep
from taskyard.contract.steps.needs import needs_of, steps_in
from taskyard.contract.task import Call, SignalWait, Sleep, Step, Task
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.telemetry.masking import MASK, KnownSecrets, conceal, scrub, secrets_in
from taskyard_planner.engine.inputs import Planned

_FLOW_FIELDS = ("if_", "for_each", "max_parallel", "sleep", "wait", "undo")
_flow_of, _NO_FLOW = operator.attrgetter(*_FLOW_FIELDS), (None,) * len(_FLOW_FIELDS)


def make_plan(state: State, planned: Planned) -> facts.Plan:
    inherited = planned.inherited
    routes = {name: _route(planned, name) for step in planned.steps for name in step.capabilities}
    fields = {name: {field for tool in route.tools for field in tool.secret} for name, route in routes.items()}
    known = set(inherited.known_secrets) | {
        Filler({}, 0).fill(secret)
        for step in planned.steps
        for call in (step.kind, step.undo)
        if isinstance(call, Call)
        for secret in secrets_in(call.input, fields[call.capability])
        if not any(referred_paths(secret, step.id))
    }
    hidden = KnownSecrets(known | state.known_secrets)

    def masked(step: Step, call: Call) -> dict[str, Any]:
        # Any field may be secret if no tool says which are, or if the input does not fit the tool.
        if not routes[call.capability].tools or (fields[call.capability] and step.id in planned.faults):
            return dict.fromkeys(call.input, MASK)
        return dict(conceal(call.input, fields[call.capability], hidden))

    shown_steps, templates, exact_steps = [], {}, {}
    for step in planned.steps:
        needs = [name for name in needs_of(step) if name not in planned.outer]
        shown = PlanStep(step.id, step.capability, {}, needs, budget=step.budget)
        written: dict[str, Any] = {}
        as_shown, may_take_secret = written, True
        match step.kind:
            case Call(capability, written) as call:
                tools = routes[capability].tools
                shown.criteria = tools[0].criteria if tools else []
                shown.input = as_shown = masked(step, call)
                may_take_secret = not tools or bool(fields[capability] or (step.undo and fields[step.undo.capability]))
            case Task() as task:
                written = msgspec.to_builtins(task)
                shown.task = as_shown = conceal(_outline(task), (), hidden)
            case Sleep() | SignalWait():
                pass
            case unknown:
                assert_never(unknown)
        if step.criteria is not None:
            shown.criteria = step.criteria
        if written != as_shown:
            templates[step.id] = written
        if _has_flow(step):
            exact = msgspec.structs.replace(shown, **{name: getattr(step, name) for name in _FLOW_FIELDS})
            shown = _masked_flow(exact, hidden, hides_list=may_take_secret and state.start.salted)
            shown.undo = step.undo and Call(step.undo.capability, masked(step, step.undo))
            if shown != exact:
                exact_steps[step.id] = exact
        shown_steps.append(shown)
    everywhere = [step for step, _ in steps_in(planned.steps)]
    has_workflow = any(tool.workflow for route in routes.values() for tool in route.tools)
    outputs = {name: output for name, output in inherited.outputs.items() if output != inherited.reused[name].output}
    secrets = facts.PlanSecrets(templates, outputs, sorted(known), exact_steps, planned.params, planned.outer)
    secrets.histories = inherited.histories
    return facts.Plan(
        steps=shown_steps,
        parallel=planned.parallel,
        on_failure=planned.on_failure,
        routes=routes,
        reused=inherited.reused,
        retried=inherited.subtasks,
        earlier_subtasks=inherited.earlier_subtasks,
        origin=inherited.origin,
        own_criteria=[step.id for step in planned.steps if step.criteria is not None],
        force=inherited.force,
        question=planned.routing.question,
        pending=planned.routing.pending,
        resets_subjects=planned.routing.resets_subjects,
        cues=planned.routing.cues,
        units=planned.routing.units,
        warnings=planned.routing.warnings,
        role=planned.role,
        by_model=planned.by_model,
        criteria=inherited.criteria,
        rejected=planned.rejected,
        artifacts=planned.artifacts,
        expressions=planned.expressions,
        faults={name: Error(fault.code, scrub(fault.message, hidden)) for name, fault in planned.faults.items()},
        blocked_by=_blocker(planned, routes),
        has_flow=planned.undoes or bool(state.start.tools) or has_workflow or any(map(_has_flow, everywhere)),
        has_undo=any(step.undo for step in everywhere),
        undoes=planned.undoes,
        times_undone=inherited.times_undone,
        keyed_by=inherited.keyed_by | dict.fromkeys(inherited.new_keys, state.start.run),
        effects=inherited.effects,
        secrets=msgspec.to_builtins(secrets) or None,
    )


def calls_in(task: Task) -> Iterator[tuple[Task, Step, Call]]:
    """Every call of a tool that a task lists, at any depth and undos too, with the task and the step that hold it."""
    for step in task.steps or ():
        if step.undo:
            yield task, step, step.undo
        match step.kind:
            case Call() as call:
                yield task, step, call
            case Task() as inner:
                yield from calls_in(inner)
            case Sleep() | SignalWait():
                pass
            case unknown:
                assert_never(unknown)


def is_costly(step: Step, routes: Mapping[str, Route]) -> bool:
    """Whether a step could change something, or take long. Nobody can tell of a sub-task before it is routed."""
    match step.kind:
        case Call(capability):
            return capability in routes and not all(tool.is_read_only for tool in routes[capability].tools)
        case Task() | Sleep() | SignalWait():
            return True
        case unknown:
            assert_never(unknown)


def _blocker(planned: Planned, routes: dict[str, Route]) -> str | None:
    """The first step that is sure to fail, if the others could leave the job half done."""
    left = [step for step in planned.steps if step.id not in planned.inherited.reused]
    doomed = {
        step.id: step
        for step in left
        if step.id in planned.faults or any(routes[name].error for name in step.capabilities)
    }
    if not doomed or planned.on_failure == "continue":
        return None
    writes = any(is_costly(step, routes) for step in left if step.id not in doomed)
    return next(iter(doomed)) if writes else None


def _route(planned: Planned, capability: str) -> Route:
    route = planned.routing.routes.get(capability) or Route()
    if route.tools or route.error:
        return route
    return Route(error=Error("no_tool", f"No tool offers {capability!r}. `taskyard list-tools` shows what is offered."))


def _has_flow(step: Step) -> bool:
    return _flow_of(step) != _NO_FLOW


def _masked_flow(exact: PlanStep, hidden: set[str], *, hides_list: bool) -> PlanStep:
    """The step with the secrets in its condition, its list and its wait masked."""
    shown = msgspec.structs.replace(
        exact, if_=conceal(exact.if_, (), hidden), for_each=conceal(exact.for_each, (), hidden)
    )
    if hides_list and isinstance(exact.for_each, list):
        shown.for_each = [MASK] * len(
            exact.for_each
        )  # Which part of an item is secret shows only once it is filled in.
    if wait := exact.wait:
        masked = {name: conceal(getattr(wait, name), (), hidden) for name in ("signal", "question")}
        shown.wait = msgspec.structs.replace(wait, **masked)
    return shown


def _outline(task: Task) -> dict[str, Any]:
    """A sub-task without its inputs and lists, which its own journal shows once they are routed."""
    outline: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(task, steps=None, params={}))
    for step in task.steps or ():
        whole = msgspec.to_builtins(msgspec.structs.replace(step, input={}, task=None))
        kept = {name: whole[name] for name in ("id", "capability", "if", "sleep", "wait") if name in whole}
        kept |= {"for_each": step.for_each} if isinstance(step.for_each, str) else {}
        kept |= {"undo": {"capability": step.undo.capability}} if step.undo else {}
        outline.setdefault("steps", []).append(kept | ({"task": _outline(step.task)} if step.task else {}))
    return outline
