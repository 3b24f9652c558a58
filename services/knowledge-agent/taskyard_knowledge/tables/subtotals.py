"""Finds the subtotals that have no label, by arithmetic alone, as in a pivot table or under each quarter's months."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate

_LEVELS = 3
_FEWEST_IN_RUN = 3
_LONGEST_RUN = 60


def subtotals(values: Sequence[Decimal]) -> dict[int, int]:
    """Where each subtotal is and how many rows it sums, if every value is in a group with one below or above it."""
    above = {len(values) - 1 - i: count for i, count in _below_groups(values[::-1]).items()}
    return max(_below_groups(values), above, key=lambda found: sum(count > 1 for count in found.values()))


def _below_groups(values: Sequence[Decimal]) -> dict[int, int]:
    before = list(accumulate(values, initial=Decimal(0)))
    starts = {before[0]: 0}
    """Where a group can start, by the sum of all that is above it."""
    start_of: dict[int, int] = {}
    for i, value in enumerate(values):
        # A sum of subtotals follows one, and the rows above it hold its amount once for each level.
        for times in range(1, _LEVELS + 1 if i - 1 in start_of else 2) if value else ():
            if (start := starts.get(before[i] - times * value)) is not None:
                start_of[i] = start if times == 1 else i
                starts[before[i + 1]] = i + 1
                break
    found, end = {}, len(values) - 1
    while end in start_of:
        found[end] = end - start_of[end]
        end = start_of[end] - 1
    return found if end < 0 else {}


def sums_of_runs(values: Sequence[Decimal]) -> list[int]:
    """Where a value is the sum of several that are next to it, to more digits than chance would give."""
    before = list(accumulate(values, initial=Decimal(0)))
    digits = 3 if len(values) <= 20 else 4
    places = {total: i for i, total in enumerate(before)}

    def is_run(start: int, end: int) -> bool:
        run = values[start:end] if end - start <= _LONGEST_RUN else ()
        return sum(map(bool, run)) >= _FEWEST_IN_RUN and min(run) >= 0 and len(set(run)) >= _FEWEST_IN_RUN

    return [
        i
        for i, value in enumerate(values)
        if len(value.normalize().as_tuple().digits) >= digits
        and (is_run(places.get(before[i] - value, i), i) or is_run(i + 1, places.get(before[i + 1] + value, i)))
    ]
