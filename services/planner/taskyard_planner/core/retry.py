"""What a new task takes over from the one that it retries."""

import msgspec

from taskyard.contract import Step, Task
from taskyard.errors import TaskyardError
from taskyard.journal.facts import Reused
from taskyard.journal.state import State
from taskyard_planner.core.signals import Inheritance
from taskyard_planner.core.steering import criteria_of


def inherit(task: Task, old: State) -> tuple[Task, Inheritance]:
    """The old plan as a task, and the steps of it that need not run again."""
    name = repr(old.task_id)
    if old.finish is None:
        raise TaskyardError("conflict", f"Task {name} has not ended. Wait for it, or cancel it, before you retry it.")
    if old.plan is None or old.plan.question or not old.work:
        if task.text is None and task.steps is None:
            raise TaskyardError("invalid_task", f"Task {name} ended without a whole plan. Send it again as a new task.")
        return task, Inheritance()
    if not task.force and (unsure := [step.id for step in old.work if step.unsure]):
        raise TaskyardError(
            "outcome_unknown",
            f"In task {name}, {', '.join(unsure[:10])} may have taken effect, and is not safe to repeat. "
            'Check, and then retry with --force ("force": true).',
        )
    steps = [
        Step(id=step.id, capability=step.shown.capability, needs=step.shown.needs, budget=step.shown.budget)
        for step in old.work
    ]
    for step, before in zip(steps, old.work, strict=True):
        step.criteria = before.shown.criteria if before.own_criteria else None
        if step.capability:
            step.input = before.template
        else:
            step.task = msgspec.convert(before.template, Task)
    succeeded = [step for step in old.work if step.success]
    failed_subtasks = {
        step.id: step.subtask
        for step in old.work
        if step.subtask and not step.success and old.shown_outputs.get(step.id, {}).get("status") != "rejected"
    }
    inheritance = Inheritance(
        reused={step.id: Reused(step.ran_on, old.shown_outputs[step.id]) for step in succeeded},
        outputs={step.id: old.outputs[step.id] for step in succeeded},
        known_secrets=sorted(old.known_secrets),
        subtasks=old.plan.retried | failed_subtasks,
        force=task.force,
        by_model=any(plan.by_model for plan in old.plans),
        criteria=criteria_of(old),
    )
    semantic = old.start.text is None and any(route.choice for route in old.plan.routes.values())
    on_failure = task.on_failure or old.plan.on_failure
    return Task(
        steps=steps, parallel=old.plan.parallel, on_failure=on_failure, semantic=task.semantic or semantic
    ), inheritance
