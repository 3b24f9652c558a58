"""Checks one call against the request that it is meant to carry out.

A call runs unasked only if each value is in the request, in some form, or is the input's default, and no name,
number, day, negation, condition or deed is left over. For a harmless tool, a value may also follow from the request,
as `TX` does from "Texas", and a plain lower-case word that the call passes over is not noticed.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from taskyard.contract.manifest import Manifest
from taskyard.contract.shapes import Schema, properties_of
from taskyard_planner.model.grounding import leftovers, mending, mentions
from taskyard_planner.model.grounding.values import Request, form_of, is_default
from taskyard_planner.model.grounding.words import NEGATIONS, stems_of, words_of
from taskyard_planner.schemas import wrong_names

_TURN = {int: 0, float: 0, bool: 2}
_PAIRED = re.compile(r"\b(?:correspond|respective|same (?:length|size|order)|equal to)")
_FOLLOWS_FROM_WORDS = 0.8
"""The probability that a model gives, at least, to a value that it has from the request in other words."""


@dataclass(frozen=True)
class Reading:
    input: dict[str, Any]
    """The model's, with its slips mended, and less the values that it made up where the request gives none."""
    missing: list[str]
    """The required inputs that it lacks."""
    guessed: list[str]
    """Its inputs that the request does not give, though they may follow from its words."""
    dropped: list[str]
    """The parts of the request that it leaves out."""
    is_whole: bool
    """Whether the input or the tool's wording has every word that says something."""

    @property
    def is_negated(self) -> bool:
        """Whether one of those parts says what must not be done."""
        return any(word.lower in NEGATIONS for part in self.dropped for word in words_of(part))


def check(
    text: str, tool: Manifest, given: dict[str, Any], today: date, odds: Mapping[str, float] | None = None
) -> Reading:
    """`odds` has the probability that the model gave to each value, if it tells."""
    request, schema = Request(text, today, strict=not tool.is_read_only), tool.input_schema
    fields, required = properties_of(schema), wrong_names({}, schema)[0]
    given = mending.mended(request, given, schema)

    def take(values: dict[str, Any]) -> list[str]:
        # A number goes first, since a text may hold it too, and a switch last, or it would take another value's words.
        return [
            name
            for name, value in sorted(values.items(), key=lambda field: _TURN.get(type(field[1]), 1))
            if not request.gives(value, fields.get(name), schema, name, tool.vocabulary.get(name, {}))
        ]

    ungrounded = take(given)
    if tool.is_read_only:
        given |= (more := mending.overlooked(request, given, schema))
        ungrounded += take(more)
        ungrounded = [name for name in ungrounded if not request.implies(given[name], name, given)]
        # A request may spell out what the tool would do anyway.
        unused = {name: form_of(field, schema).get("default") for name, field in fields.items() if name not in given}
        take({name: value for name, value in unused.items() if isinstance(value, str)})
    defaults = [name for name in ungrounded if is_default(given[name], fields.get(name), schema)]
    guessed = [
        name for name in ungrounded if name not in defaults or (name in required and given[name] in (None, "", [], {}))
    ]
    is_lost = bool(leftovers.dropped(request, tool, given))
    if is_lost or leftovers.unexplained(request, tool):
        forms = {name: form_of(fields.get(name), schema) for name in guessed if name not in required}
        unlikely = {name for name, each in (odds or {}).items() if each < _FOLLOWS_FROM_WORDS and not is_lost}
        made_up = [name for name, form in forms.items() if _has_no_source(request, given[name], form, name in unlikely)]
    else:  # With no word left that a value could follow from, it is made up.
        made_up = guessed
    made_up = [*made_up, *(name for name in guessed if mending.is_out_of_time(request, given[name]))]
    for name in guessed:
        if name not in made_up:
            request.take_words_of(given[name])
    unwanted = {*made_up, *(name for name in defaults if name not in required)}
    kept = {name: value for name, value in given.items() if name not in unwanted}
    guessed = [name for name in kept if name in guessed or _is_uneven(name, kept, schema)]
    if tool.is_read_only:
        for name in wrong_names(kept, schema)[0]:
            kept |= (
                dict.fromkeys([name], found[0]) if (found := mending.stated_default(fields.get(name), schema)) else {}
            )
    dropped, is_whole = leftovers.dropped(request, tool, given), not leftovers.unexplained(request, tool)
    return Reading(kept, wrong_names(kept, schema)[0], guessed, dropped, is_whole)


def _is_uneven(name: str, given: dict[str, Any], schema: Schema) -> bool:
    """Whether a list should have an entry for each of another list's, and has not."""
    about = str(form_of(properties_of(schema).get(name), schema).get("description", ""))
    lengths = {len(each) for other, each in given.items() if other != name and isinstance(each, list)}
    is_paired = isinstance(given[name], list) and lengths and _PAIRED.search(about)
    return bool(is_paired) and len(given[name]) not in lengths


def _has_no_source(request: Request, value: Any, form: Schema, is_unlikely: bool) -> bool:
    """Whether an optional value is of a kind that none of the request's free words could give."""
    free = [word for word in request.words if word.is_content and not request.is_taken(word)]
    if isinstance(value, str) and (mentions.days_in(value, request.today) or re.fullmatch(r"[0-9]{4}-[0-9]{2}", value)):
        return not any(mentions.is_about_time(word.lower) for word in free)
    if isinstance(value, bool):
        return is_unlikely or not (value or request.says_no or is_default(True, form, {}))
    if isinstance(value, int | float):
        return not any(word.text.isdigit() or mentions.is_about_amount(word.lower) for word in free)
    if {word.stem[:4] for word in free} & {stem[:4] for stem in stems_of(str(value))}:
        return False
    is_an_example = isinstance(value, str) and "enum" not in form and value in str(form.get("description", ""))
    return is_unlikely or is_an_example
