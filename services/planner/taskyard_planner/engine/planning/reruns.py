"""What a rerun changes in the plan of the task that it retries, and which steps therefore run again."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn

import msgspec

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.parsing import check_steps
from taskyard.contract.references import paths_in
from taskyard.contract.shapes import properties_of
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.mistakes import wrong_fields
from taskyard.contract.steps.needs import UNDO_NAME
from taskyard.contract.task import Call, Step, Task
from taskyard.journal.state import State
from taskyard.journal.step_state import PauseStep, StepState
from taskyard_planner import schemas
from taskyard_planner.engine.plan import is_costly
from taskyard_planner.engine.planning import caller_tools
from taskyard_planner.engine.planning.preflight import ToolIndex
from taskyard_planner.engine.steps.kinds import as_asked

_MOST_NAMED = 10


class Scope(NamedTuple):
    """The steps of the old plan that a rerun takes nothing from."""

    again: Set[str] = frozenset()
    left_out: Set[str] = frozenset()
    """Those of `again` that a model chose in later rounds. It plans those rounds anew."""


def scope_of(task: Task, old: State) -> Scope:
    """The steps that `from` and `set` name, all that follows from them, and the questions that guard their effects."""
    if not task.is_rerun:
        return Scope()
    named = {_step_of(old, name.partition(".")[0], "set").id for name in task.set_}
    if task.from_ is not None:
        named.add(_step_of(old, task.from_, "from").id)
    first = next(at for at, step in enumerate(old.work) if step.id in named)
    again, left_out = set(named), set[str]()
    if any(plan.by_model for plan in old.plans):
        left_out = _later_rounds(old, first)
        if chosen := sorted(named & left_out):
            _refuse(
                f"The model chose {chosen[0]!r} after {old.work[first].id!r}, and will choose anew once that has run "
                "again. Change one of them at a time."
            )
        again |= left_out | {step.id for step in old.work if not step.succeeded}
    if not next(plan for plan in reversed(old.plans) if not plan.undoes).parallel:
        again |= {step.id for step in old.work[first:]}
    while more := {step.id for step in old.work if step.id not in again and again.intersection(step.shown.needs)}:
        again |= more
    return Scope(again | set(_guarding_questions(old, again - left_out)), left_out)


def _later_rounds(old: State, first: int) -> set[str]:
    """The steps that a model may have chosen after it saw this one's output. It may have copied values into them."""
    plan = next(plan for plan in old.plans if any(step.id == old.work[first].id for step in plan.steps))
    is_merged = old.start.retry_of is not None and plan is old.plans[0]  # A retry makes one plan of all the rounds.
    same_round = set() if is_merged else {step.id for step in plan.steps}
    return {step.id for step in old.work[first + 1 :]} - same_round


def _guarding_questions(old: State, again: Set[str]) -> Iterator[str]:
    """The questions that an effect depends on. An answer was about the effect as it was then."""
    routes = {name: route for plan in old.plans for name, route in plan.routes.items()}
    for step in old.work:
        if step.id in again and not isinstance(step, PauseStep) and is_costly(as_asked(step), routes):
            yield from (name for name in step.shown.needs if (wait := old.steps[name].exact.wait) and wait.question)


def _step_of(old: State, name: str, field: str) -> StepState:
    ids = [step.id for step in old.work]
    if name in ids:
        return old.steps[name]
    if whole := next((each for each in ids if name.startswith((f"{each}.", f"{each}[", f"{each}@"))), None):
        _refuse(f"{field}: {name[:200]!r} is a part of the step {whole!r}, which runs again as a whole. Name that.")
    hint = _hint(name, ids, "steps")
    raise TaskyardError("invalid_task", f"{field}: task {old.task_id!r} has no step {name[:200]!r}.{hint}")


def change(plan: Task, task: Task, old: State, index: ToolIndex) -> None:
    """Put the rerun's inputs into the plan, or refuse them. No message quotes a value, which may be a secret."""
    if not task.set_:
        return

    def tools_for(capability: str) -> list[Manifest]:
        if own := caller_tools.offered(old).get(normalize_name(capability)):
            return [own]
        routed = (tool for each in old.plans if capability in each.routes for tool in each.routes[capability].tools)
        by_route = [form for tool in routed for form in index.by_name.get((tool.agent, tool.name), ())]
        return index.by_capability.get(normalize_name(capability)) or by_route

    for name, values in task.set_.items():
        step, is_undo = _target(plan, name)
        call = step.undo if is_undo else step.kind
        if not isinstance(call, Call):
            advice = f" Name one of its steps, as in {name}.STEP." if step.task and step.task.steps else ""
            _refuse(f"set: {name!r} calls no tool, so it has no input.{advice}")
        changed = Call(call.capability, call.input | values)
        _check_input(name, changed, values.keys() - call.input.keys(), tools_for(call.capability))
        if is_undo:
            step.undo = changed
        else:
            _check_undo(name, step, values, task.set_.get(f"{name}.undo", {}))
            step.input = changed.input
    if b"${" in msgspec.json.encode(task.set_):
        check_steps(plan)
        if mistake := next(wrong_fields(plan.steps or (), tools_for), None):
            _refuse(f"set: with these inputs, {mistake}")


def _target(plan: Task, name: str) -> tuple[Step, bool]:
    """The step that a name in `set` stands for, at any depth, and whether it is that step's undo which is meant."""
    top, *below = name.split(".")
    step = next(each for each in plan.steps or () if each.id == top)
    for at, part in enumerate(below, 1):
        inner = {each.id: each for each in (step.task and step.task.steps) or ()}
        if part in inner:
            step = inner[part]
        elif part == "undo" and at == len(below) and step.undo:
            return step, True
        elif inner:
            _refuse(f"set: the sub-task {step.id!r} has no step {part[:200]!r}.{_hint(part, list(inner), 'steps')}")
        else:
            _refuse(
                f"set: {step.id!r} lists no step {part[:200]!r}. Only a step's own inputs can be set, each as a whole: "
                "not a workflow's calls, a text sub-task's steps, or a field inside an input."
            )
    return step, False


def _check_input(name: str, call: Call, added: Set[str], tools: Sequence[Manifest]) -> None:
    if not tools:
        raise TaskyardError("no_tool", f"set: no tool offers {call.capability!r}, which the step {name!r} calls.")
    causes = [schemas.misfit(call.input, tool, has_references=True) for tool in tools]
    if all(causes):
        _refuse(f"set: in the step {name!r}, {causes[0]}")
    # A schema that is silent about other fields allows them, and its tool then drops them.
    fields = [field for tool in tools for field in properties_of(tool.input_schema)]
    is_open = any(tool.input_schema.get(key) for tool in tools for key in ("additionalProperties", "patternProperties"))
    if fields and not is_open and (unknown := sorted(added - set(fields))):
        _refuse(f"set: the step {name!r} has no input {unknown[0][:200]!r}.{_hint(unknown[0], fields, 'inputs')}")


def _check_undo(name: str, step: Step, values: Mapping[str, Any], for_undo: Mapping[str, Any]) -> None:
    """Refuse to leave an undo with a value that was written for the old input."""
    changed = [field for field, value in values.items() if step.input.get(field) != value]
    before = [step.input[field] for field in changed if field in step.input]
    for field, value in step.undo.input.items() if step.undo else ():
        follows_output = any(path[0] == UNDO_NAME for path in paths_in(value))
        if (field in changed or value in before) and not follows_output and field not in for_undo:
            _refuse(
                f"set: the undo of {name!r} has the input {field!r} as it was written for the old value, so it would "
                f"take back another effect. Set that too, under '{name}.undo'."
            )


def _hint(name: str, known: Sequence[str], noun: str) -> str:
    more = ", …" if len(known) > _MOST_NAMED else ""
    return did_you_mean(name, known) or f" Its {noun} are: {', '.join(known[:_MOST_NAMED])}{more}."


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)


def warnings(state: State) -> Iterator[str]:
    """Names each step whose new input was not used, though nothing failed."""
    for name in state.start.rerun.inputs if state.start.rerun else ():
        top, *below = name.split(".")
        if (step := state.steps.get(top)) is None or step.error:
            continue
        ended = {"output": state.shown_outputs.get(top), "outcome": step.outcome}
        if step.outcome and not _was_taken(msgspec.to_builtins(as_asked(step)), ended, below):
            yield f"The step {name} was not taken, so its new input was not used."


def _was_taken(step: dict[str, Any], ended: dict[str, Any], below: list[str]) -> bool:
    """Whether a step, or the one `below` it in its sub-task, ran at least once."""
    if ended["outcome"] == "not_taken":
        return False
    outputs = ended["output"]["items"] if "for_each" in step and ended["output"] else [ended["output"]]
    inner = next((each for each in step.get("task", {}).get("steps", ()) if [each["id"]] == below[:1]), None)
    if inner is None:
        return bool(outputs)
    return any(_was_taken(inner, output["results"][inner["id"]], below[1:]) for output in outputs)
