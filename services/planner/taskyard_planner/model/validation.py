"""Checks a model's proposal against the catalog. The policy decides on each step later, as on any other."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NoReturn

import taskyard_conditions
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import Proposal, ProposedStep
from taskyard.contract.references import nested_deeper
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps import checks
from taskyard.contract.steps.mistakes import Source, source_of, wrong_fields
from taskyard.contract.steps.needs import LOOP_NAMES, references_in
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState, ToolStep
from taskyard_planner.model import repeats
from taskyard_planner.schemas import wrong_names

_ID = re.compile(r"[\w-]{1,64}")
_MOST_STEPS = 50
"""A loop is one step. Its items count against TASKYARD_MAX_ITEMS and the budget."""
_MOST_PARALLEL = 10_000
_INPUT_DEPTH = 32


def validate(
    proposal: Proposal, state: State, tools: Mapping[str, Manifest], catalog: Sequence[Manifest] = ()
) -> list[Step]:
    """The steps to add. The error's message tells the model what to mend.

    `tools` are by normalized capability. The `catalog` tells the outputs of the steps that have run.
    """
    if len(proposal.steps) > _MOST_STEPS:
        _refuse(f"The plan has {len(proposal.steps):,} steps, and one round may add {_MOST_STEPS}.")
    known = [step.id for step in state.work]
    steps: list[Step] = []
    for proposed in proposal.steps:
        name = proposed.id.strip() or f"step{len(known) + 1}"
        if not _ID.fullmatch(name):
            _refuse(f"The id {name[:80]!r} must be up to 64 letters, digits, - and _.")
        if name in known:
            _refuse(f"The id {name!r} is taken. Give each step a new one, and list only steps that have not run.")
        key = normalize_name(proposed.capability)
        # A hidden tool reads as one that does not exist.
        if (tool := tools.get(key)) is None:
            _refuse(f"Step {name}: there is no capability {proposed.capability[:140]!r}. Use one that is listed.")
        _check_input(name, proposed, tool)
        if missing := state.unmet_requirement(tool.requires):
            _refuse(f"Step {name}: run {missing} first, and plan {proposed.capability} once you have seen its output.")
        capability = next(each for each in tool.capabilities if normalize_name(each) == key)
        step = Step(id=name, capability=capability, input=proposed.input, needs=proposed.needs)
        step.if_, step.for_each, step.max_parallel = proposed.if_, proposed.for_each, proposed.max_parallel
        _check_flow(step, f"steps[{len(steps)}]", known)
        if objection := repeats.objection(state, step, tool, steps):
            _refuse(f"Step {name} {objection}")
        steps.append(step)
        known.append(name)
    earlier = {step.id: _source(step, catalog) for step in state.work}
    if mistake := next(wrong_fields(steps, lambda name: [tools[normalize_name(name)]], earlier), None):
        _refuse(f"Step {mistake.steps[0]}, at {mistake}")
    return steps


def _check_flow(step: Step, place: str, known: Collection[str]) -> None:
    """Check the condition, the loop and the names, as a caller's step's are."""
    if nested_deeper(step.for_each, _INPUT_DEPTH):
        _refuse(f"Step {step.id}: for_each is nested more than {_INPUT_DEPTH} deep.")
    if step.for_each == []:
        _refuse(f"Step {step.id}: for_each is empty, so the step would never run. To run it once, leave for_each out.")
    if step.max_parallel is not None and not 1 <= step.max_parallel <= _MOST_PARALLEL:
        _refuse(f"Step {step.id}: max_parallel must be from 1 to {_MOST_PARALLEL:,}.")
    try:
        checks.check_fields(step, place, taskyard_conditions.check)
        referred = [use.path[0] for use in references_in(step, place) if not use.in_condition]
        _check_earlier([*step.needs, *(name for name in referred if name not in LOOP_NAMES)], known)
        checks.check_names(step, place, known, checks.Visible(frozenset(known), frozenset(), frozenset()))
    except TaskyardError as error:
        _refuse(f"Step {step.id}: {error.message}")


def _source(step: StepState, catalog: Sequence[Manifest]) -> Source:
    """What can be known of an earlier step's output, from the tools that may have given it."""
    route = step.route if isinstance(step, ToolStep | EachStep) else None
    routed = {(tool.agent, tool.name) for tool in route.tools} if route else set()
    found = [tool for tool in catalog if (tool.agent, tool.name) in routed]
    is_known = len({(tool.agent, tool.name) for tool in found}) == len(routed)
    asked = Step(id=step.id, capability=step.shown.capability, for_each=step.shown.for_each)
    return source_of(asked, lambda _: found if is_known else [])


def _check_input(name: str, step: ProposedStep, tool: Manifest) -> None:
    """Check the fields' names only. Values may be references, and the agent checks them once they are filled in."""
    if nested_deeper(step.input, _INPUT_DEPTH):
        _refuse(f"Step {name}: the input is nested more than {_INPUT_DEPTH} deep.")
    missing, unknown = wrong_names(step.input, tool.input_schema)
    if missing:
        _refuse(f"Step {name}: {step.capability} needs the input {missing[0]!r}.")
    if unknown:
        fields = ", ".join(tool.input_schema["properties"])
        _refuse(f"Step {name}: {step.capability} has no input {unknown[0][:80]!r}. It takes: {fields}.")


def _check_earlier(names: Iterable[str], known: Collection[str]) -> None:
    for needed in names:
        if needed not in known:
            hint = did_you_mean(needed, known) or " Write $${ for a literal ${."
            _refuse(f"there is no earlier step {needed[:80]!r} to refer to.{hint}")


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)
