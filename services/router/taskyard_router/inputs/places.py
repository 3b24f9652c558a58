"""Reads places and time zones."""

import re
from itertools import pairwise

from taskyard_router.inputs.reader import FillState, Reader, Slot
from taskyard_router.inputs.units import DEGREES
from taskyard_router.text.meanings import PLACE
from taskyard_router.text.names import is_country, is_known_place
from taskyard_router.text.sentence import Found, Sentence, covered
from taskyard_router.text.word_lists import word_set

_PLACED = word_set("in at for near of around to from between")
_NO_PLACES = word_set("town city area region country state location place beach airport home house office")
_NO_PLACES |= DEGREES | {"metric", "imperial"}
_HERE = r"(?i)\b(?:my (?:town|city|area|country|location|time ?zone)|here|near me|local)\b"
_WANTS_MORE = re.compile(r"(?i)\b(?:format|code|coordinates|and (?:the )?(?:state|country))\b")
_PEOPLES = ("an", "ese", "ish", "ch")
_LIKELY, _POSSIBLE = 0.12, -0.05
"""How much nearer in meaning to places than to other words an everyday word must be: anywhere, and after "in"."""


class PlaceReader(Reader):
    kind = "place"
    names: tuple[str, ...] = ("place", "location", "city", "town", "country", "destination", "origin")
    preposition = "in"
    is_evident = False
    is_distinctive = True
    finds_all = False

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, lists = state.sentence, _listed_places(state)
        if state.peers(slot):
            return state.assign(slot, [place for listed in lists for place in listed])

        def rank(listed: list[Found]) -> tuple[bool, bool, int]:
            before = sentence.before(listed[0].start)
            return before == "in", before in _PLACED, state.mark(slot, listed[0])

        best = max(lists, key=rank, default=[])
        name = best[0].value if best else ""
        is_placed = bool(best) and (rank(best)[1] or is_known_place(name))
        if is_placed or (best and slot.required and not state.tool.takes("text")):
            is_a_people = "country" in slot.labels and name.endswith(_PEOPLES) and not is_country(name)
            # Its schema may want more than was said: "the city and state, such as Austin, TX".
            is_partial = not state.tool.examples and _WANTS_MORE.search(slot.description) and "," not in name
            is_clear = (is_placed or state.features.nearness(name, PLACE) > _POSSIBLE) and not (
                is_a_people or is_partial
            )
            best += [place for listed in lists if listed is not best for place in listed if sentence.negation_of(place)]
            return best if is_clear else state.guess(slot, best)
        if not slot.required:  # The router does not know where the caller is.
            return [Found(None, each.start, each.end) for each in sentence.search(_HERE)]
        placed = [run for run in state.runs() if sentence.at(run.start - 1) == "in"]
        return state.guess(slot, [run for run in placed if run.value.casefold() not in _NO_PLACES][:1])


def _listed_places(state: FillState) -> list[list[Found]]:
    """The places in the text, grouped as they are listed."""
    sentence, runs = state.sentence, state.runs()
    codes = sentence.search(r"(?<=[a-z], )[A-Z]{2}\b")  # A state's code may be a word: "Tulsa, OK".
    runs = sorted([*runs, *(code for code in codes if code.start not in covered(runs))], key=lambda run: run.start)
    lists: list[list[Found]] = []
    for name in (run for run in runs if _is_a_place(state, run)):
        last = lists[-1][-1] if lists else Found("", 0, 0)
        # Who gave one place a capital would give the next one too.
        is_alike = not (last.start and last.value[0].isupper() and name.value[0].islower()) or is_known_place(
            name.value
        )
        if lists and is_alike and sentence.is_listed(last, name):
            lists[-1].append(name)
        else:
            lists.append([name])
    return [_with_regions(sentence, listed) for listed in lists]


def _is_a_place(state: FillState, run: Found) -> bool:
    """A capital shows a name. Any other word must mean a place, as "miami" does and "local" does not."""
    name, before = run.value.casefold(), state.sentence.at(run.start - 1)
    is_a_day = state.sentence.at(run.end) in ("day", "eve") or name.endswith((" day", " eve"))
    is_a_day |= before == "on" and run.value[0].isupper() and not is_known_place(name)
    if name in _NO_PLACES or is_a_day or not name[0].isalpha():
        return False
    if (run.value[0].isupper() and run.start and not state.sentence.text.isupper()) or is_known_place(name):
        return True
    if before in _PLACED - {"to"} and not all(map(state.features.encoder.is_word, name.split())):
        return True
    nearness = state.features.nearness(name, PLACE)
    return nearness > _LIKELY or (nearness > _POSSIBLE and before in ("in", "to", "from", "and"))


def _with_regions(sentence: Sentence, listed: list[Found]) -> list[Found]:
    """Join each town to its region: "Paris, Texas" is one place, and "Paris, Rome and Oslo" are three."""
    commas = [sentence.at(name.end) == "," and name.end + 1 == after.start for name, after in pairwise(listed)]
    regions = [is_country(name.value) or (name.value.isupper() and len(name.value) <= 3) for name in listed]
    is_list = not any(regions[1:]) if commas and not commas[-1] else len(listed) > 2 and all(commas) and not regions[-1]
    places = listed[:1]
    for name, comma in zip(listed[1:], commas, strict=True):
        if comma and not is_list and not is_country(places[-1].value):
            start = places.pop().start
            name = Found(sentence.cut(start, name.end), start, name.end)
        places.append(name)
    return places


class TimeZoneReader(PlaceReader):
    kind = "timezone"
    names = ("timezone", "zone", "tz")

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        zone = r"(?i:\b(?:utc|gmt) ?(?:[+-] ?\d[\d:]*)?(?<! )(?!\w)|\b[a-z]+(?:/[a-z][\w+-]+)+)|\b[A-Z]{1,3}[SDE]T\b"
        found = [each for each in state.sentence.search(zone) if each.start not in state.taken]
        return state.assign(slot, found) or found[: not state.peers(slot)] or super().read(state, slot)
