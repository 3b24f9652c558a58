"""Reads values that their spelling gives away: email addresses, URLs, paths and identifiers."""

import re

from taskyard_router.inputs.reader import HINTED, LABELLED, FillState, Reader, Slot
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import Found, covered, shape


class _ShapeReader(Reader):
    def find(self, features: Features) -> list[Found]:
        return features.sentence.select(lambda word: shape(word.text) == self.kind)


class EmailReader(_ShapeReader):
    kind = "email"
    names = ("email",)
    possible_names = ("to", "cc", "bcc", "recipient", "address", "sender", "attendee")
    advice = "Give an email address."


class UrlReader(_ShapeReader):
    kind = "url"
    names = ("url", "uri", "link")


class PathReader(Reader):
    kind = "path"
    names = ("path", "file", "filename", "filepath", "folder", "directory", "dir")
    possible_names = ("source", "src", "destination", "dest", "dst", "target", "from", "to")
    advice = "Give a path, in quotes if it has spaces."

    def find(self, features: Features) -> list[Found]:
        paths = r"(?<!\S)(?:[~./]+(?=\s|$)(?<=[~/])|\.[A-Za-z][\w./-]*\w)"  # "~", "/", ".env"
        found = features.sentence.select(lambda word: shape(word.text) == "path" or _is_relative(word.text))
        others = [*features.quoted, *features.sentence.search(paths)]
        found = [each for each in found if each.start not in covered(others)]
        return sorted([*(_with_slash(features, each) for each in found), *others], key=lambda each: each.start)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        found = [each for each in self.find(state.features) if each.start not in state.taken]
        found = [each for each in found if each not in state.features.quoted or not state.tool.takes("prose", "query")]
        named = [run for run in state.runs() if state.mark(slot, run) >= LABELLED]
        placed = [run for run in state.runs() if slot.required and state.mark(slot, run) > HINTED]
        return state.assign(slot, found or named) or state.guess(slot, state.assign(slot, [] if found else placed))


def _is_relative(word: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+(?:/[\w.-]+)+|[\w.-]{2,}\.[A-Za-z]\w*", word))


def _with_slash(features: Features, found: Found) -> Found:
    words = features.sentence.words
    is_folder = features.sentence.at(found.end) == "/" and words[found.end].start == words[found.start].end
    return Found(f"{found.value}/", found.start, found.end + 1) if is_folder else found


class IdentifierReader(Reader):
    """A word with a digit, as in "order B-9", or a code in capitals after the input's name: "coupon SUMMER"."""

    kind = "identifier"
    names = ("id", "uuid", "number", "no", "code", "sku", "reference", "ref", "key", "isbn", "identifier")
    is_evident = False

    def find(self, features: Features) -> list[Found]:
        return features.sentence.select(lambda word: any(map(str.isdigit, word.text)) and "@" not in word.text)

    def read(self, state: FillState, slot: Slot) -> list[Found]:
        named = [*state.features.quoted, *(run for run in state.runs() if run.value.isupper() and run.value.isalpha())]
        named = [each for each in named if state.mark(slot, each) > HINTED]
        found = [each for each in self.find(state.features) if each.start not in covered(named)]
        # A bare number is more often a count, an amount or a year, so it must be marked or look like the examples.
        is_usual = any(value.isdigit() for value in slot.phrasing.values) or state.is_example
        numbers = covered(state.features.numbers) if state.tool.takes("number") or not is_usual else set()
        found = [each for each in found if each.start not in numbers or state.mark(slot, each) > HINTED + 1]
        found = [each for each in found if each.start not in covered(state.features.days)]
        return state.assign(slot, sorted([*named, *found], key=lambda each: each.start))
