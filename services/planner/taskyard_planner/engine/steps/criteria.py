"""Checks an output against the criteria that its step was given when the plan was made."""

from collections.abc import Sequence
from typing import Any

from taskyard.contract.references import lookup
from taskyard.contract.task import Criterion


def unmet(criteria: Sequence[Criterion], output: Any) -> list[str]:
    """A phrase for each criterion that fails. None quotes the output, which may be secret."""
    faults = ((criterion.field, _fault(criterion, lookup(output, criterion.field))) for criterion in criteria)
    return [f"{field} {fault}" for field, fault in faults if fault]


def _fault(criterion: Criterion, value: Any) -> str | None:
    sized = isinstance(value, str | list | dict)
    if criterion.one_of is not None:
        if not any(
            value == allowed and isinstance(value, bool) == isinstance(allowed, bool) for allowed in criterion.one_of
        ):
            return "is none of the values that are allowed"
    elif value is None:
        return "is missing"
    elif sized and criterion.min != 0 and not (value.strip() if isinstance(value, str) else value):
        return "is empty"
    if criterion.contains is not None and not _contains(value, criterion.contains.casefold()):
        return f"does not contain {criterion.contains!r}"
    if criterion.min is None and criterion.max is None:
        return None
    if not sized and type(value) not in (int, float):
        return "is not a number"
    size, how = (len(value), "has a length") if sized else (value, "is")
    if criterion.min is not None and size < criterion.min:
        return f"{how} below {criterion.min:g}"
    return f"{how} above {criterion.max:g}" if criterion.max is not None and size > criterion.max else None


def _contains(value: Any, wanted: str) -> bool:
    if isinstance(value, dict | list):
        return any(_contains(item, wanted) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and wanted in value.casefold()
