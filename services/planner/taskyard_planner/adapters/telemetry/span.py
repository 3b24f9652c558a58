"""A planner's span, before it has its ids and its parent."""

from typing import Any, NamedTuple

from taskyard.contract.errors import Error
from taskyard.journal.step_state import StepState
from taskyard.telemetry import tracing

WHOLE = "whole"
"""The part of a step, or of the task, that its other spans hang below."""


class Span(NamedTuple):
    name: str
    step: StepState | None
    """None for a span of the task itself."""
    part: int | str | None
    """An attempt's number, or a name that no other span of the step has. None for a span that is sent as it begins."""
    attributes: dict[str, Any]
    start: float | None = None
    """None for a span that begins with its fact."""
    error: Error | None = None
    kind: tracing.Kind = "internal"
    end: float | None = None
    """None for a span that ends with its fact."""
