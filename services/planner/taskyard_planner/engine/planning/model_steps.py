"""The steps that a model's round adds to a task: those that ask the model, and those that it proposed."""

from collections.abc import Sequence

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import Prompt, Proposal
from taskyard.contract.messages.routing import Choice, Route, RouteReply
from taskyard.contract.references import escape
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Budget, Step
from taskyard.journal.state import State
from taskyard_planner.engine.inputs import Limits, Planned
from taskyard_planner.model import prompt, rounds
from taskyard_planner.model.prompt import Allowed, Toolbox
from taskyard_planner.model.validation import validate

_BY_MODEL = Choice(reason="The model chose it.")
_FOR_MODEL = Choice(reason="The task is planned by a model.")


def context_tools(state: State, catalog: Sequence[Manifest], limits: Limits) -> dict[str, list[Manifest]]:
    """The tools for each capability that is to run before a model's first plan."""
    names = () if state.start.dry_run else limits.context_tools
    return {name: prompt.by_capability(catalog).get(normalize_name(name), []) for name in names}


def for_context(state: State, wanted: dict[str, list[Manifest]], allowed: Allowed) -> Planned:
    """A step for each context tool that the policy allows. Its one required input, if any, gets the request."""
    steps: list[Step] = []
    routing = RouteReply()
    for name, tools in wanted.items():
        if not tools:
            routing.warnings.append(f"No tool offers the context provider {name!r} (TASKYARD_CONTEXT_TOOLS).")
        elif allowed.first(tools):
            fields = dict.fromkeys(tools[0].input_schema.get("required", [])[:1], escape(prompt.request(state)))
            steps.append(Step(id=f"context:{len(steps) + 1}", capability=name, input=fields))
            routing.routes[name] = _route(tools, _FOR_MODEL)
    return Planned(steps, True, routing, number=len(state.plans), role="context")


def to_ask(
    state: State, ask: rounds.Ask, tool: Manifest, shown: Prompt, box: Toolbox, now: float, limits: Limits
) -> Planned:
    """The one step that asks the model to fill, plan, review or answer, or leaves the results to an operator."""
    budget = None
    if ask.role == "escalate":
        given = {"request": shown.request, "reason": ask.feedback, "criteria": shown.criteria}
    else:
        given = {"brief": msgspec.to_builtins(shown)}
        # Half of the time that is left, so that the task can go on without a model that hangs.
        if 0 < (half := round((state.deadline - now) / 2, 1)) < limits.model_wait_seconds:
            budget = Budget(seconds=half)
    count = 1 + sum(step.role == ask.role for step in state.steps.values())
    return Planned(
        [Step(id=f"{ask.role}:{count}", capability=tool.name, input=escape(given), budget=budget)],
        True,
        RouteReply(routes={tool.name: _route([tool], _FOR_MODEL)}),
        number=len(state.plans),
        role=ask.role,
        rejected=ask.feedback if ask.rejected else None,
        artifacts=box.artifacts(prompt.followed_skills(state)) if ask.role == "answer" else {},
    )


def proposed(state: State, proposal: Proposal, box: Toolbox, allowed: Allowed, limits: Limits) -> Planned | rounds.Move:
    """The model's own steps, or the next move if there are none or they are not valid."""
    most = limits.max_model_rounds
    if unknown := next((name for name in proposal.skills if name not in box.skills), None):
        return rounds.send_back(state, most, f"There is no skill {unknown[:80]!r}.")
    if not box.loaded.issuperset(proposal.skills):
        loaded = "The skills that you named are loaded, and none of your steps has run. Plan with their instructions."
        return rounds.plan_again(state, most, loaded)
    # The model saw the first tool that the policy allows. A step with none goes on, to be denied on the record.
    tools = {key: allowed.first(box.tools[key]) or box.tools[key][0] for key in box.used_by(proposal)}
    try:
        steps = validate(proposal, state, tools, box.tools_for(box.tools))
    except TaskyardError as error:
        return rounds.send_back(state, most, error.message)
    if len(state.work) + len(steps) > limits.max_steps:
        message = f"The model's plan passes {limits.max_steps:,} steps (TASKYARD_MAX_STEPS)."
        return rounds.give_up(state, Error("over_budget", message))
    if not steps and not state.start.dry_run:
        return rounds.Ask("review" if state.work else "answer")
    routes = {name: _route(box.tools[normalize_name(name)], _BY_MODEL) for step in steps if (name := step.capability)}
    return Planned(steps, True, RouteReply(routes=routes), number=len(state.plans), by_model=True)


def _route(tools: list[Manifest], choice: Choice) -> Route:
    return Route(tools=[tool.ref() for tool in tools], choice=choice)
