"""Which of a workflow's calls a retry takes over.

A call that succeeded is kept. So is a failure that the workflow went on from, since the calls after it depend on it.
The failure that ended the workflow is tried again. So is every call from the first that was undone.

A retry needs `force` if the workflow changed something after that failure, as a compensating `except` block or a race's
loser does, since the calls that it would reuse may have been taken back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.messages.workflows import GIVEN_UP, branch_of
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import CallState, PauseStep, StepState, ToolStep, WorkflowStep
from taskyard_planner.engine.steps.kinds import rules_for, with_calls

_NOT_AWAITED = Error("skipped", GIVEN_UP)


@dataclass(slots=True)
class Histories:
    """What a retry takes from the workflows of one task."""

    old: State
    force: bool
    by_step: dict[str, facts.History] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)
    """The ids of the calls that do not run again, at any depth."""
    again: list[StepState] = field(default_factory=list)
    """The calls that run again under their old ids."""
    reactions: list[str] = field(default_factory=list)
    """The calls that changed something after the failure that is to be tried again, as if to make up for it."""

    def add(self, workflow: WorkflowStep, undone_from: int | None) -> None:
        """`undone_from` is the index of the first step of all that was undone, if any of this workflow's was."""
        if not (workflow.has_begun or workflow.inherited):
            return
        current = {call.step.id for call in workflow.calls.values() if call.step}
        before = list(with_calls(step for step in workflow.called if step.id not in current))
        if undone_from is not None and any(step.index >= undone_from for step in before):
            return
        self.kept.update(step.id for step in before)
        self.by_step[workflow.id] = facts.History(
            calls=workflow.inherited or self._plan(workflow, undone_from),
            version=workflow.code_version,
            generation=workflow.generation,
            input=workflow.input,
            had_effect=workflow.had_effect or any(map(self._had_effect, before)),
        )

    def _plan(self, workflow: WorkflowStep, undone_from: int | None) -> facts.Plan | None:
        kept = {asked.key: asked for asked in self._kept_calls(workflow, undone_from)}
        plan, secrets = facts.Plan(steps=[], workflow=workflow.id, calls=list(kept.values())), facts.PlanSecrets()
        for key, (asked, digest, step) in workflow.calls.items():
            if key not in kept:
                self._run_again(step, undone_from)
                continue
            if not asked.digest:
                secrets.digests[key] = digest
            if step:
                self.kept.update(each.id for each in with_calls([step]))
                plan.steps.append(msgspec.structs.replace(step.shown, undo=None))
            if isinstance(step, ToolStep) and step.shown.capability:
                plan.routes[step.capability] = step.route
            if step and not kept[key].error:
                plan.reused[step.id] = facts.Reused(step.ran_on, shown := self.old.shown_outputs[step.id])
                if self.old.outputs[step.id] != shown:
                    secrets.outputs[step.id] = self.old.outputs[step.id]
        for event, call, _ in workflow.history:
            if (key := call.asked.key) in kept and event != "started" and (event != "dropped" or kept[key].dropped):
                plan.order.append(facts.CallEvent(event, key))
        plan.secrets = msgspec.to_builtins(secrets) or None
        return plan if kept else None

    def _run_again(self, step: StepState | None, undone_from: int | None) -> None:
        if step and undone_from is None:
            self.again.append(step)
        # One that was asked for after an undone call may get another input, so it starts from nothing.
        if isinstance(step, WorkflowStep) and (undone_from is None or step.index < undone_from):
            self.add(step, undone_from)

    def _kept_calls(self, workflow: WorkflowStep, undone_from: int | None) -> Iterator[facts.WorkflowCall]:
        at: dict[tuple[str, str], int] = {
            (entry.event, entry.call.asked.key): place for place, entry in enumerate(workflow.history)
        }
        calls = list(workflow.calls.values())
        if undone_from is not None:
            undone = (call for call in calls if call.step and _reaches(call.step, undone_from))
            first = next(undone, None)
            calls = calls[: calls.index(first)] if first else calls
        cause = workflow.observed.failed_call if workflow.observed else ""
        failed_at = at.get(("ended", cause), len(at))
        # For a branch: when a call was last added in it, and when in it or below it.
        last_in: dict[str, int] = {}
        last_below: dict[str, int] = {}
        reactions = {
            call.asked.key
            for call in calls
            if at["added", call.asked.key] > failed_at and _are_in_line(call.asked.key, cause)
        }
        # If that failure won a race, it also led to all that the losers did as they were cancelled.
        for race in [key for key in reactions if cause.startswith(f"{key}@")]:
            losers = (call.asked.key for call in calls if call.asked.key.startswith(f"{race}@"))
            reactions.update(key for key in losers if at["added", key] > at["added", race])
        for key in (
            call.asked.key for call in calls if call.asked.key not in reactions and call.asked.kind != "progress"
        ):
            last_in[branch_of(key)] = at["added", key]
            last_below |= dict.fromkeys(_branches(key), at["added", key])

        def went_on_after(event: str, key: str) -> bool:
            latest = max(last_below.get(branch_of(key), -1), *(last_in.get(each, -1) for each in _branches(key)))
            return latest > at.get((event, key), len(at))

        is_off_path = False
        for call in calls:
            asked, _, step = call
            is_dropped = step is not None and went_on_after("dropped", asked.key)
            kept = msgspec.structs.replace(
                asked, dropped=is_dropped, optional=asked.optional or is_off_path, error=None
            )
            if is_dropped and isinstance(step, PauseStep):
                kept.error = _NOT_AWAITED
            elif step and step.error:
                if not is_dropped and (self.force or asked.key == cause or not went_on_after("ended", asked.key)):
                    is_off_path |= self.force
                    continue
                kept.error = step.error
            elif asked.key in reactions:
                if not self._writes(call):
                    continue
                self.reactions += [step.id] if step else []
                kept.optional = True
            elif isinstance(step, PauseStep) and ("dropped", asked.key) in at:
                continue  # The signal that it took went back to the task.
            yield kept

    def _writes(self, call: CallState) -> bool:
        return call.step is not None and any(map(self._had_effect, with_calls([call.step])))

    def _had_effect(self, step: StepState) -> bool:
        return not rules_for(step).changed_nothing(self.old)


def _reaches(step: StepState, index: int) -> bool:
    return any(each.index >= index for each in with_calls([step]))


def _branches(key: str) -> list[str]:
    """A call's branch, and each one above it."""
    return ["", *(key[: at + 1] for at, character in enumerate(key) if character == ".")]


def _are_in_line(one: str, other: str) -> bool:
    """Whether two calls are in one branch, or one's branch is inside the other's."""
    return branch_of(one).startswith(branch_of(other)) or branch_of(other).startswith(branch_of(one))
