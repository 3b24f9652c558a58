"""Checks and evaluates a condition, and words what goes wrong."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from taskyard.contract.errors import TaskyardError
from taskyard.contract.steps.conditions import MAX_CHARS
from taskyard_conditions.checks import check_tree
from taskyard_conditions.evaluation import Evaluation
from taskyard_conditions.syntax import ExpressionError, Node, parse
from taskyard_conditions.values import MAX_COST, EvaluationError, Int, TooCostlyError, kind


def check(expression: str) -> None:
    """Raise `invalid_task` if the expression does not parse, calls an unknown function or cannot be a boolean."""
    _compile(expression)


def holds(expression: str, variables: Mapping[str, Any]) -> bool:
    """Whether the expression is true of these JSON values. An error is `invalid_input`, and quotes none of them."""
    return _decide(expression, _compile(expression), Evaluation(variables), {}, "The condition")


def holds_for_each(expression: str, shared: Mapping[str, Any], each: Sequence[Mapping[str, Any]]) -> list[bool]:
    """One answer for each mapping in `each`, whose `index` is an integer. All share one limit on cost."""
    root, evaluation = _compile(expression), Evaluation(shared)
    answers = []
    for position, variables in enumerate(each):
        local = dict(variables)
        if type(local.get("index")) is int:
            local["index"] = Int(local["index"])
        subject = f"The condition, for the item at index {local.get('index', position)},"
        answers.append(_decide(expression, root, evaluation, local, subject))
    return answers


@lru_cache(maxsize=256)
def _compile(expression: str) -> Node:
    if len(expression) > MAX_CHARS:
        raise TaskyardError(
            "invalid_task", f"The condition has {len(expression):,} characters, and the limit is {MAX_CHARS:,}."
        )
    try:
        root = parse(expression)
        check_tree(root)
    except ExpressionError as error:
        message = f"The condition is not valid at {_place(expression, error.offset)}: {_sentence(error.cause)}"
        raise TaskyardError("invalid_task", message) from None
    return root


def _decide(expression: str, root: Node, evaluation: Evaluation, local: dict[str, Any], subject: str) -> bool:
    try:
        value = evaluation.value(root, local)
    except EvaluationError as error:
        problem = f"fails at {_place(expression, error.offset or 0)}: {_sentence(error.cause)}"
    except TooCostlyError:
        problem = f"passes the limit of {MAX_COST:,} operations for one step. Do this work in a tool."
    else:
        if isinstance(value, bool):
            return value
        problem = f"gives {kind(value)}, not true or false."
    raise TaskyardError("invalid_input", f"{subject} {problem}")


def _place(expression: str, offset: int) -> str:
    *lines, last = expression[:offset].split("\n")
    column = f"column {len(last) + 1}"
    return f"line {len(lines) + 1}, {column}" if lines else column


def _sentence(cause: str) -> str:
    return cause if cause.endswith((".", "?")) else f"{cause}."
