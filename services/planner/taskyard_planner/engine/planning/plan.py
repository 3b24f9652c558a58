"""Makes the plan that the journal keeps, with its secrets set apart."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages import Route
from taskyard.contract.references import Filler, needs_of, referred_steps
from taskyard.contract.result import PlanStep
from taskyard.contract.task import Step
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
        if not any(referred_steps(secret, step.id))
    }
    hidden = known | inherited_secrets
    shown_steps, templates = [], {}
    for step in planned.steps:
        shown = PlanStep(step.id, step.capability, {}, needs_of(step), budget=step.budget)
        tools = routes[step.capability].tools if step.capability else []
        shown.criteria = step.criteria if step.criteria is not None else tools[0].criteria if tools else []
        if step.task is not None:
            template = msgspec.to_builtins(step.task)
            shown.task = conceal(_outline(step), (), hidden)
        elif step.capability and tools and not (fields[step.capability] and step.id in planned.faults):
            template = step.input
            shown.input = conceal(template, fields[step.capability], hidden)
        else:
            # Any field may be secret if there is no tool to say which are, or if the input does not fit the tool.
            template = step.input
            shown.input = dict.fromkeys(template, MASK)
        if template != (shown.input if shown.task is None else shown.task):
            templates[step.id] = template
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


def subtask_capabilities(steps: Iterable[Step]) -> Iterator[str]:
    """The capabilities that the steps' sub-tasks use, at any depth."""
    for step in steps:
        inner = (step.task.steps or []) if step.task else []
        yield from (each.capability for each in inner if each.capability)
        yield from subtask_capabilities(inner)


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
    others = (step for step in left if step.id not in doomed)
    writes = any(
        not step.capability or not all(tool.is_read_only for tool in routes[step.capability].tools) for step in others
    )
    return next(iter(doomed)) if writes else None


def _route(planned: Planned, capability: str) -> Route:
    route = planned.routing.routes.get(capability) or Route()
    if route.tools or route.error:
        return route
    return Route(error=Error("no_tool", f"No tool offers {capability!r}. `taskyard list-tools` shows what is offered."))


def _outline(step: Step) -> dict[str, Any]:
    """A sub-task without its inputs, which its own journal shows once they are routed."""
    assert step.task is not None
    outline: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(step.task, steps=None))
    if step.task.steps:
        outline["steps"] = [
            {"id": inner.id, **({"task": _outline(inner)} if inner.task else {"capability": inner.capability})}
            for inner in step.task.steps
        ]
    return outline
