"""Whether a plan has the expected steps, with the expected inputs."""

import math
from collections.abc import Sequence
from typing import Any

from taskyard import Result
from taskyard.contract.result import PlanStep
from taskyard_cli.evaluation.cases import ExpectedStep
from taskyard_cli.evaluation.routes import Routes


def inputs_agree(expected: Sequence[ExpectedStep], result: Result, routes: Routes) -> bool:
    """Each expected step has a planned step of its own, in any order, and none is left over."""
    plan = [step for step in result.plan if step.sleep is None and step.wait is None]  # No row can name these.
    if len(expected) != len(plan):
        return False
    fits = [[n for n, step in enumerate(plan) if _fits(wanted, step, result, routes)] for wanted in expected]
    taken: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        # Bipartite matching: an expected step that took the only fit of another one moves to its next fit.
        for step in fits[wanted]:
            if step not in tried:
                tried.add(step)
                if step not in taken or place(taken[step], tried):
                    taken[step] = wanted
                    return True
        return False

    return all(place(wanted, set()) for wanted in range(len(expected)))


def _fits(wanted: ExpectedStep, step: PlanStep, result: Result, routes: Routes) -> bool:
    outcome = result.results.get(step.id)
    return (
        routes.covers(wanted.capability.casefold(), step.capability or "")
        and _has_fields(wanted.input, step.input)
        and (not wanted.output or _has_fields(wanted.output, outcome.output if outcome else None))
    )


def _has_fields(wanted: dict[str, Any], found: Any) -> bool:
    return isinstance(found, dict) and all(matches(value, found.get(name)) for name, value in wanted.items())


def matches(wanted: Any, found: Any) -> bool:
    match wanted:
        case {"one_of": list(choices)}:
            return any(matches(choice, found) for choice in choices)
        case {"contains": str(part)}:
            return isinstance(found, str) and _normalized(part) in _normalized(found)
        case dict():
            return _has_fields(wanted, found)
        case list():
            return isinstance(found, list) and len(found) == len(wanted) and all(map(matches, wanted, found))
        case str() if isinstance(found, str):
            return _normalized(wanted) == _normalized(found)
    if isinstance(wanted, bool) or isinstance(found, bool) or wanted is None or found is None:
        return wanted is found
    try:
        return wanted == found or math.isclose(float(wanted), float(found), rel_tol=1e-6)
    except (TypeError, ValueError, OverflowError):
        return False


def _normalized(text: str) -> str:
    return " ".join(text.casefold().split())
