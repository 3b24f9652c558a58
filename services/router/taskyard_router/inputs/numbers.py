"""Reads numbers, with their units."""

import re

from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.inputs.units import is_unit
from taskyard_router.text.sentence import Found, covered, stem
from taskyard_router.text.word_lists import word_set

_ALTERING = word_set("‰ half twice double dozen ¢ cent cents penny pence grand * x times")
_RELATIVE = word_set("by another extra additional more fewer less than over under above below least most every per")
"""Beside one of these, a number is a change, a bound or a rate, unless the tool's own words show otherwise."""
_COUNTS = word_set("limit count top n num number max result size quantity qty")
_SECONDS = {"second": 1, "sec": 1, "minute": 60, "min": 60, "hour": 3600, "hr": 3600, "day": 86400, "week": 604800}
_RANKING = ("top", "first", "last", "latest")
_PERCENT = ("%", "percent")


class NumberReader(Reader):
    kind = "number"
    types = ("number", "integer")
    is_evident = False

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, numbers = state.sentence, self._candidates(state, slot)
        found = state.assign(slot, numbers)
        # With no examples, only a mark shows that a number is of this thing, unless it is a year.
        is_year = "year" in slot.labels and all(1000 < each.value < 2200 for each in found)
        is_named = any(stem(sentence.at(each.start - 1)) in slot.labels or state.mark(slot, each) for each in found)
        is_named |= not state.peers(slot) and any(sentence.at(each.start - 1) == "number" for each in found)
        if not _COUNTS.isdisjoint(slot.labels) and not any(_COUNTS & peer.labels for peer in state.peers(slot)):
            ranked = [each for each in state.untaken(numbers) if sentence.at(each.start - 1) in _RANKING]
            counted = [
                n for n in state.untaken(numbers) if state.tool.title & {stem(sentence.at(n.end + i)) for i in (0, 1)}
            ]
            if slot.labels & {"quantity", "qty"}:
                counted += [n for n in state.untaken(numbers) if n.end in covered(state.runs())]
            found, is_named = found or ranked or counted, is_named or bool(ranked or counted)
        if not (state.tool.examples or is_named or is_year):
            state.guess(slot, found)
        # The first 20 lines are not what a tool of the latest lines gives.
        ends = (
            ("top", "last", "latest") if any(map(state.tool.knows, ("last", "latest", "recent"))) else ("top", "first")
        )
        state.taken |= {each.start - 1 for each in found if sentence.at(each.start - 1) in ends}
        return [self.checked(state, slot, each) for each in found]

    def _candidates(self, state: FillState, slot: Slot) -> list[Found]:
        """The numbers, with those that have the input's unit joined on ("5kg") and "an hour"."""
        sentence, found = state.sentence, []
        is_a_length = bool(_unit(slot)) or not word_set("month year night").isdisjoint(slot.labels | slot.described)
        dated = set() if is_a_length else covered(state.features.days)
        for each in sentence.search(
            r"(?i)(?<![\w.:-])\d{1,9}(?:\.\d{1,9})?[a-z]{1,7}\b|\b(?:half )?an? (?=hour|minute|day|week)"
        ):
            digits = re.match(r"[\d.]*", each.value)[0]  # type: ignore[index]
            unit, own = stem(each.value[len(digits) :].casefold()), _unit(slot)
            if not digits and own:
                found.append(Found(0.5 if unit.startswith("half") else 1, each.start, each.end))
            elif digits and (unit in slot.described | slot.labels or (own and own.startswith(unit))):
                found.append(Found(float(digits) if "." in digits else int(digits), each.start, each.end))
        plain = [each for each in state.features.numbers if each.start not in dated | covered(found)]
        # "Which one" counts nothing.
        plain = [n for n in plain if sentence.at(n.start) != "one" or slot.required or state.mark(slot, n)]
        return sorted([*found, *plain], key=lambda each: each.start)

    def checked(self, state: FillState, slot: Slot, found: Found) -> Found:
        """The number in the input's own unit, or an unclear one if the words beside it change what it means."""
        sentence, (before, after) = state.sentence, state.neighbours(found)
        value, end, own = (
            found.value,
            found.end,
            slot.labels | slot.described | slot.phrasing.before | slot.phrasing.after,
        )
        is_relative = bool({before, after} & _RELATIVE - own) or (
            before == "to" and slot.phrasing.before & {"by", "to"} == {"by"}
        )
        written = stem(sentence.at(end + (after == "degree")))
        beside = {sentence.at(found.start - 1), sentence.at(found.end)}
        if (is_relative and not state.is_example) or (beside & _ALTERING) - own:
            value = None
        elif after in _PERCENT:
            end += 1
            is_fraction = slot.schema.get("maximum") == 1 or bool(own & {"decimal", "fraction"})
            is_percent = "%" in slot.description or bool(own & {"%", "percent", "percentage", "pct"})
            value = value / 100 if is_fraction else value if is_percent or state.is_example else None
        elif after in _SECONDS and (unit := _unit(slot)):
            value, end = value * _SECONDS[after] / _SECONDS[unit], end + 1
        elif after in _SECONDS and len(slot.phrasing.after & _SECONDS.keys()) > 1:
            value = None  # Its examples have several units, and nothing says which it takes.
        elif is_unit(written) and state.tool.examples and not (state.is_example or state.tool.knows(written)):
            value = None  # "Two weeks" are not 2 nights.
        return Found(int(value) if value and value == int(value) else value, found.start, end)


def _unit(slot: Slot) -> str:
    """The unit of time that the input is in, by its name or else its description."""
    units = sorted(slot.labels & _SECONDS.keys() - {"min"}) or sorted(slot.described & _SECONDS.keys() - {"min"})
    return units[0] if len(units) == 1 else ""
