"""What a new task takes over from the one that it retries."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, assert_never

from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import Step, Task
from taskyard.journal.facts import EarlierSubTask, Reused
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, SubTaskStep, ToolStep
from taskyard_planner.engine.filling import origin_of
from taskyard_planner.engine.inputs import Inheritance
from taskyard_planner.engine.steps.kinds import changed_nothing, rules_for
from taskyard_planner.model.rounds import criteria_of


class Ending(NamedTuple):
    """How a sub-task of the old task ended, or its latest retry, if it has been retried by itself."""

    task_id: str
    completed: bool
    read_only: bool
    unsure: list[str]


class _Child(NamedTuple):
    """A sub-task that a step has on record."""

    ids: list[str]
    """Its id, and then that of the one which it retries, in case it never started."""
    key: str
    had_effect: bool
    """Whether one of them is known to have started, and may have changed something."""

    def ending(self, endings: Mapping[str, Ending]) -> Ending | None:
        return next((endings[each] for each in self.ids if each in endings), None)


def subtasks_to_read(old: State) -> list[str]:
    """The sub-tasks whose endings `inherit` and `ending_of` need. Those with no journal are left out of them."""
    return [each for step in old.work for child in _children(old, step) for each in child.ids]


def ending_of(state: State, endings: Mapping[str, Ending]) -> Ending:
    completed = state.finish is not None and state.finish.status == "completed"
    unsure = [f"{step} of sub-task {state.task_id}" for step in _unsure(state, endings)]
    return Ending(state.task_id, completed, changed_nothing(state), unsure)


def is_empty_retry(state: State) -> bool:
    """Whether a task is a retry that ended without running anything, so that the one before it still counts."""
    return bool(state.finish and state.start.retry_of and (state.plan is None or state.start.dry_run))


def inherit(task: Task, old: State, endings: Mapping[str, Ending]) -> tuple[Task, Inheritance]:
    """The old plan as a task, and the steps of it that need not run again."""
    name = repr(old.task_id)
    if old.finish is None:
        raise TaskyardError("conflict", f"Task {name} has not ended. Wait for it, or cancel it, before you retry it.")
    if old.plan is None or old.plan.question or not old.work:
        if task.text is None and task.steps is None:
            raise TaskyardError("invalid_task", f"Task {name} ended without a whole plan. Send it again as a new task.")
        return task, Inheritance()
    if not task.force and (unsure := list(_unsure(old, endings))):
        raise TaskyardError(
            "outcome_unknown",
            f"In task {name}, {', '.join(unsure[:10])} may have taken effect, and is not safe to repeat. "
            'Check, and then retry with --force ("force": true).',
        )
    succeeded = [step for step in old.work if step.succeeded]
    inheritance = Inheritance(
        reused={step.id: Reused(step.ran_on, old.shown_outputs[step.id]) for step in succeeded},
        outputs={step.id: old.outputs[step.id] for step in succeeded},
        known_secrets=sorted(old.known_secrets),
        subtasks={},
        earlier_subtasks={},
        origin=origin_of(old),
        force=task.force,
        by_model=any(plan.by_model for plan in old.plans),
        criteria=criteria_of(old),
    )
    for step in old.work:
        for child in _children(old, step):
            if (ending := child.ending(endings)) is None:
                continue
            if isinstance(step, SubTaskStep):
                inheritance.subtasks[step.id] = ending.task_id
            else:
                earlier = EarlierSubTask(key=child.key, completed=ending.completed, read_only=ending.read_only)
                inheritance.earlier_subtasks.setdefault(step.id, {})[ending.task_id] = earlier
    again = Task(
        steps=[_as_asked(step) for step in old.work],
        parallel=old.plan.parallel,
        on_failure=task.on_failure or old.plan.on_failure,
        semantic=task.semantic or (old.start.text is None and any(route.choice for route in old.plan.routes.values())),
    )
    return again, inheritance


def _as_asked(before: StepState) -> Step:
    shown, step = before.shown, rules_for(before).as_asked()
    step.id, step.needs, step.budget = shown.id, shown.needs, shown.budget
    step.criteria = shown.criteria if before.own_criteria else None
    return step


def _unsure(old: State, endings: Mapping[str, Ending]) -> Iterator[str]:
    """The steps, at any depth, that may have taken effect and would run again."""
    for step in old.work:
        if step.unsure:
            yield step.id
        for child in _children(old, step):
            if ending := child.ending(endings):
                yield from ending.unsure
            elif child.had_effect:
                yield f"the expired sub-task {child.ids[-1]}"


def _children(old: State, step: StepState) -> list[_Child]:
    """The sub-tasks of a step that would run again."""
    if step.succeeded:
        return []
    match step:
        case ToolStep():
            return [
                _Child(
                    list(filter(None, (subtask, spawned.retry_of))),
                    spawned.key,
                    not spawned.read_only and (spawned.ended or spawned.retry_of is not None),
                )
                for subtask, spawned in step.spawned.items()
            ]
        case SubTaskStep():
            ids = list(filter(None, (step.subtask, old.plans[0].retried.get(step.id))))
            started = old.shown_outputs.get(step.id, {}).get("status", "rejected") != "rejected"
            return [_Child(ids, "", started or step.id in old.plans[0].retried)] if ids else []
        case _:
            assert_never(step)
