"""Finds where in a request each value of an input comes from."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from taskyard.contract.shapes import Schema, forms_of, properties_of
from taskyard_planner.model.grounding import mentions
from taskyard_planner.model.grounding.mentions import Mention
from taskyard_planner.model.grounding.words import NEGATIONS, Word, stems_of, word_set, words_of

Span = tuple[int, int]

_PLAIN = re.compile(r"(?:[^\W_]|[\s,'\u2019]|(?<=[^\W\d])[-_]|(?<=[A-Z])\.|[.?!](?!\S))*+")
"""A text whose marks mean nothing. Others, such as an address or a sum, must be in the request as they are."""
_CURRENCIES = {"usd": r"\$|\bdollars?\b|\bbucks\b", "eur": "€", "gbp": r"£|\bpounds?\b|\bsterling\b", "jpy": r"\byen\b"}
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
        self._switches: set[Word] = set()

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
            found = [self.gives(each, form.get("items"), root, name, names) for each in value]
            return bool(found) and all(found)
        if isinstance(value, bool):
            return self._gives_switch(value, name, str(form.get("description", "")))
        if isinstance(value, int | float):
            return self._gives_number(value)
        return isinstance(value, str) and self._gives_text(value, form, names)

    def _take(self, spans: Iterable[Span]) -> bool:
        """Take the first of these that is still free, or else the first."""
        found = sorted(spans, key=lambda span: (self.taken.issuperset(range(*span)), span[0]))
        self.taken.update(range(*found[0]) if found else ())
        return bool(found)

    def _gives_number(self, value: float) -> bool:
        if not abs(value) < 1e300:
            return False
        stated = [*self.numbers, *mentions.implied_numbers_in(self.text)]
        fits = (each for each in stated if any(math.isclose(value, said, rel_tol=1e-14) for said in each.values))
        # A float cannot tell two long whole numbers apart, so their digits are compared.
        exact = (each for each in fits if not _is_long(value) or str(value) in self.text[each.start : each.end])
        # One number gives one value. A model that lacks a number often repeats another.
        return self._take((each.start, each.end) for each in exact if not self.is_taken(each))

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

    def _gives_text(self, value: str, form: Schema, names: Mapping[str, list[str]]) -> bool:
        if not value.strip():
            return False
        if any(self._take(self._as_written(each)) for each in (value, *names.get(value, ()))):
            return True
        if self._gives_moment(value):
            return True
        if len(parts := [self._as_written(part.strip() or ",") for part in value.split(",")]) > 1 and all(parts):
            return all([self._take(each) for each in parts])  # noqa: C419 (each one takes)
        if not (words := words_of(value)) or not (_PLAIN.fullmatch(value) or "enum" in form):
            return False
        if self._take(self.runs(words)) or self._take(self._short_forms(value, words)):
            return True
        # A choice or a search may have the request's words in another order. A name or an id may not.
        is_id = any(word.text.isdigit() for word in words) and form.get("format") != "query"
        if "enum" not in form and (is_id or self._strict):
            return False
        spans = [list(self._like(word, loosely="enum" in form)) for word in words if word.is_content]
        return bool(spans) and all(spans) and all([self._take(each) for each in spans])  # noqa: C419 (each one takes)

    def _as_written(self, value: str) -> list[Span]:
        """Where the request has this text, but for case and spaces, and not as a part of a word or a number."""
        pattern = r"\s*".join(map(re.escape, "".join(value.split())))
        if len(pattern) > 20 * len(self.text):
            return []
        before = r"(?<![0-9])(?<![0-9][.,])" if value[0].isdigit() else r"(?<![^\W\d_])" if value[0].isalpha() else ""
        after = r"(?![0-9]|[.,][0-9])" if value[-1].isdigit() else r"(?![^\W\d_])" if value[-1].isalpha() else ""
        return [match.span() for match in re.finditer(before + pattern + after, self.text, re.IGNORECASE)]

    def _gives_moment(self, value: str) -> bool:
        """Whether the value is a day, a time or both, which the request words in another way."""
        days, times = mentions.days_in(value, self.today), mentions.times_in(value)
        rest = list(value)
        moments: list[Mention[Any]] = [*days, *times]
        for moment in moments:
            rest[moment.start : moment.end] = " " * (moment.end - moment.start)
        if "".join(rest).strip() not in ("", "T") or not moments:
            return False
        # A model writes 07/10/2022 as the tool's description tells it to, so either order will do.
        wanted = [each.values or _either_way(value[each.start : each.end]) for each in days]
        spans = [[(day.start, day.end) for day in self.days if day.values & each] for each in wanted]
        spans += [[(time.start, time.end) for time in self.times if time.values & each.values] for each in times]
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
        if value.casefold() in _CURRENCIES:
            named = _CURRENCIES[value.casefold()] + (r"|\beuros?\b" if value.casefold() == "eur" else "")
            yield from (match.span() for match in re.finditer(named, self.text, re.IGNORECASE))

    def _like(self, word: Word, *, loosely: bool) -> Iterable[Span]:
        """Where the request has this word. To read `loosely` is to take "asc" for "ascending", and "6" for "six"."""
        for each in self.words:
            is_start = loosely and len(word.lower) > 1 and word.lower.isalpha() and each.lower.startswith(word.lower)
            if each.stem == word.stem or (is_start and each.is_content):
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
    said = re.search(r"\bdefaults?\b.{0,60}", str(form.get("description", "")), re.IGNORECASE)
    shown = f"{value:g}" if isinstance(value, float) else str(value)
    return bool(said and re.search(rf"(?<![\w.]){re.escape(shown)}(?:\.0)?(?!\.?\w)", said[0], re.IGNORECASE))


def _is_long(value: float) -> bool:
    return isinstance(value, int) and len(str(abs(value)).rstrip("0")) > 12


def _either_way(written: str) -> frozenset[date]:
    match [int(part) for part in re.findall(r"[0-9]+", written)]:
        case [one, other, year] if 0 < one <= 12 and 0 < other <= 12 and year:
            return frozenset({date(year, one, other), date(year, other, one)})
    return frozenset()
