"""Checks one step of a task: that its fields go together, and that it names only what exists."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple, NoReturn, assert_never

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.references import whole_reference
from taskyard.contract.steps import conditions, timing
from taskyard.contract.steps.needs import LOOP_NAMES, UNDO_NAME, Use, uses_in
from taskyard.contract.task import Call, SignalWait, Sleep, Step, Task


class Visible(NamedTuple):
    """The names that a step may use."""

    steps: frozenset[str]
    """Its task's and those of the tasks above."""
    given: frozenset[str]
    """Those of a loop that its task runs in, and those that a parent has passed down."""
    params: frozenset[str]


def check_fields(step: Step, place: str, check_condition: Callable[[str], None] | None) -> None:
    kinds = [name for name in ("capability", "task", "sleep", "wait") if getattr(step, name) is not None]
    if len(kinds) != 1:
        has = "both" if kinds == ["capability", "task"] else " and ".join(kinds) or "neither"
        _refuse(f"{place} needs either a capability or a task, or else a sleep or a wait, and has {has}.")
    match step.kind:
        case Call():
            pass  # Only its tool's schema can judge its input.
        case Task():
            if step.input:
                _refuse(f"{place}.input: a step that holds a task takes no input. Put references in the task itself.")
        case Sleep(when):
            _check_pause(step, place, "sleep")
            _check_value(when, f"{place}.sleep", lambda value: timing.end_time(value, None))
        case SignalWait(signal=signal, timeout=timeout):
            _check_pause(step, place, "wait")
            _check_value(signal, f"{place}.wait.signal", timing.awaited_signal)
            if timeout is not None:
                _check_value(timeout, f"{place}.wait.timeout", lambda value: timing.end_time(value, None))
        case unknown:
            assert_never(unknown)
    if isinstance(step.for_each, str) and whole_reference(step.for_each) is None:
        _refuse(f"{place}.for_each: give a list, or one reference to a list, such as ${{found.orders}}.")
    if step.max_parallel is not None and step.for_each is None:
        _refuse(f"{place}.max_parallel: only a step with for_each takes this.")
    if step.if_ is not None:
        _check_condition(step.if_, f"{place}.if", check_condition)


def check_names(step: Step, place: str, siblings: Collection[str], visible: Visible) -> None:
    for name in step.needs:
        if name not in siblings:
            _refuse(f"{place}.needs: there is no step {name[:128]!r} to refer to.{did_you_mean(name, siblings)}")
    for use in uses_in(step, place):
        name = use.path[0]
        if name in visible.steps and (use.own or (name in LOOP_NAMES and name in visible.given)):
            _refuse(f"{use.place}: {name!r} could mean the step with that id, or this one's own. Rename that step.")
        if not (use.own or name in visible.steps or name in visible.given):
            _refuse(f"{use.place}: there is no step {name[:128]!r} to refer to.{_advice(use, visible.steps)}")
    for path in conditions.param_paths(step.if_ or ""):
        if path and path[0] not in visible.params:
            hint = did_you_mean(path[0], visible.params)
            _refuse(f"{place}.if: there is no parameter {path[0][:128]!r}.{hint}")


def _refuse(message: str) -> NoReturn:
    raise TaskyardError("invalid_task", message) from None


def _check_pause(step: Step, place: str, kind: str) -> None:
    for name in ("input", "budget", "criteria", "undo", "for_each"):
        if getattr(step, name) not in (None, {}):
            advice = " To do it for each item, put it in a sub-task." if name == "for_each" else ""
            _refuse(f"{place}.{name}: a {kind} takes no {name}.{advice}")


def _check_value(value: object, place: str, check: Callable[[object], object]) -> None:
    """Check a value now, unless a reference is still to be filled into it."""
    if not (isinstance(value, str) and "${" in value):
        try:
            check(value)
        except ValueError as error:
            _refuse(f"{place}: {error}")


def _check_condition(expression: str, place: str, check: Callable[[str], None] | None) -> None:
    if len(expression) > conditions.MAX_CHARS:
        _refuse(f"{place}: it has {len(expression):,} characters, and the limit is {conditions.MAX_CHARS:,}.")
    if "${" in expression:
        _refuse(f"{place}: a condition names a value with no ${{ }} round it, as in found.total > 50.")
    try:
        if check:
            check(expression)
    except TaskyardError as error:
        _refuse(f"{place}: {error.message}")


def _advice(use: Use, steps: Collection[str]) -> str:
    name = use.path[0]
    if name in LOOP_NAMES:
        return f" Only a step with for_each has {name}, and not in the list itself."
    if name == UNDO_NAME:
        return " Only an undo has output."
    if not use.in_condition:
        return did_you_mean(name, steps) or " Write $${ for a literal ${."
    if cut := next((step for step in sorted(steps) if re.split(r"\W", step)[0] == name), None):
        return f' Write steps["{cut}"] for an id that is not one word.'
    return did_you_mean(name, steps) or " Put text in quotes, and write params.NAME for a parameter."
