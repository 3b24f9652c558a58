"""Finds names of things and places that no vocabulary has, by where they stand in the sentence."""

import re
from collections.abc import Container, Sequence
from functools import cache
from importlib import resources
from itertools import pairwise

from taskyard_router.text.sentence import Found, Sentence, stem
from taskyard_router.text.word_lists import ARTICLES, COURTESIES, SCALES, word_set

LOCATIVES = word_set("in at for near of on about around regarding")
_MAX_WORDS = 6


def find_names(
    sentence: Sentence, cues: Container[str], taken: Container[int], beside: Sequence[Found] = ()
) -> list[Found]:
    """Runs of words that stand where a name would. `cues` are the words that ask for the tool, such as "forecast"."""
    names: list[Found] = []
    for run in find_runs(sentence, cues, taken):
        before, after = sentence.at(run.start - 1), sentence.at(run.end)
        first, last = sentence.words[run.start], sentence.words[run.end - 1]
        trails = stem(before) in cues and not after.isalpha() and sentence.at(run.start - 2) not in ARTICLES
        beside_cue = stem(after) in cues or trails
        is_name = (
            sentence.before(run.start) in LOCATIVES
            or (first.text[0].isupper() and run.start > 0 and before not in COURTESIES)
            or last.end - last.start > len(last.text)  # It has an 's.
            or (beside_cue and before not in ARTICLES - {"the"})
            or (names and sentence.is_listed(names[-1], run))
            or any(sentence.is_listed(each, run) or sentence.is_listed(run, each) for each in beside[: _MAX_WORDS * 4])
            or _heads_a_list(sentence, run, cues)
        )
        if is_name and run.end - run.start <= _MAX_WORDS:
            names.append(run)
    return names


def _heads_a_list(sentence: Sentence, run: Found, cues: Container[str]) -> bool:
    """Whether it opens a list that a cue ends, as in "Paris and Rome forecast"."""
    ahead = (stem(sentence.at(index)) for index in range(run.end + 2, run.end + 2 + _MAX_WORDS))
    return run.start == 0 and sentence.at(run.end) in ("and", "vs", "or") and any(word in cues for word in ahead)


def find_runs(sentence: Sentence, cues: Container[str], taken: Container[int]) -> list[Found]:
    """Every unbroken run of content words that are not cues, and not taken."""
    words = sentence.words
    ands = (i for i, word in enumerate(words) if word.lower == "and" and joins_a_country(sentence, i))
    in_country = {index + offset for index in ands for offset in (-1, 0, 1)}

    def belongs(index: int) -> bool:
        if index >= len(words) or index in taken or sentence.at(index) in SCALES:
            return False
        word = words[index]
        # After a preposition, a capital makes a name even of a common word or a cue: "in Nice".
        after_locative = sentence.at(index - 1) in LOCATIVES and words[index - 1].text.islower()
        capital = after_locative and word.text.istitle() and word.lower != "i"
        return index in in_country or capital or (word.is_content and stem(word.lower) not in cues)

    def links(index: int) -> bool:
        """Whether this word joins two parts of a name: "St. Louis", "Isle of Man", "Procter & Gamble"."""
        word = sentence.at(index)
        titled = index + 1 < len(words) and words[index - 1].text.istitle() and words[index + 1].text.istitle()
        shortened = word == "." and sentence.at(index - 1) in ("st", "ft", "mt")
        return (word in ("&", "/") or shortened or (word == "of" and titled and index > 1)) and belongs(index + 1)

    runs, start = [], 0
    while start < len(words):
        end = start
        while belongs(end) or (end > start and links(end)):
            end += 1
        if end > start:
            runs.append(Found(sentence.cut(start, end), start, end))
        start = end + 1
    return runs


def find_places(sentence: Sentence, cues: Container[str], taken: Container[int]) -> list[Found]:
    """The names that are most likely places. "Paris, Texas" is one, and "Paris, Rome and Oslo" are three."""
    names = find_names(sentence, cues, taken)
    lists: list[list[Found]] = []
    for name in names:
        if lists and sentence.is_listed(lists[-1][-1], name):
            lists[-1].append(name)
        else:
            lists.append([name])

    def rank(listed: list[Found]) -> tuple[bool, bool, bool]:
        before = sentence.before(listed[0].start)
        return listed[0].value[0].isupper() and listed[0].start > 0, before == "in", before in ("at", "for", "near")

    best = max(map(rank, lists), default=None)
    return [place for listed in lists if rank(listed) == best for place in _with_regions(sentence, listed)]


def _with_regions(sentence: Sentence, listed: list[Found]) -> list[Found]:
    commas = [sentence.at(name.end) == "," and name.end + 1 == after.start for name, after in pairwise(listed)]
    if commas and not commas[-1]:
        is_list = not any(_is_region(name.value) for name in listed[1:])
    else:
        is_list = len(listed) > 2 and all(commas) and not _is_region(listed[-1].value)
    places = listed[:1]
    for name, comma in zip(listed[1:], commas, strict=True):
        if comma and not is_list and not _is_country(places[-1].value):
            start = places.pop().start
            name = Found(sentence.cut(start, name.end), start, name.end)
        places.append(name)
    return places


def is_known_place(name: str) -> bool:
    """Whether it is a country, or a city that has a time zone named after it."""
    return _is_country(name) or name.casefold() in _cities()


@cache
def _cities() -> set[str]:
    zones = resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {zone.rpartition("/")[2].replace("_", " ").casefold() for zone in zones if "/" in zone}


def _is_region(name: str) -> bool:
    return _is_country(name) or (name.isupper() and len(name) <= 3)


def _is_country(name: str) -> bool:
    return name.casefold().replace("&", "and") in _countries()


def joins_a_country(sentence: Sentence, index: int) -> bool:
    """Whether this word is the "and" of a country such as Trinidad and Tobago."""
    return (sentence.at(index - 1), sentence.at(index + 1)) in _pairs()


@cache
def _pairs() -> set[tuple[str, str]]:
    matches = (re.search(r"(\S+) and (\S+)", country) for country in _countries())
    return {(match[1], match[2]) for match in matches if match}


@cache
def _countries() -> set[str]:
    table = resources.files("tzdata").joinpath("zoneinfo", "iso3166.tab").read_text(encoding="utf-8")
    rows = (line.partition("\t")[2] for line in table.splitlines() if not line.startswith("#"))
    return {row.casefold().replace("&", "and") for row in rows}
