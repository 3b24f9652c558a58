"""Reads enum inputs: a value as it is written, or a length of time that equals one, as "three months" does `3mo`."""

from taskyard.contract.spelling import normalize_name
from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.text.days import find_lengths, length_in_days
from taskyard_router.text.sentence import Found, covered, stem
from taskyard_router.text.word_lists import ARTICLES, AUXILIARIES, JOINERS, PREPOSITIONS, PRONOUNS

_GRAMMAR = ARTICLES | AUXILIARIES | JOINERS | PREPOSITIONS | PRONOUNS
_PERIODS = {"yeartodate": "ytd", "thisyear": "ytd", "alltime": "max"}


class ChoiceReader(Reader):
    kind = "choice"
    types = ("enum",)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence = state.sentence
        options = {normalize_name(stem(str(option).casefold())): option for option in slot.choices}
        lengths = {days: option for option in slot.choices if (days := length_in_days(str(option)))}
        found = []
        for length in find_lengths(sentence) if lengths else ():
            # A longer period would give a wrong number, so the length is left to a range of dates, or asked for.
            same = next((option for days, option in lengths.items() if abs(days - length.value) <= days * 0.02), None)
            if same or slot.required or sum(other.kind == "date" for other in state.tool.slots) != 2:
                found.append(Found(same, length.start, length.end))
        used = covered(found) | state.taken
        for start in range(len(sentence.words)):
            for end in range(min(start + 3, len(sentence.words)), start, -1):
                written = sentence.cut(start, end)
                key = normalize_name(stem(written.casefold()))
                key = _PERIODS.get(key, key) if key not in options else key
                if key in options and written[0].isalnum() and start not in used:
                    found.append(Found(options[key], start, end))
                    used.update(range(start, end))
        # The value "on" or "a" is more likely to be grammar, unless the tool needs one and there is no other.
        meant = [each for each in found if sentence.cut(each.start, each.end) not in _GRAMMAR]
        found = meant or (found if slot.required else [])
        state.lengths |= covered(found)
        if not found and slot.required and len(slot.choices) == 1:
            return [Found(slot.choices[0], 0, 0)]
        return state.assign(slot, found)
