"""Steps that need another's output: "what are 25 shares of Apple worth in euros"."""

from dataclasses import dataclass
from typing import Any

from taskyard_router.index import Index, Profile, is_harmless
from taskyard_router.parts import Part
from taskyard_router.reading.words import Found, covered, stem, word_set
from taskyard_router.slots import is_source, read_fields

_PRICES = ("price", "amount", "cost", "total")
_UNITS = word_set("share unit")


@dataclass(frozen=True)
class Chain:
    """What a text asks to be done with a price that its tool gives."""

    price: str
    """The field of the output that holds it. The field `currency` says what it is in."""
    count: Found | None
    currency: Found | None


def find_chain(part: Part) -> Chain | None:
    profile, sentence = part.decision.profile, part.clues.sentence
    if profile is None or any(slot.kind == "currency" for slot in profile.slots):
        return None
    fields = read_fields(profile.tools[0].output_schema)
    price = next((name for name in _PRICES if fields.get(name, {}).get("type") in ("number", "integer")), None)
    if price is None or "currency" not in fields:
        return None
    subjects = covered(part.clues.subjects(*profile.vocabularies))
    counts = [
        number
        for number in part.filled.unused
        if number in part.clues.numbers
        and (
            stem(sentence.at(number.end)) in _UNITS
            or (number.end in subjects and stem(sentence.at(max(subjects) + 1)) in _UNITS)
            or (sentence.at(number.start - 1) in ("times", "*", "x") and number.end >= len(sentence.words) - 1)
        )
    ]
    # With several numbers or subjects, it is not certain which count is whose.
    count = counts[0] if len(counts) == len(part.filled.unused) == len(part.filled.inputs) == 1 else None
    wanted = [each for each in part.clues.currencies if sentence.at(each.start - 1) in ("in", "into", "to")]
    return Chain(price, count, wanted[0] if len(wanted) == 1 and wanted[0].value else None)


def multiplication(index: Index, amount: str, count: float) -> tuple[Profile, dict[str, Any]] | None:
    """A tool that takes only an expression and gives a `result`, and its input."""
    for profile in _harmless(index):
        needed = [slot for slot in profile.slots if slot.required]
        if [slot.kind for slot in needed] == ["expression"] and "result" in read_fields(profile.tools[0].output_schema):
            return profile, {needed[0].name: f"{amount} * {count}"}
    return None


def conversion(index: Index, amount: str, source: str, target: str) -> tuple[Profile, dict[str, Any]] | None:
    """A tool that takes only two currencies and a number, and its input."""
    for profile in _harmless(index):
        slots = [slot for slot in profile.slots if slot.required or slot.kind in ("currency", "number")]
        if sorted(slot.kind for slot in slots) == ["currency", "currency", "number"]:
            return profile, {
                slot.name: amount if slot.kind == "number" else source if is_source(slot, slots) else target
                for slot in slots
            }
    return None


def _harmless(index: Index) -> list[Profile]:
    return [profile for profile in index.profiles if all(map(is_harmless, profile.tools))]
