"""A task's finished steps, each with what an answer needs to show it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, assert_never

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import ToolRef, View
from taskyard.contract.references import Filler, paths_in
from taskyard.journal import loops
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard.telemetry.masking import MASK
from taskyard_planner.answers.placeholders import MAX_CHARS, is_number

_SUBJECT_CHARS = 80
_LEGAL_FORM = re.compile(r",? (?:Inc|Incorporated|Corp|Corporation|Ltd|Limited|plc|PLC|AG|SE|N\.V|S\.A)\.?\Z")
_PLACES = ("location", "city", "place", "zone")


class Shown(NamedTuple):
    """A finished step. Its secrets are masked."""

    step: StepState
    view: View | None
    output: Any
    outputs: Mapping[str, Any]
    """Those of its whole task, which its references read."""

    @property
    def asked_at(self) -> float | None:
        """When its last attempt began. None for a step that a retry took over from an earlier task."""
        return self.step.attempts[-1][0] if self.step.attempts else None

    @property
    def tool(self) -> ToolRef | None:
        return _tool(self.step)

    @property
    def owner(self) -> StepState:
        """The step of the plan: itself, or the loop whose item it is."""
        return self.step.loop or self.step

    @property
    def given(self) -> dict[str, Any]:
        """The inputs that say what the step is about: short values, which no other step gave."""
        step = self.step
        if not isinstance(step, ToolStep):
            return {}
        own = loops.with_item(self.outputs, step.loop.shown.for_each, step.position, masked=True) if step.loop else {}
        given = {}
        for name, written in step.shown.input.items():
            roots = {path[0] for path in paths_in(written)}
            if not isinstance(written, dict | list) and roots <= ({"item", "index"} if step.loop else set()):
                given[name] = _filled(written, own)
        return {name: value for name, value in (given | step.changes).items() if is_short(value) and value != MASK}

    @property
    def subject(self) -> str:
        """What its figures belong to, with a preposition: "of Apple", "in Oslo". Empty if nothing says."""
        texts = {name: value for name, value in self.given.items() if isinstance(value, str)}
        fields = self.output if isinstance(self.output, dict) else {}
        if isinstance(name := fields.get("name"), str) and name and is_short(name):
            return f"of {_LEGAL_FORM.sub('', name)}"
        expressions = self.tool.expressions if self.tool else ()
        if len(texts) > 1 and (places := [name for name in _PLACES if name in texts]):
            texts = {places[0]: texts[places[0]]}
        named = [name for name in texts if name not in expressions][:2]
        link = "in" if named and named[0] in _PLACES else "of" if len(named) == 1 else "for"
        return f"{link} {', '.join(texts[name] for name in named)}" if named else ""


def show(state: State, step: StepState) -> Shown:
    tool = _tool(step) if step.succeeded else None
    return Shown(step, tool.view if tool else None, state.shown_outputs.get(step.id), state.shown_outputs)


def read_by(step: StepState) -> Iterator[list[str]]:
    """The path of each reference in a step's input and in its list."""
    return paths_in([step.shown.input, step.shown.for_each] if step.shown.for_each else step.shown.input)


def is_short(value: Any) -> bool:
    """Whether a value fits a table's cell, or the middle of a sentence."""
    if isinstance(value, str):
        return len(value) <= _SUBJECT_CHARS and "\n" not in value
    return is_number(value) or isinstance(value, bool)


def _filled(written: Any, outputs: Mapping[str, Any]) -> Any:
    try:
        return Filler(outputs, MAX_CHARS, MASK).fill(written)
    except TaskyardError:  # It is too large.
        return None


def _tool(step: StepState) -> ToolRef | None:
    match step:
        case ToolStep():
            return next((tool for tool in step.route.tools if tool.name == step.ran_on), None)
        case SubTaskStep() | EachStep() | PauseStep():
            return None
        case _:
            assert_never(step)
