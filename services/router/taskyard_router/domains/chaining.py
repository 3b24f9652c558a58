"""Steps that need another's output: "what are 25 shares of Apple worth in euros"."""

from typing import Any

from taskyard_router.catalog.index import Index, Profile, is_harmless
from taskyard_router.domains.operations import Operation
from taskyard_router.inputs.schema import is_source, read_fields
from taskyard_router.plans.parts import Part
from taskyard_router.text.sentence import Found, covered, distinct, stem, word_set

_PRICES = ("price", "amount", "cost", "total")
_ANSWERS = ("result", "converted", *_PRICES)
_MAX_CURRENCIES = 3
_UNITS = word_set("share unit")


def answer_field(profile: Profile) -> str | None:
    """The number in a tool's output that "it" stands for: by its name, or because there is no other."""
    fields = read_fields(profile.tools[0].output_schema)
    numbers = [name for name, field in fields.items() if field.get("type") in ("number", "integer")]
    return next((name for name in _ANSWERS if name in numbers), numbers[0] if len(numbers) == 1 else None)


def is_priced(profile: Profile) -> bool:
    """Whether its answer is money, in the currency that its field `currency` names."""
    return answer_field(profile) in _PRICES and "currency" in read_fields(profile.tools[0].output_schema)


def find_operations(part: Part, profile: Profile) -> tuple[list[Operation], list[Found]]:
    """What a count of shares and a currency ask to be done with a price, and the words that this uses."""
    if not is_priced(profile) or profile.takes("currency"):
        return [], []
    sentence = part.clues.sentence
    subjects = covered(part.clues.subjects(*profile.vocabularies))
    counts = [
        number
        for number in part.filled.unused
        if number in part.clues.numbers
        and (
            stem(sentence.at(number.end)) in _UNITS
            or (number.end in subjects and stem(sentence.at(max(subjects) + 1)) in _UNITS | {"in", "worth"})
            or sentence.at(number.start - 1) in ("times", "*", "x")
        )
    ]
    # With several numbers or subjects, it is not certain which count is whose.
    counts = counts if len(counts) == len(part.filled.unused) == len(part.filled.inputs) == 1 else []
    operations = [Operation(f"{{}} * {count.value}") for count in counts]
    wanted = [each for each in part.clues.wanted_currencies if each.value][:_MAX_CURRENCIES]
    return [*operations, *(Operation(currency=code) for code in distinct(wanted))], [*counts, *wanted]


def calculation(index: Index, template: str, amount: str) -> tuple[Profile, dict[str, Any]] | None:
    """A tool that takes only an expression and gives a `result`, and its input."""
    for profile in _harmless(index):
        needed = [slot for slot in profile.slots if slot.required]
        if [slot.kind for slot in needed] == ["expression"] and answer_field(profile) == "result":
            # A reference is pasted in as text, and -3 ** 2 is not (-3) ** 2.
            return profile, {needed[0].name: template.format(f"({amount})")}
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
