"""A step's input, with its references filled in."""

from collections.abc import Mapping
from typing import Any

from taskyard.contract.messages.routing import Route
from taskyard.contract.references import Filler
from taskyard.journal import loops
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState, ToolStep, WorkflowStep


def sources(state: State, step: StepState, *, masked: bool = False) -> Mapping[str, Any]:
    """What a step's references read: the outputs so far, and in a loop, its `item` and `index`."""
    outputs = state.shown_outputs if masked else state.outputs
    if step.loop is None:
        return outputs
    return loops.with_item(outputs, step.loop.exact.for_each, step.position, masked=masked)


def fill_with(step: ToolStep, filler: Filler) -> dict[str, Any]:
    if isinstance(step, WorkflowStep) and step.input is not None:
        return step.input
    return filler.fill_input(step.written, expressions_of(step.route))


def expressions_of(route: Route) -> set[str]:
    """The fields that are expressions. One input serves every tool of a route, so it is enough that one says so."""
    return {name for tool in route.tools for name in tool.expressions}


def filled_input(state: State, step: ToolStep, limit: int) -> dict[str, Any]:
    return fill_with(step, Filler(sources(state, step), limit)) | step.changes
