"""Words the router's questions for a person."""

import re
from collections.abc import Sequence
from typing import Any

from taskyard.contract.task import Step
from taskyard_router.catalog.index import Profile
from taskyard_router.inputs.reader import Slot
from taskyard_router.plans.filling import Filled
from taskyard_router.text.features import Features
from taskyard_router.text.sentence import covered, name_words
from taskyard_router.text.word_lists import CONDITIONS, FUNCTION_WORDS

_PERIOD = r"(?i)\b(?:(?:fy)?(?:19|20)\d\d|fy\d\d|q[1-4]|quarter)\b"


def label(slot: Slot) -> str:
    """What a person calls an input: its title, or else its name."""
    words = name_words(str(slot.schema.get("title") or slot.name)[:80])
    if set(words) <= FUNCTION_WORDS and slot.kind in ("time", "date", "date-time", "place", "path"):
        return " ".join([slot.kind, *(words if words in (["from"], ["to"]) else ())])
    return "recipient" if words == ["to"] else " ".join(words) or "value"


def question(profile: Profile, slot: Slot) -> str:
    """Ask for an input, by its title and the first sentence of its description."""
    name = label(slot)
    about = re.split(r"(?<!e\.g)(?<!i\.e)\.(?:\s|$)", " ".join(slot.description.split()), maxsplit=1)[0][:200]
    if slot.kind == "boolean":
        return f"{(about or name).rstrip('?').capitalize()}: yes or no?"
    if set(name.split()) <= FUNCTION_WORDS or len(name) < 3:
        asked = f"What should “{name}” be, for {' '.join(name_words(profile.name))}?"
    elif slot.kind == "number" and name.endswith("s") and not name.endswith("us") and not slot.is_list:
        asked = f"How many {name}?"
    else:
        asked = f"What {name}?" if slot.kind in ("number", "prose", "time") else f"Which {name}?"
    if slot.choices:
        advice = f"Choose from: {', '.join(map(str, slot.choices[:20]))}."
    elif limits := [f"at {end} {n:g}" for end, n in zip(("least", "most"), slot.bounds, strict=True) if abs(n) < 1e9]:
        advice = f"Give {' and '.join(limits)}."
    elif slot.is_free_text and isinstance(limit := slot.schema.get("maxLength"), int):
        advice = f"Give up to {limit:,} characters."
    else:
        advice = slot.reader.advice
    is_described = about and advice != (slot.reader.advice or None)
    return " ".join(filter(None, [asked, f"{about}." if is_described else "", advice]))


def doubts(profile: Profile, features: Features, filled: Filled) -> list[str]:
    """Why a reading is not sure, a sentence for each cause."""
    sentence, times = features.sentence, covered([*features.days, *features.sentence.search(_PERIOD)])
    causes: dict[str, list[str]] = {}
    for each in filled.unused[:6]:
        words = covered([each])
        if any(sentence.at(index) in CONDITIONS for index in words):
            cause = "I cannot check"
        elif words & times and profile.is_harmless and not profile.takes("date"):
            cause = f"The {' '.join(name_words(profile.name))} tool has no figures for"
        else:
            cause = "I could not use"
        causes.setdefault(cause, []).append(f"“{' '.join(each.value.split())[:120]}”")
    said = [f"{cause} {' or '.join(words)}." for cause, words in causes.items()]
    several = [slot for slot in filled.guessed if len({repr(row.get(slot.name)) for row in filled.inputs}) > 1]
    if several and not profile.is_harmless:
        said.append(f"That is {len(filled.inputs)} calls.")
    elif filled.guessed:
        said.append(f"I am not sure of the {' or the '.join(map(label, filled.guessed))}.")
    return said


def describe(steps: Sequence[Step], profiles: dict[str, Profile]) -> str:
    """A plan in words: "stock quote (company: AAPL), then calculator (expression: the price * 2)"."""
    text = ""
    for step in steps:
        profile = profiles[step.capability or ""]
        shown = ", ".join(f"{label(s)}: {_shown(step.input[s.name])}" for s in profile.slots if s.name in step.input)
        link = "" if not text else ", then " if step.needs or "${" in str(step.input).replace("$${", "") else " and "
        text += f"{link}{' '.join(name_words(profile.name))}{shown and f' ({shown})'}"
    return text


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = re.sub(r"\(?(?<!\$)\$\{[^{}.]+\.(\w+)\}\)?", r"that \1", str(value)).replace("$${", "${")
    return " ".join(text.split())[:200]
