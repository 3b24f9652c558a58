"""What a new task takes over from the one that it retries."""

import itertools
import re
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple, assert_never

from taskyard.contract.errors import TaskyardError
from taskyard.contract.task import Task
from taskyard.journal.facts import EarlierSubTask, Reused, UndosAdopted
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, SubTaskStep, ToolStep, WorkflowStep
from taskyard_planner.engine import undos
from taskyard_planner.engine.filling import origin_of
from taskyard_planner.engine.inputs import Inheritance
from taskyard_planner.engine.planning.histories import Histories
from taskyard_planner.engine.planning.reruns import Scope
from taskyard_planner.engine.steps.kinds import as_asked, changed_nothing, with_calls, with_items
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
    return [each for step in with_calls(old.work) for child in _children(old, step) for each in child.ids]


def ending_of(state: State, endings: Mapping[str, Ending]) -> Ending:
    completed = state.finish is not None and state.finish.status == "completed"
    afresh = undone_steps(state)
    names = _unsure(state, endings, afresh, _histories(state, afresh, force=False))
    unsure = [f"{step} of sub-task {state.task_id}" for step in names]
    return Ending(state.task_id, completed, changed_nothing(state), unsure)


def is_empty_retry(state: State) -> bool:
    """Whether a task is a retry that ended without running anything, so that the one before it still counts."""
    return bool(state.finish and state.start.retry_of and (state.plan is None or state.start.dry_run))


def check_own_retry(old: State) -> None:
    """Refuse a caller's retry of a sub-task if undos are about. Its parent would not know what it did, or owes."""
    if (parent := old.start.parent) and (old.has_undo or parent.has_undo):
        message = f"Task {old.task_id!r} is a sub-task in a plan with undos. Retry its parent, {parent.task_id!r}."
        raise TaskyardError("conflict", message)


def has_plan_to_take(task: Task, old: State) -> bool:
    """False if a sub-task must start from its own body. It raises if the old task cannot be retried."""
    name = repr(old.task_id)
    if old.finish is None:
        raise TaskyardError("conflict", f"Task {name} has not ended. Wait for it, or cancel it, before you retry it.")
    if task.is_rerun and (parent := old.start.parent):
        raise TaskyardError("conflict", f"Task {name} is a sub-task. Rerun its parent, {parent.task_id!r}.")
    if old.plan is None or old.plan.question or not old.work:
        if task.text is None and task.steps is None:
            raise TaskyardError("invalid_task", f"Task {name} ended without a whole plan. Send it again as a new task.")
        return False
    return True


def inherit(task: Task, old: State, endings: Mapping[str, Ending], rerun: Scope) -> tuple[Task, Inheritance]:
    """The old plan as a task, and the steps of it that need not run again. `effects` answers for those of `rerun`."""
    name, undone = repr(old.task_id), undone_steps(old)
    afresh = undone | rerun.again
    histories = _histories(old, afresh, force=task.force, but=rerun.again)
    if not task.force and histories.reactions:
        raise TaskyardError(
            "conflict",
            f"In task {name}, a workflow ran {', '.join(histories.reactions[:10])} after the call that failed, which "
            "may have taken back what it did before. A retry reuses all of those calls, and tries that one again. "
            'If that is right, retry with --force ("force": true). Otherwise send a new task.',
        )
    if not task.force and (unsure := list(_unsure(old, endings, afresh, histories, but=rerun.again))):
        raise TaskyardError(
            "outcome_unknown",
            f"In task {name}, {', '.join(unsure[:10])} may have taken effect, and is not safe to repeat. "
            'Check, and then retry with --force ("force": true).',
        )
    kept = [step for step in old.work if step.id not in afresh]
    left = list(with_items(step for step in kept if not step.succeeded))
    succeeded = [step for step in (*kept, *left) if step.succeeded]
    first, by_model = old.plans[0], any(plan.by_model for plan in old.plans)
    inheritance = Inheritance(
        reused={step.id: Reused(step.ran_on, old.shown_outputs[step.id]) for step in succeeded},
        outputs={step.id: old.outputs[step.id] for step in succeeded},
        known_secrets=sorted(old.known_secrets),
        subtasks={},
        earlier_subtasks={},
        # A model may give any new step an id that an earlier one had.
        origin=None if by_model and rerun.again else origin_of(old),
        force=task.force,
        by_model=by_model,
        criteria=criteria_of(old),
        times_undone=first.times_undone | {name: first.times_undone.get(name, 0) + 1 for name in undone},
        keyed_by=first.keyed_by,
        needs_model=bool(rerun.left_out),
        # After an undo, or in a rerun, a signal may be about an effect that is gone.
        # The sender of one that came back from a sub-task may have been told that it was too late.
        signals=[] if afresh else [each for key, each in old.mailbox.unread.items() if key not in old.mailbox.returned],
        histories=histories.by_step,
    )
    _pass_on_items(old, afresh, inheritance)
    for step in (*left, *histories.again):
        for child in _children(old, step):
            if (ending := child.ending(endings)) is None:
                continue
            if isinstance(step, SubTaskStep):
                inheritance.subtasks[step.id] = ending.task_id
            else:
                earlier = EarlierSubTask(key=child.key, completed=ending.completed, read_only=ending.read_only)
                inheritance.earlier_subtasks.setdefault(step.id, {})[ending.task_id] = earlier
    plan = next(plan for plan in reversed(old.plans) if not plan.undoes)
    again = Task(
        steps=[as_asked(step) for step in old.work if step.id not in rerun.left_out],
        parallel=plan.parallel,
        on_failure=task.on_failure or plan.on_failure,
        semantic=task.semantic or (old.start.text is None and any(route.choice for route in plan.routes.values())),
        planner=task.planner,
        params=old.first_secrets.params,
        outer=old.first_secrets.outer,
    )
    return again, inheritance


def top_level(name: str) -> str:
    """The step of the plan that an item, or a sub-task's step, belongs to."""
    return re.split(r"[.\[@~]", name)[0]


def undone_steps(old: State) -> set[str]:
    """The steps that owed an undo, and all that need them. A retry runs those afresh, and reuses nothing of them.

    In a plan in order, so are the later steps that changed nothing, such as a question about what was undone.
    """
    if old.finish is None or old.finish.status == "completed":
        return set()
    owing = (each.step if isinstance(each, UndosAdopted) else each.id for each in old.undoable if _has_undos(each))
    names = set(map(top_level, owing))
    if names and not old.plans[0].parallel:
        stands = {top_level(name) for name, _ in undos.standing(old)}
        later = itertools.dropwhile(lambda step: step.id not in names, old.work)
        names |= {step.id for step in later if step.succeeded and step.id not in stands}
    while more := {step.id for step in old.work if step.id not in names and names.intersection(step.shown.needs)}:
        names |= more
    return names


def _histories(old: State, afresh: Set[str], *, force: bool, but: Set[str] = frozenset()) -> Histories:
    """What the workflows that did not succeed, or were undone, take over."""
    histories = Histories(old, force)
    undone = [
        old.steps[each.step] if isinstance(each, UndosAdopted) else each for each in old.undoable if _has_undos(each)
    ]
    for step in with_items(old.work):
        top = top_level(step.id)
        if not isinstance(step, WorkflowStep) or top in but or not afresh.isdisjoint(step.shown.needs):
            continue
        if top not in afresh and not step.succeeded:
            histories.add(step, None)
        elif top in afresh and not step.succeeded:
            own = [each.index for each in undone if each.id.startswith((f"{step.id}.", f"{step.id}@"))]
            histories.add(step, min(own, default=None))
    return histories


def _has_undos(entry: StepState | UndosAdopted) -> bool:
    return not isinstance(entry, UndosAdopted) or bool(entry.undos)


def _pass_on_items(old: State, afresh: Set[str], inheritance: Inheritance) -> None:
    """Keep what the old task took over for the items of loops that it never reached, or they would run twice."""
    first, unreached = old.plans[0], {step.id for step in old.work if not step.succeeded} - afresh

    def is_kept(name: str) -> bool:
        return name not in old.steps and top_level(name) in unreached

    for name in filter(is_kept, first.reused):
        inheritance.reused[name] = first.reused[name]
        inheritance.outputs[name] = old.first_secrets.outputs.get(name, first.reused[name].output)
    unused = old.first_secrets.histories.items()
    inheritance.histories.update({name: each for name, each in unused if is_kept(name)})
    inheritance.subtasks.update({name: each for name, each in first.retried.items() if is_kept(name)})
    inheritance.earlier_subtasks.update({name: each for name, each in first.earlier_subtasks.items() if is_kept(name)})


def _unsure(
    old: State, endings: Mapping[str, Ending], afresh: Set[str], histories: Histories, but: Set[str] = frozenset()
) -> Iterator[str]:
    """The steps, at any depth, that may have taken effect and would run again."""
    undone = afresh - but
    standing = (name for name, _ in (undos.standing(old) if undone else ()) if top_level(name) in undone)
    yield from (name for name in standing if name not in histories.kept)
    for step in with_items(step for step in old.work if step.id in undone):
        retries = (child.ending(endings) for child in _children(old, step))
        yield from (
            each.task_id for each in retries if each and each.task_id not in step.subtasks and not each.read_only
        )
    for step in (*with_items(step for step in old.work if step.id not in afresh), *histories.again):
        if step.unsure and not isinstance(step, EachStep):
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
        case EachStep() | PauseStep():
            return []
        case _:
            assert_never(step)
