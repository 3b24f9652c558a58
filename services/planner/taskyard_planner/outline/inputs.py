"""The input that a step ran with, with its secrets masked."""

from typing import Any

from taskyard.contract.errors import TaskyardError
from taskyard.contract.references import Filler
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_input import expressions_of, sources
from taskyard.journal.step_state import ToolStep
from taskyard.telemetry.masking import MASK, conceal
from taskyard_planner.outline.chronicle import Chronicle

_MOST_FILLED_BYTES = 64 * 1024
"""References that copy more than this are left as they are, since a page may fill those of a hundred steps."""


def input_of(chronicle: Chronicle, step: ToolStep) -> dict[str, Any]:
    """What it was last sent. For a step that was never sent, its references are filled in if their values are known."""
    for _, fact in reversed(chronicle.by_step[step.id]):
        if isinstance(fact, facts.Dispatch) and fact.input is not None:
            return fact.input
    state = chronicle.state
    if not _has_known_sources(state, step):
        return step.shown.input
    try:
        filler = Filler(sources(state, step, masked=True), _MOST_FILLED_BYTES, MASK)
        filled = filler.fill_input(step.shown.input, expressions_of(step.route))
    except TaskyardError:
        return step.shown.input
    secret = {name for tool in step.route.tools for name in tool.secret}
    shown: dict[str, Any] = conceal(filled, secret, state.known_secrets)
    return shown


def _has_known_sources(state: State, step: ToolStep) -> bool:
    reused = state.plans[0].reused
    if step.id in reused:
        # It read the earlier task's outputs. A step that has run again since may have another.
        return all(name in reused or not state.steps[name].succeeded for name in step.shown.needs)
    return all(state.steps[name].outcome for name in step.shown.needs)
