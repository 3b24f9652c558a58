"""Finds where in a request each value of an input comes from."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from taskyard.contract.shapes import Schema, forms_of, properties_of
from taskyard_planner.model.grounding import aliases, mentions, units
from taskyard_planner.model.grounding.mentions import Mention
from taskyard_planner.model.grounding.words import NEGATIONS, Word, stems_of, word_set, words_of

Span = tuple[int, int]

_PLAIN = re.compile(r"(?>(?:[^\W_]|[\s,'\u2019]|(?<=[^\W\d])[-_]|(?<=[A-Z])\.|[.?!](?!\S))*)")
"""A text whose marks mean nothing. Others, such as an address or a sum, must be in the request as they are."""
_ONE = re.compile(r"\ban?(?= (?!(?:few|couple|pair|lot|dozen|group|number|bunch)\b)(\w+(?: \w+)?))", re.IGNORECASE)
_ONE_OF_A_UNIT = re.compile(r"\b(?:an?|next|last|past|coming|upcoming|previous)(?= )", re.IGNORECASE)
_SCALE = re.compile(r"\bin (thousand|million|billion)s\b")
_PLACEHOLDER = re.compile(r"<\w+>|\{\w+\}")
_FORMULA = re.compile(r"\*\*|[0-9]\*[a-z(]")
_OFF = NEGATIONS | word_set("off false disable disabled skip omit hide")
_NEGATION_REACH = 4
"""How many words before a thing a negation may stand."""


class Request:
    """A request, with the parts of it that values have taken so far."""

    def __init__(self, text: str, today: date, *, strict: bool) -> None:
        """If it is `strict`, a text must have the request's words in the request's order."""
        self.text, self.today, self._strict = text, today, strict
        self.words = words_of(text)
        self.numbers = mentions.numbers_in(text)
        self.days = mentions.days_in(text, today)
        self.times = mentions.times_in(text)
        self.taken: set[int] = set()
        """Positions of characters."""
        self.measures: list[tuple[Mention[float], str]] = []
        """The numbers that inputs took as they stand, each with its input's name and description."""
        self._switches: set[Word] = set()

    @property
    def says_no(self) -> bool:
        """Whether a word that no value took could turn a switch off."""
        return any(word.lower in _OFF and not self.is_taken(word) for word in self.words)

    def is_taken(self, part: Word | Mention[Any]) -> bool:
        """Whether values have taken all of its letters and digits."""
        return all(at in self.taken for at in range(part.start, part.end) if self.text[at].isalnum())

    def is_value(self, word: Word) -> bool:
        """Whether a word is a part of a value that is text."""
        return self.is_taken(word) and word.text.isalpha() and word not in self._switches

    def take_words_of(self, value: Any) -> None:
        """Count as taken the words that a value has, though the request does not give all of it."""
        stems = stems_of(str(value))
        self.taken.update(at for word in self.words if word.stem in stems for at in range(word.start, word.end))

    def gives(self, value: Any, schema: Any, root: Schema, name: str, names: Mapping[str, list[str]]) -> bool:
        """Whether the request gives this value, whose words it then counts as taken. `names` are a vocabulary's."""
        form = form_of(schema, root)
        if isinstance(value, dict):
            fields = properties_of(form)
            found = [
                (key in fields or self._gives_text(key, {}, {}))
                and (self.gives(each, fields.get(key), root, key, {}) or is_default(each, fields.get(key), root))
                for key, each in value.items()
            ]
            return bool(found) and all(found)
        if isinstance(value, list):
            items = {"description": form.get("description", "")} | form_of(form.get("items"), root)
            found = [self.gives(each, items, root, name, names) for each in value]
            return bool(found) and all(found)
        if isinstance(value, bool):
            return self._gives_switch(value, name, str(form.get("description", "")))
        if isinstance(value, int | str) and not self._strict and self._gives_code(value, str(form.get("description"))):
            return True
        if isinstance(value, int | float):
            return self._gives_number(value, f"{name.replace('_', ' ')}. {form.get('description', '')}".lower())
        return isinstance(value, str) and self._gives_text(value, form, names, name)

    def implies(self, value: Any, name: str, given: Mapping[str, Any]) -> bool:
        """Whether this is the state or the country of a well-known city that another input has from the request."""
        cities = (each for each in given.values() if isinstance(each, str) and each.strip())
        return bool(stems_of(name) & stems_of("state country")) and any(value in self.regions_of(c) for c in cities)

    def regions_of(self, city: str) -> list[str]:
        """The state and the country of a well-known city, unless the request may go on to name another."""
        regions = aliases.regions_of(city)
        ends = [end for _, end in self._as_written(city)] if regions and not self._strict else []
        places = aliases.spans_of(aliases.places(), self.text) if ends else []
        return regions if ends and not any(0 < start - end < 5 for start, _ in places for end in ends) else []

    def _gives_code(self, value: float | str, description: str) -> bool:
        """Whether the description says what the value stands for, as in "2 for ironing", and the request has that."""
        code = rf"(?<![\w.])['\"]?{re.escape(str(value))}['\"]?"
        match = re.search(rf"{code}(?:[:=] ?| (?:=|for|means|represents|indicates) )([^,;.()]+)", description)
        meant = [word for word in words_of(re.split(r" (?:and|or) ", match[1])[0]) if word.is_content] if match else []
        spans = [list(self._like(word, loosely=False)) for word in meant if word.stem not in self._in_each(description)]
        return bool(spans) and all(spans) and all([self._take(each) for each in spans])  # noqa: C419 (each one takes)

    @staticmethod
    def _in_each(description: str) -> set[str]:
        """The words that a description repeats, and that so tell no code from another."""
        stems = [word.stem for word in words_of(description)]
        return {stem for stem in stems if stems.count(stem) > 2}

    def _take(self, spans: Iterable[Span]) -> bool:
        """Take the first of these that is still free, or else the first."""
        found = sorted(spans, key=lambda span: (self.taken.issuperset(range(*span)), span[0]))
        self.taken.update(range(*found[0]) if found else ())
        return bool(found)

    def _gives_number(self, value: float, about: str) -> bool:
        """`about` is what the tool says of the input."""
        if not abs(value) < 1e300:
            return False
        stated = [*self.numbers, *mentions.implied_numbers_in(self.text)]
        stated += mentions.months_in(self.text) if about.startswith("month.") else []
        stated += mentions.years_in(self.text, self.today) if about.startswith("year.") else []
        fits = (each for each in stated if any(math.isclose(value, said, rel_tol=1e-14) for said in each.values))
        # A float cannot tell two long whole numbers apart, so their digits are compared.
        exact = (each for each in fits if not _is_long(value) or str(value) in self.text[each.start : each.end])
        # One number gives one value. A model that lacks a number often repeats another.
        if free := sorted((each for each in exact if not self.is_taken(each)), key=lambda each: each.start):
            self.measures.append((free[0], about))
            return self._take([(free[0].start, free[0].end)])
        others = (each for each in self._worked_out(about) if not self.is_taken(each))
        return self._take((e.start, e.end) for e in others if any(math.isclose(value, said) for said in e.values))

    def _worked_out(self, about: str) -> Iterable[Mention[float]]:
        """The request's amounts in the one unit or scale that an input wants, and "a" as a count."""
        if scale := _SCALE.search(about):
            size = max(mentions.numbers_in(scale[1])[0].values)
            yield from (Mention(e.start, e.end, frozenset(v / size for v in e.values)) for e in self.numbers)
        counted = stems_of(about.partition(".")[0]) - stems_of("number of")
        for match in () if self._strict else _ONE.finditer(self.text):
            if about.startswith("quantit") or counted & stems_of(match[1]):
                yield Mention(*match.span(), frozenset({1.0}))
        if len(wanted := list(units.spoken_of(about))) != 1 or not wanted[0].size:
            return
        ones_of = [Mention(*match.span(), frozenset({1.0})) for match in _ONE_OF_A_UNIT.finditer(self.text)]
        last: Mention[float] | None = None
        for number in sorted([*self.numbers, *ones_of], key=lambda each: each.start):
            unit, _, end = units.after(self.text, number.end) or (None, 0, 0)
            if unit and unit.kind == wanted[0].kind and not re.match(r"[/^²³]| per\b", self.text[end:]):
                amount, start = min(number.values) * unit.size / wanted[0].size, number.start
                yield Mention(start, end, frozenset({amount}))
                if last and self.text[last.end : start].strip() in ("", "and"):  # "5 ft 10 inches" is one length.
                    yield Mention(last.start, end, frozenset({amount + min(last.values)}))
                last = Mention(start, end, frozenset({amount}))

    def _gives_switch(self, value: bool, name: str, description: str) -> bool:
        """Whether the request names the switch, with a negation if and only if it is off."""
        for about in (name, description):
            own = stems_of(about)
            for at, word in enumerate(self.words):
                if word.is_content and word.stem in own and word.lower not in _OFF and not self.is_taken(word):
                    near = self.words[max(at - _NEGATION_REACH, 0) : at + 2]
                    off = [each for each in near if each.lower in _OFF]
                    if bool(off) == (value != bool(_OFF & {each.lower for each in words_of(name)})):
                        return False
                    self.taken.update(at for each in (word, *off) for at in range(each.start, each.end))
                    self._switches.add(word)
                    return True
        return False

    def _gives_text(self, value: str, form: Schema, names: Mapping[str, list[str]], name: str = "") -> bool:
        if not value.strip():
            return False
        if any(self._take(self._as_written(each)) for each in (value, *names.get(value, ()))):
            return True
        if (
            self._gives_moment(value)
            or self._take(self._in_other_words(value, form))
            or self._fills_pattern(value, form)
        ):
            return True
        pieces = [part.strip() or "," for part in value.split(",")]
        parts = [self._as_written(piece) or self._in_other_words(piece, form) for piece in pieces]
        regions = self.regions_of(pieces[0])
        parts = [each or parts[0] * (piece in regions) for piece, each in zip(pieces, parts, strict=True)]
        if len(parts) > 1 and all(parts):
            return all([self._take(each) for each in parts])  # noqa: C419 (each one takes)
        if not (words := words_of(value)) or not (_PLAIN.fullmatch(value) or "enum" in form):
            return False
        if (not _is_code(value) and self._take(self.runs(words))) or self._take(self._short_forms(value, words)):
            return True
        # A choice or a search may have the request's words in another order. A name or an id may not.
        is_id = any(word.text.isdigit() for word in words) and form.get("format") != "query"
        if "enum" not in form and (is_id or self._strict):
            return False
        content = [word for word in words if word.is_content or _is_code(word.text)]
        spans = [list(self._like(word, loosely="enum" in form)) for word in content]
        if not self._strict:  # "The Grand" gives "Grand Hotel" as a hotel's name.
            spans = [each for word, each in zip(content, spans, strict=True) if each or word.stem not in stems_of(name)]
        return bool(spans) and all(spans) and all([self._take(each) for each in spans])  # noqa: C419 (each one takes)

    def _in_other_words(self, value: str, form: Schema) -> list[Span]:
        """Where the request has another name for this, or the same number, unit or formula in another notation."""
        # Where harm could be done, a name is an id: the folder "photos" is not the folder "pictures".
        has_others = not self._strict or "enum" in form or aliases.is_currency(value)
        spans = aliases.spans_of(aliases.others_for(value), self.text) if has_others else []
        if re.fullmatch(r"[1-9][0-9]{0,2}", value):
            spelled = (each for each in self.numbers if mentions.is_spelled(self.text[each.start : each.end]))
            spans += [(each.start, each.end) for each in spelled if int(value) in each.values]
        if has_others and (unit := units.named(value)):
            spans += [(w.start, w.end) for w in self.words if len(w.text) > 1 and units.named(w.text) == unit]
            spans += [f[1:] for each in self.numbers if (f := units.after(self.text, each.end)) and f[0] == unit]
        if _FORMULA.search(value):
            spans += self._as_written(re.sub(r"(?<=[0-9]) ?\* ?(?=[a-z(])", "", value.replace("**", "^")))
        return spans

    def _fills_pattern(self, value: str, form: Schema) -> bool:
        """Whether the value is a pattern of its description, such as `/users/{name}`, filled from the request."""
        for shown in str(form.get("description", "")).split():
            fixed = _PLACEHOLDER.split(shown.strip("'\"`.,"))
            if 1 < len(fixed) < 5 and (match := re.fullmatch(r"([^\s/?&]+)".join(map(re.escape, fixed)), value[:500])):
                spans = [self._as_written(each) for each in match.groups()]
                return all(spans) and all([self._take(each) for each in spans])  # noqa: C419 (each one takes)
        return False

    def _as_written(self, value: str) -> list[Span]:
        """Where the request has this text, but for case and spaces, and not as a part of a word or a number."""
        pattern = r"\s*".join(map(re.escape, "".join(value.split())))
        if len(pattern) > 20 * len(self.text):
            return []
        before = r"(?<![0-9])(?<![0-9][.,])" if value[0].isdigit() else r"(?<![^\W\d_])" if value[0].isalpha() else ""
        after = r"(?![0-9]|[.,][0-9])" if value[-1].isdigit() else r"(?![^\W\d_])" if value[-1].isalpha() else ""
        flags = 0 if _is_code(value) else re.IGNORECASE
        return [match.span() for match in re.finditer(before + pattern + after, self.text, flags)]

    def _gives_moment(self, value: str) -> bool:
        """Whether the value is a day, a time or both, which the request words in another way."""
        days, times = mentions.days_in(value, self.today), mentions.times_in(value)
        rest = list(value)
        moments: list[Mention[Any]] = [*days, *times]
        for moment in moments:
            rest[moment.start : moment.end] = " " * (moment.end - moment.start)
        zones = aliases.spans_of(["UTC", "GMT"], self.text)
        marks = "".join(rest).replace(" ", "").removeprefix("T")
        if not moments or marks not in ("", *(("Z", "UTC", "GMT") if zones else ())):
            return False
        if days and not (self.times or self._strict):  # A day alone starts at midnight.
            times = [each for each in times if each.values != {(0, 0)}]
        # A model writes 07/10/2022 as the tool's description tells it to, so either order will do.
        wanted = [each.values or _either_way(value[each.start : each.end]) for each in days]
        spans = [[(day.start, day.end) for day in self.days if day.values & each] for each in wanted]
        spans += [[(time.start, time.end) for time in self.times if time.values & each.values] for each in times]
        spans += [zones] if marks else []
        return all(spans) and all([self._take(each) for each in spans])  # noqa: C419 (each one takes)

    def runs(self, words: list[Word]) -> Iterable[Span]:
        """Where the request has these words in a row, whatever their endings."""
        stems = [word.stem for word in words]
        for at, first in enumerate(self.words):
            if first.stem == stems[0] and [word.stem for word in self.words[at : at + len(stems)]] == stems:
                yield first.start, self.words[at + len(stems) - 1].end

    def _short_forms(self, value: str, words: list[Word]) -> Iterable[Span]:
        """Where the request has the initials of a value, or the words for which a value is the code."""
        if len(words) > 1 and all(word.text.istitle() for word in words if word.is_content):
            initials = r"\.?".join(word.text[0] for word in words if word.is_content)
            yield from (match.span() for match in re.finditer(rf"\b{initials}A?\b", self.text) if len(match[0]) > 1)
        if len(words) == 1 and value.isupper() and 1 < len(value) < 5:
            initials = r"[a-z]+\s+".join(map(re.escape, value))
            named = rf"\b(?:{initials}|{re.escape(value.title())}[a-z])[a-z]+"
            yield from (match.span() for match in re.finditer(named, self.text))

    def _like(self, word: Word, *, loosely: bool) -> Iterable[Span]:
        """Where the request has this word. To read `loosely` is to take "asc" for "ascending", and "6" for "six"."""
        for each in self.words:
            is_start = loosely and len(word.lower) > 1 and word.lower.isalpha() and each.lower.startswith(word.lower)
            is_akin = not self._strict and each.text.islower() and each.is_akin(word)
            if _is_code(word.text) and each.text != word.text:
                continue
            if each.stem == word.stem or is_akin or (is_start and each.is_content):
                yield each.start, each.end
        if loosely and word.text.isdecimal() and len(word.text) < 10:
            yield from ((each.start, each.end) for each in self.numbers if int(word.text) in each.values)


def form_of(schema: Any, root: Schema) -> Schema:
    """A field's schema, joined with its first form that is not null."""
    own = schema if isinstance(schema, dict) else {}
    return next((form for form in forms_of(schema, root) if form.get("type") != "null"), {}) | own


def is_default(value: Any, schema: Any, root: Schema) -> bool:
    """Whether the tool would use this value anyway, as its schema or its description says."""
    form = form_of(schema, root)
    if form.get("default") is not None:
        return bool(value == form["default"])
    if value in (None, "", [], {}):
        return True
    said = re.search(
        r"(?:\S+ (?:by|is the|as) |\S+ \((?=default\)))?\b(?:defaults?|if not (?:specified|provided|given))\b.{0,60}",
        str(form.get("description", "")),
        re.IGNORECASE,
    )
    shown = f"{value:g}" if isinstance(value, float) else str(value)
    return bool(said and re.search(rf"(?<![\w.]){re.escape(shown)}(?:\.0)?(?!\.?\w)", said[0], re.IGNORECASE))


def _is_code(text: str) -> bool:
    """Whether capitals alone tell this from a small word, as they tell Indiana's "IN" from "in"."""
    return len(text) == 2 and text.isupper() and not Word(text, 0, 2).is_content


def _is_long(value: float) -> bool:
    return isinstance(value, int) and len(str(abs(value)).rstrip("0")) > 12


def _either_way(written: str) -> frozenset[date]:
    match [int(part) for part in re.findall(r"[0-9]+", written)]:
        case [one, other, year] if 0 < one <= 12 and 0 < other <= 12 and year:
            return frozenset({date(year, one, other), date(year, other, one)})
    return frozenset()
