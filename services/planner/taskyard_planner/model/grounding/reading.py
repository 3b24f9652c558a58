"""Checks one call against the request that it is meant to carry out."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from taskyard.contract.manifest import Manifest
from taskyard.contract.shapes import properties_of
from taskyard_planner.model.grounding import leftovers
from taskyard_planner.model.grounding.values import Request, is_default
from taskyard_planner.model.grounding.words import NEGATIONS, words_of
from taskyard_planner.schemas import wrong_names

_TURN = {int: 0, float: 0, bool: 2}


@dataclass(frozen=True)
class Reading:
    input: dict[str, Any]
    """The model's, less the values that it made up where the request gives none."""
    missing: list[str]
    """The required inputs that it lacks."""
    guessed: list[str]
    """Its inputs that the request does not give, though they may follow from its words."""
    dropped: list[str]
    """The parts of the request that it leaves out."""

    @property
    def is_negated(self) -> bool:
        """Whether one of those parts says what must not be done."""
        return any(word.lower in NEGATIONS for part in self.dropped for word in words_of(part))


def check(text: str, tool: Manifest, given: dict[str, Any], today: date) -> Reading:
    request, schema = Request(text, today, strict=not tool.is_read_only), tool.input_schema
    fields, required = properties_of(schema), wrong_names({}, schema)[0]
    # A number goes first, since a text may hold it too, and a switch last, or it would take another value's words.
    ungrounded = [
        name
        for name, value in sorted(given.items(), key=lambda field: _TURN.get(type(field[1]), 1))
        if not request.gives(value, fields.get(name), schema, name, tool.vocabulary.get(name, {}))
    ]
    defaults = [name for name in ungrounded if is_default(given[name], fields.get(name), schema)]
    guessed = [name for name in ungrounded if name not in defaults or (name in required and not given[name])]
    # With no word left that a value could follow from, it is made up.
    made_up = [] if leftovers.unexplained(request, tool) or leftovers.dropped(request, tool, given) else guessed
    for name in guessed:
        request.take_words_of(given[name])
    dropped = leftovers.dropped(request, tool, given)
    unwanted = {*made_up, *(name for name in defaults if name not in required)}
    kept = {name: value for name, value in given.items() if name not in unwanted}
    return Reading(kept, wrong_names(kept, schema)[0], [name for name in guessed if name in kept], dropped)
