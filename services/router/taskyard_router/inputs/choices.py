"""Reads inputs with few values: enums and booleans."""

import re
from dataclasses import replace

from taskyard.contract.spelling import normalize_name
from taskyard_router.inputs.currency import currencies_in, lists_currencies
from taskyard_router.inputs.reader import LABELLED, FillState, Reader, Slot
from taskyard_router.text.days import find_lengths, length_in_days
from taskyard_router.text.sentence import Found, covered, name_words, root, stem
from taskyard_router.text.word_lists import FUNCTION_WORDS, STOP_WORDS, word_set

_PERIODS = {"yeartodate": "ytd", "thisyear": "ytd", "alltime": "max"}
_SHORT_FORMS = {"prod": "production", "dev": "development", "asc": "ascending", "desc": "descending"}
_ON = word_set("on true yes enable enabled activate")
_OFF = word_set("off false disable disabled deactivate")
_SWITCHES = word_set("on enable enabled active state value power")
_LEAVING_OUT = word_set("skip no not without exclude ignore omit hide")
_DENIAL = re.compile(r"(?i)(?:is |are )?not (?:needed|wanted|required)\b")
_FLAG_WORDS = word_set("include only use allow want need has should enable enabled flag mode just")
"""The words of a boolean's name that do not say what it is about."""


class ChoiceReader(Reader):
    """A value as it is written, or a length of time that equals one, as "three months" does `3mo`."""

    kind = "choice"
    types = ("enum",)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence = state.sentence
        options = {_key(str(option)): option for option in slot.choices}
        lengths = {days: option for option in slot.choices if (days := length_in_days(str(option)))}
        found = []
        for length in find_lengths(sentence) if lengths else ():
            # A longer period would give a wrong number, so the length is left to a range of dates, or asked for.
            same = next((option for days, option in lengths.items() if abs(days - length.value) <= days * 0.02), None)
            if same or slot.required or sum(other.kind == "date" for other in state.tool.slots) != 2:
                found.append(Found(same, length.start, length.end))
        if lists_currencies(slot):
            found = [
                replace(c, value=c.value if c.value in slot.choices else None) for c in currencies_in(state.features)
            ]
        used = covered(found) | state.taken
        for start in range(min(len(sentence.words), 200)):
            for end in range(min(start + 3, len(sentence.words)), start, -1):
                written = sentence.cut(start, end)
                key = _key(written)
                key = key if key in options else _PERIODS.get(normalize_name(written), key)
                key = key if key in options else _key(_SHORT_FORMS.get(key, key))
                if key in options and written[0].isalnum() and written[-1].isalnum() and start not in used:
                    found.append(Found(options[key], start, end))
                    used.update(range(start, end))
        # The value "on" or "a" is more likely to be grammar, unless the tool needs one and there is no other.
        meant = [each for each in found if sentence.cut(each.start, each.end) not in FUNCTION_WORDS]
        meant = [e for e in meant if not isinstance(e.value, int) or slot.required or state.mark(slot, e)]
        meant = [each for each in meant if not state.is_the_order(slot, each)]
        found = state.untaken(meant or (found if slot.required else []), slot)
        if not found and slot.required and len(slot.choices) == 1:
            return [Found(slot.choices[0], 0, 0)]
        if len(slot.choices) == 2 and len(found) == 1 and (negation := sentence.negation_of(found[0])):
            return [Found(next(each for each in slot.choices if each != found[0].value), negation.start, found[0].end)]
        shared = any(each.value in peer.choices for each in found for peer in state.peers(slot))
        if len(found) == 2 and sentence.before(found[0].start) == "from" and sentence.before(found[1].start) == "to":
            return state.assign(slot, found) if shared else found[1:]
        return state.assign(slot, found) if shared else found


def _key(text: str) -> str:
    return normalize_name(root(text.casefold()))


class BooleanReader(Reader):
    """True if the text has the words of the input's name, and false if it rules them out."""

    kind = "boolean"
    types = ("boolean",)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        sentence, labels = state.sentence, flag_labels(slot)
        own = {root(label) for label in labels - state.tool.title} or {root(label) for label in labels}
        found = self._mentions(state, slot, own, is_inverted=not _LEAVING_OUT.isdisjoint(slot.labels))
        # "Include subfolders" gives the words for `recursive`.
        clause = re.match(
            r"(?i)(?:(?:if true|whether to|whether or not to),? )?(?:include|use|show) ([\w ]+)\.?$", slot.description
        )
        if not found and clause:
            own = {
                root(word)
                for word in name_words(clause[1])
                if word not in STOP_WORDS and stem(word) not in state.tool.title
            }
            found = self._mentions(state, slot, own, is_inverted=False)
        if not found and (not labels or labels <= _SWITCHES or (slot.required and not state.peers(slot))):
            switches = state.untaken(sentence.select(lambda word: word.lower in _ON | _OFF))
            # "On" is a preposition too, so it counts only after the verb or at the end, and where nothing says "off".
            firm = [each for each in switches if each.value.casefold() != "on"]
            last = len(sentence.words) - 3
            switches = firm or [
                each for each in switches if each.start - 1 == min(sentence.content, default=0) or each.start >= last
            ]
            return [Found(each.value.casefold() in _ON, each.start, each.end) for each in switches]
        named = {root(part) for each in covered(found) for part in sentence.at(each).split("-")}
        return found if len(own) < 2 or own <= named else state.guess(slot, found)

    def _mentions(self, state: FillState, slot: Slot, own: set[str], *, is_inverted: bool) -> list[Found]:
        found: list[Found] = []
        for each in state.untaken(state.sentence.select(lambda word: word.text[0].isalpha())):
            word = state.sentence.at(each.start)
            bare = re.sub("^(?:non-?|un|in)", "", word)
            is_own = not own.isdisjoint(map(root, word.split("-"))) or root(bare) in own
            if is_own and not state.is_the_order(slot, each):
                is_opposite = root(word) not in own and bare != word
                if not (found and found[-1].end == each.start):
                    found.append(self._with_context(state, slot, each, is_opposite=is_opposite != is_inverted))
                else:
                    found[-1] = replace(found[-1], end=each.end)
        return found

    def _with_context(self, state: FillState, slot: Slot, found: Found, *, is_opposite: bool) -> Found:
        sentence, start, end = state.sentence, found.start, found.end
        negation = sentence.negation_of(found)
        value: bool | None = bool(negation) == is_opposite
        if negation and (again := sentence.negation_of(Found(None, negation.start, end))):  # "don't skip the tests"
            negation, value = again, not value
        if denial := _DENIAL.match(sentence.cut(end, len(sentence.words))):
            value, end = not value, end + len(denial[0].split())
        said = end + (sentence.at(end) in ("=", ":", "is", "to"))
        if sentence.at(said) in _OFF | (_ON - {"on"}) and state.mark(slot, Found(None, said, said + 1)) >= LABELLED:
            value, end = value == (sentence.at(said) in _ON), said + 1
        beside = {i for i in (*range(start - 3, start), end, end + 1) if sentence.at(i) in ("only", "just")}
        if "only" in slot.labels:
            state.taken |= beside
            value = value or None  # To turn "open only" off gives all of them, and not the others.
        elif "include" in slot.labels and beside:
            value = None if any(sentence.at(i) == "only" for i in beside) else value
        return Found(value, negation.start if negation else start, end)


def flag_labels(slot: Slot) -> frozenset[str]:
    """The words of a boolean's name that say what it is about: "archived" in `include_archived`."""
    return frozenset(map(stem, slot.labels - _FLAG_WORDS - _LEAVING_OUT - FUNCTION_WORDS))
