"""Finds runs of words that may be names, and knows the names of countries and large cities."""

import re
from collections.abc import Callable, Container
from functools import cache
from importlib import resources

from taskyard_router.text.sentence import Found, Sentence, shape
from taskyard_router.text.word_lists import STOP_WORDS, word_set

LOCATIVES = word_set("in at for near of on about around regarding")
_MAX_WORDS = 8
_NAME_LINKS = word_set("of the de la le del van von upon &")


def find_runs(sentence: Sentence, is_known: Callable[[str], bool], taken: Container[int]) -> list[Found]:
    """Each name in capitals, each code or address, and each run of other words that are not known or taken."""
    words = sentence.words
    is_cased = any(word.text.islower() for word in words)

    def kind(index: int) -> str:
        if index >= len(words) or index in taken or not (words[index].text[0].isalnum() or words[index].text[1:]):
            return ""
        word, form = words[index], shape(words[index].text)
        is_plain = word.lower in STOP_WORDS or is_known(word.lower)
        if form == "name" and is_cased and sentence.at(index - 1) not in ".?!" and word.lower.split("'")[0] != "i":
            return "name"
        if form in ("name", "word") and is_plain:
            return ""
        if form == "name" and not is_cased and word.text.isupper() and len(words) > 3:
            return "word"
        if form == "name":  # Any sentence starts with a capital.
            return "name" if index + 1 < len(words) and shape(words[index + 1].text) == "name" else "word"
        return form

    def name_goes_on(end: int) -> int:
        """How many more words belong to a name: "St. Louis", "Isle of Man", "Trinidad and Tobago", "Pixel 9"."""
        if words[end - 1].is_possessive:
            return 0
        is_short = sentence.at(end) == "." and sentence.at(end - 1) in ("st", "ft", "mt", "dr")
        if (is_short or joins_a_country(sentence, end)) and end + 1 < len(words):
            return 2
        links = next(n for n in range(3) if n == 2 or sentence.at(end + n) not in _NAME_LINKS)
        if kinds[end - 1] == "name" and kinds[min(end + links, len(words))] == "name":
            return links + 1
        is_adverb = sentence.at(end).endswith("ly") and sentence.at(end + 1) in ",.?!"
        return int((kinds[end - 1], kinds[end]) in (("word", "word"), ("name", "number")) and not is_adverb)

    kinds, runs, start = [kind(index) for index in range(len(words) + 1)], [], 0
    while start < len(words):
        end = start + 1
        while kinds[start] and (more := name_goes_on(end)):
            end += more
        is_new = any(w.lower not in STOP_WORDS and not is_known(w.lower) for w in words[start:end])
        if kinds[start] and end - start <= _MAX_WORDS and (is_new or sentence.at(start - 1) in LOCATIVES):
            runs.append(Found(sentence.cut(start, end), start, end))
        start = end
    return runs


def is_known_place(name: str) -> bool:
    """Whether it is a country, or a city that has a time zone named after it."""
    return is_country(name) or name.casefold() in _cities()


@cache
def _cities() -> set[str]:
    zones = resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {zone.rpartition("/")[2].replace("_", " ").casefold() for zone in zones if "/" in zone}


def is_country(name: str) -> bool:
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
