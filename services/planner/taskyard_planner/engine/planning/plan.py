"""Makes the plan that the journal keeps, with its secrets set apart."""

from collections.abc import Iterator, Mapping
from typing import Any, assert_never

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import Route
from taskyard.contract.references import Filler, referred_paths
from taskyard.contract.result import PlanStep
from taskyard.contract.steps.needs import needs_of
from taskyard.contract.task import Call, Step, Task
from taskyard.journal import facts
from taskyard.telemetry.masking import MASK, conceal, scrub, secrets_in
from taskyard_planner.engine.inputs import Planned


def make_plan(planned: Planned, inherited_secrets: set[str]) -> facts.Plan:
    inherited = planned.inherited
    routes = {name: _route(planned, name) for step in planned.steps if (name := step.capability)}
    fields = {name: {field for tool in route.tools for field in tool.secret} for name, route in routes.items()}
    known = set(inherited.known_secrets) | {
        Filler({}, 0).fill(secret)
        for step in planned.steps
        for secret in secrets_in(step.input, fields.get(step.capability or "", ()))
        if not any(referred_paths(secret, step.id))
    }
    hidden = known | inherited_secrets
    shown_steps, templates = [], {}
    for step in planned.steps:
        shown = PlanStep(step.id, step.capability, {}, needs_of(step), budget=step.budget)
        match step.kind:
            case Call(capability, written):
                tools = routes[capability].tools
                shown.criteria = tools[0].criteria if tools else []
                if tools and not (fields[capability] and step.id in planned.faults):
                    shown.input = as_shown = conceal(written, fields[capability], hidden)
                else:
                    # Any field may be secret if no tool says which are, or if the input does not fit the tool.
                    shown.input = as_shown = dict.fromkeys(written, MASK)
            case Task() as task:
                written = msgspec.to_builtins(task)
                shown.task = as_shown = conceal(_outline(task), (), hidden)
            case unknown:
                assert_never(unknown)
        if step.criteria is not None:
            shown.criteria = step.criteria
        if written != as_shown:
            templates[step.id] = written
        shown_steps.append(shown)
    outputs = {name: output for name, output in inherited.outputs.items() if output != inherited.reused[name].output}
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
        warnings=planned.routing.warnings,
        role=planned.role,
        by_model=planned.by_model,
        criteria=inherited.criteria,
        rejected=planned.rejected,
        artifacts=planned.artifacts,
        expressions=planned.expressions,
        faults={name: Error(fault.code, scrub(fault.message, hidden)) for name, fault in planned.faults.items()},
        blocked_by=_blocker(planned, routes),
        secrets=msgspec.to_builtins(facts.PlanSecrets(templates, outputs, sorted(known))) or None,
    )


def calls_in(task: Task) -> Iterator[tuple[Task, Step, Call]]:
    """Every call of a tool that a task lists, at any depth, with the task and the step that hold it."""
    for step in task.steps or ():
        match step.kind:
            case Call() as call:
                yield task, step, call
            case Task() as inner:
                yield from calls_in(inner)
            case unknown:
                assert_never(unknown)


def may_write(step: Step, routes: Mapping[str, Route]) -> bool:
    """Whether a step could change something. Nobody can tell of a sub-task before it is routed."""
    match step.kind:
        case Call(capability):
            return capability in routes and not all(tool.is_read_only for tool in routes[capability].tools)
        case Task():
            return True
        case unknown:
            assert_never(unknown)


def _blocker(planned: Planned, routes: dict[str, Route]) -> str | None:
    """The first step that is sure to fail, if the others could leave the job half done."""
    left = [step for step in planned.steps if step.id not in planned.inherited.reused]
    doomed = {
        step.id: step
        for step in left
        if step.id in planned.faults or (step.capability and routes[step.capability].error)
    }
    if not doomed or planned.on_failure == "continue":
        return None
    writes = any(may_write(step, routes) for step in left if step.id not in doomed)
    return next(iter(doomed)) if writes else None


def _route(planned: Planned, capability: str) -> Route:
    route = planned.routing.routes.get(capability) or Route()
    if route.tools or route.error:
        return route
    return Route(error=Error("no_tool", f"No tool offers {capability!r}. `taskyard list-tools` shows what is offered."))


def _outline(task: Task) -> dict[str, Any]:
    """A sub-task without its inputs, which its own journal shows once they are routed."""
    outline: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(task, steps=None))
    for step in task.steps or ():
        match step.kind:
            case Call(capability):
                outline.setdefault("steps", []).append({"id": step.id, "capability": capability})
            case Task() as inner:
                outline.setdefault("steps", []).append({"id": step.id, "task": _outline(inner)})
            case unknown:
                assert_never(unknown)
    return outline
