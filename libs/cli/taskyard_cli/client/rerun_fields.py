"""Reads `--from` and `--set` as the fields of a task."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from taskyard.contract.errors import TaskyardError


def rerun_fields(from_step: str | None, assignments: Sequence[str]) -> dict[str, Any]:
    """No error shows a value, since it may be a secret."""
    inputs: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        place, equals, text = assignment.partition("=")
        step, _, name = place.strip().rpartition(".")
        if not (equals and step and name):
            raise TaskyardError("invalid_input", "--set takes STEP.INPUT=VALUE, such as refund.amount=20.")
        if name in inputs.setdefault(step, {}):
            raise TaskyardError("invalid_input", f"--set: {place[:200]} is given twice.")
        inputs[step][name] = _value(text)
    return ({} if from_step is None else {"from": from_step}) | ({"set": inputs} if inputs else {})


def _value(text: str) -> Any:
    """JSON, or else text. A number such as 10.10 or 1e5 stays text, which a tool reads as either without loss."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return text
    is_respelt = type(value) in (int, float) and json.dumps(value) != text
    return text if is_respelt else value
