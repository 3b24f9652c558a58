"""A task's first plan: the steps that it lists, or else the choice between the router's rules and a model."""

from collections.abc import Mapping, Sequence

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest, expression_inputs
from taskyard.contract.messages.routing import RouteReply
from taskyard.contract.task import Task
from taskyard.journal.state import State
from taskyard_planner.engine.inputs import Exporting, Inheritance, Planned
from taskyard_planner.engine.plan import calls_in
from taskyard_planner.engine.planning.one_call import MAX_REQUEST_CHARS


def as_listed(
    task: Task,
    routing: RouteReply,
    inherited: Inheritance,
    faults: Mapping[str, Error],
    catalog: Sequence[Manifest],
    *,
    by_model: bool,
) -> Planned:
    if inherited.needs_model and not by_model:
        cause = "A model chose the steps after that one, and would have to choose them anew, but this rerun has none."
        raise TaskyardError("no_tool", cause)
    if inherited.by_model and not by_model:
        routing.warnings.append(
            "A model planned this task, and this retry has none. It ran only the steps that were planned so far, "
            "which may not be all that was asked."
        )
    steps = task.steps or []
    inner = {call.capability for holder, _, call in calls_in(task) if holder is not task}
    return Planned(
        steps,
        task.parallel,
        routing,
        inherited,
        by_model=by_model,
        expressions=expression_inputs(sorted(inner), catalog) if inner else {},
        on_failure=task.on_failure,
        params=task.params,
        outer=task.outer,
        faults={name: fault for name, fault in faults.items() if name not in inherited.reused},
    )


def resumes_model(task: Task, inherited: Inheritance) -> bool:
    """Whether a retry goes on with a model's planning. If it did not, a task that was cut short would look whole."""
    return inherited.by_model and task.planner != "rules"


def wants_model(task: Task, routing: RouteReply, *, answers_model: bool) -> bool:
    """Whether a model should plan a text: on request, if the rules are unsure, or if the text answers its question.

    Rules know nothing of the caller's own tools, so they cannot be sure of a task that offers some.
    """
    is_sure = routing.sure and not task.tools
    return task.planner == "model" or (task.planner == "auto" and (answers_model or not is_sure))


def is_one_call(task: Task, routing: RouteReply, *, answers_model: bool) -> bool:
    """Whether a text that wants a model is simple enough for it to try one tool of the router's shortlist first."""
    is_short = len(task.text or "") <= MAX_REQUEST_CHARS
    return task.planner == "auto" and routing.simple and is_short and not (task.tools or answers_model)


def without_model(task: Task, model: Manifest | None) -> list[str]:
    """The warnings for a task that wants a model and may not have one."""
    if task.planner != "model":
        return []
    cause = f"it lacks the scope {model.scope}" if model else "this mesh has no model that plans"
    return [f"The task asked for a model's plan, but {cause}, so rules made the plan."]


def by_rules(state: State, routing: RouteReply, to_export: list[State]) -> Planned | Exporting:
    """The router's plan for a text. `to_export` has the thread's tasks whose data the text asks for, if it does."""
    if routing.error:
        raise TaskyardError(routing.error.code, " ".join([*routing.warnings, routing.error.message]))
    if to_export:
        return Exporting(to_export, routing.form)
    if routing.export:
        done, do = ("exported", "export") if routing.form == "csv" else ("shown", "show")
        routing.question = f"What should be {done}? Ask for the data first, and then {do} it on the same thread."
    return Planned(routing.steps, True, routing, number=len(state.plans))
