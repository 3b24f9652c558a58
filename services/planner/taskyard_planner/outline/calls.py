"""The calls whose inputs a rerun from a step can change."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from taskyard.journal.step_state import UNDO_SUFFIX, StepState
from taskyard.telemetry.masking import MASK

_MOST_CALLS = 50


class WrittenCall(Struct):
    name: str
    """As a rerun's `set` names it."""
    capability: str
    input: dict[str, Any]
    """As the plan has it: with its references, and with `mask` for each secret."""


class Calls(Struct):
    calls: list[WrittenCall]
    mask: str = MASK


def calls_of(step: StepState) -> Calls:
    """The step's own call, its undo, and those of the steps that its sub-task lists."""
    return Calls(list(itertools.islice(_calls(step.id, msgspec.to_builtins(step.shown)), _MOST_CALLS)))


def _calls(name: str, step: Mapping[str, Any]) -> Iterator[WrittenCall]:
    for own_name, call in ((name, step), (name + UNDO_SUFFIX, step.get("undo") or {})):
        if call.get("capability"):
            yield WrittenCall(own_name, call["capability"], call.get("input") or {})
    for inner in (step.get("task") or {}).get("steps") or ():
        yield from _calls(f"{name}.{inner['id']}", inner)
