"""Which undos a task owes, and which of its effects no undo takes back."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple, assert_never

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.routing import Route
from taskyard.contract.references import Filler
from taskyard.contract.steps.needs import UNDO_NAME
from taskyard.journal import facts, step_input
from taskyard.journal.state import State
from taskyard.journal.step_state import UNDO_SUFFIX, EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard.telemetry.masking import scrub
from taskyard_planner.engine.inputs import Limits
from taskyard_planner.engine.steps.kinds import rules_for, with_calls

_WARNINGS: dict[facts.Standing, str] = {
    "unknown": "These steps may have taken effect, and were not undone, so check them",
    "undo_failed": "The undos of these steps did not succeed, so their effects may stand",
    "no_undo": "These steps have no undo, so their effects stand",
}
_REUSED = "These steps ran in an earlier task and were not undone, so their effects stand"
_MOST_CAUSES = 10


class Undo(NamedTuple):
    name: str
    """That of the step which it undoes."""
    capability: str
    route: Route
    input: dict[str, Any]
    fault: Error | None = None
    """Why its input could not be filled in."""


def owed(state: State, limits: Limits) -> list[Undo]:
    """The undo of each step that has succeeded, at any depth, oldest first."""
    found: list[Undo] = []
    room = limits.max_outputs_bytes
    for entry in state.undoable:
        if _is_inside_undone(state.steps[entry.step] if isinstance(entry, facts.UndosAdopted) else entry):
            continue
        if not isinstance(entry, facts.UndosAdopted):
            found.append(_of_step(state, entry, min(room, limits.max_value_bytes)))
            room -= len(encode(found[-1].input))
        elif not _has_own_undo(state.steps[entry.step]):
            inputs = msgspec.convert(entry.secrets or {}, facts.AdoptedSecrets).inputs
            found += [
                Undo(_below(state, entry, name), each, entry.routes[each], inputs.get(name, {}), entry.faults.get(name))
                for name, each in entry.undos.items()
            ]
    return found


def for_parent(parent: State, step: str, child: State, limits: Limits) -> facts.UndosAdopted | None:
    """What a task takes on from a sub-task that has ended. None if neither of them has any undo."""
    if not (parent.has_undo or child.has_undo):
        return None
    is_complete = child.finish is not None and child.finish.status == "completed"
    passed = owed(child, limits) if is_complete else []
    secrets = facts.AdoptedSecrets({undo.name: undo.input for undo in passed}, sorted(child.known_secrets))
    return facts.UndosAdopted(
        step=step,
        subtask=child.task_id,
        undos={undo.name: undo.capability for undo in passed},
        routes={undo.capability: undo.route for undo in passed},
        faults={undo.name: undo.fault for undo in passed if undo.fault},
        standing=dict(standing(child, is_passed_on=is_complete)),
        secrets=msgspec.to_builtins(secrets) if passed else None,
    )


def standing(state: State, *, is_passed_on: bool = False) -> Iterator[tuple[str, facts.Standing]]:
    """The effects that were not taken back, by name. With `is_passed_on`, the task's parent runs its undos."""

    def unless_undone(name: str) -> Iterator[tuple[str, facts.Standing]]:
        undo = state.steps.get(name + UNDO_SUFFIX)
        if not (is_passed_on or (undo and undo.succeeded)):
            yield name, "undo_failed"

    for step in with_calls(state.work):
        if _is_inside_undone(step):
            continue
        if _has_own_undo(step):
            yield from unless_undone(step.id)
            continue
        if _may_have_own_effect(state, step):
            yield step.id, "no_undo" if step.succeeded else "unknown"
        for adopted in filter(None, map(state.adopted.get, step.subtasks)):
            yield from ((_below(state, adopted, name), why) for name, why in adopted.standing.items())
            for name in adopted.undos:
                yield from unless_undone(_below(state, adopted, name))


def warnings(state: State) -> Iterator[str]:
    """Names every effect that stands, for a task that was to be undone."""
    failed = [step for step in state.tool_steps.values() if step.undoes and step.error]
    yield from (
        f"The undo of {step.undoes} failed: {step.error.message}" for step in failed[:_MOST_CAUSES] if step.error
    )
    left = dict(standing(state))
    if reused := [name for name in left if name in state.plans[0].reused and state.steps[name].exact.undo]:
        yield f"{_REUSED}: {', '.join(reused)}."
        left = {name: why for name, why in left.items() if name not in reused}
    for kind, words in _WARNINGS.items():
        if names := [name for name, why in left.items() if why == kind]:
            yield f"{words}: {', '.join(names)}."


def _has_own_undo(step: StepState) -> bool:
    """Whether the step's own undo is owed. It then stands in for those of its sub-tasks."""
    return step.succeeded and step.exact.undo is not None and bool(step.attempts)


def _is_inside_undone(step: StepState) -> bool:
    """Whether the step is a call of a workflow whose own undo stands in for those of its calls."""
    return step.workflow is not None and (_has_own_undo(step.workflow) or _is_inside_undone(step.workflow))


def _may_have_own_effect(state: State, step: StepState) -> bool:
    """Whether the step may have changed something, apart from what its ended sub-tasks have answered for."""
    match step:
        case ToolStep():
            unaccounted = (spawned for name, spawned in step.spawned.items() if name not in state.adopted)
            return step.may_have_written or not all(spawned.read_only for spawned in unaccounted)
        case SubTaskStep() | EachStep() | PauseStep():
            is_accounted = any(name in state.adopted for name in step.subtasks)
            return not is_accounted and not rules_for(step).changed_nothing(state)
        case _:
            assert_never(step)


def _below(state: State, adopted: facts.UndosAdopted, name: str) -> str:
    """A sub-task's step as its parent names it. A tool may have started several sub-tasks, so their ids go between."""
    return ".".join([adopted.step, *([adopted.subtask] if adopted.step in state.tool_steps else []), name])


def _of_step(state: State, step: StepState, limit: int) -> Undo:
    undo, route = step.exact.undo, step.undo_route or Route()
    assert undo is not None
    known = ChainMap[str, Any]({UNDO_NAME: state.outputs.get(step.id)}, step_input.sources(state, step))  # type: ignore[arg-type]
    try:
        filled = Filler(known, limit).fill_input(undo.input, step_input.expressions_of(route))
    except TaskyardError as error:
        return Undo(step.id, undo.capability, route, {}, Error(error.code, scrub(error.message, state.known_secrets)))
    return Undo(step.id, undo.capability, route, filled)
