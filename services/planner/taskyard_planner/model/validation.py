"""Checks a model's proposal against the catalog. The policy decides on each step later, as on any other."""

import re
from collections.abc import Collection, Mapping
from typing import NoReturn

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.manifest import Manifest
from taskyard.contract.prompt import Proposal, ProposedStep
from taskyard.contract.references import nested_deeper
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.needs import needs_of
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard_planner.model import repeats
from taskyard_planner.schemas import wrong_names

_ID = re.compile(r"[\w-]{1,64}")
_MOST_STEPS = 50
_INPUT_DEPTH = 32


def validate(proposal: Proposal, state: State, tools: Mapping[str, Manifest]) -> list[Step]:
    """The steps to add. `tools` are by normalized capability. The error's message tells the model what to mend."""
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
        if objection := repeats.objection(state, key, proposed.input, tool.input_schema):
            _refuse(f"Step {name} {objection}")
        for twin in () if tool.idempotent else steps:
            same_tool = normalize_name(twin.capability or "") in map(normalize_name, tool.capabilities)
            if same_tool and repeats.same_input(state, twin.input, proposed.input, tool.input_schema):
                _refuse(f"Step {name} repeats {twin.id}, and {proposed.capability} is not safe to run twice.")
        capability = next(each for each in tool.capabilities if normalize_name(each) == key)
        steps.append(Step(id=name, capability=capability, input=proposed.input, needs=proposed.needs))
        _check_needs(steps[-1], known)
        known.append(name)
    return steps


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


def _check_needs(step: Step, known: Collection[str]) -> None:
    for needed in needs_of(step):
        if needed not in known:
            hint = did_you_mean(needed, known) or " Write $${ for a literal ${."
            _refuse(f"Step {step.id}: there is no earlier step {needed[:80]!r} to refer to.{hint}")


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message)
