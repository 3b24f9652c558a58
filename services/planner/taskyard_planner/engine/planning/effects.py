"""Which steps have had an effect in a task's retries and reruns, so that none is repeated without `force`."""

from collections.abc import Iterator, Mapping, Set

from taskyard.contract.errors import TaskyardError
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, SubTaskStep, ToolStep, WorkflowStep
from taskyard_planner.engine import undos
from taskyard_planner.engine.planning.inheritance import top_level

_MOST_NAMED = 20


def standing(state: State) -> Iterator[tuple[str, list[str]]]:
    """Each step of a finished task's plan whose effect may stand, perhaps more than once.

    If sub-tasks come with it, the step has changed something only if one of those has.
    """
    for name, _ in undos.standing(state):
        yield top_level(name), _subtasks(state, name)
    # What it took over for steps that it never reached.
    for name in state.first_secrets.histories:
        if not isinstance(step := state.steps.get(name), WorkflowStep) or step.inherited:
            yield top_level(name), []
    for name, earlier in state.plans[0].earlier_subtasks.items() if state.plans else ():
        if name not in state.steps and not all(each.read_only for each in earlier.values()):
            yield top_level(name), []


def _subtasks(state: State, name: str) -> list[str]:
    step, output = state.steps.get(name), state.shown_outputs.get(name)
    if isinstance(step, SubTaskStep):
        started = output["task_id"] if output and output.get("status") != "rejected" else None
        return list(filter(None, [started or state.plans[0].retried.get(name) or step.subtask]))
    if isinstance(step, EachStep) and step.route is None and step.succeeded and output:
        return [item["task_id"] for item in output["items"]]
    return []


def hidden_once_reused(state: State) -> set[str]:
    """The steps whose tools only read, but whose sub-tasks or calls changed something. A retry has only the output."""
    return {
        step.id
        for step in state.work
        if step.succeeded
        and isinstance(step, ToolStep | EachStep)
        and step.route
        and all(tool.is_read_only for tool in step.route.tools)
    }.intersection(name for name, _ in standing(state))


def refuse_repeats(effects: Mapping[str, str], harmless: Set[str]) -> None:
    """`effects` gives the task in which each step had its effect. The `harmless` steps will not run."""
    repeats = [f"{step} (in task {task_id!r})" for step, task_id in effects.items() if step not in harmless]
    if repeats:
        more = f" and {len(repeats) - _MOST_NAMED:,} more" if len(repeats) > _MOST_NAMED else ""
        raise TaskyardError(
            "conflict",
            f"This would repeat steps that have taken effect, or may have: {', '.join(repeats[:_MOST_NAMED])}{more}. "
            'Nothing was run. To repeat them, add --force ("force": true).',
        )
