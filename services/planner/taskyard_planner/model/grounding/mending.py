"""Puts right the slips of a model where the request and the schema leave only one way to do so."""

import math
import re
from typing import Any

from taskyard.contract.shapes import Schema, properties_of
from taskyard_planner.model.grounding import aliases, mentions, units
from taskyard_planner.model.grounding.values import Request, form_of, is_default
from taskyard_planner.model.grounding.words import words_of

_NUMBERED = re.compile(r"(?:^|[_ -])(?:number|num|no|id|count|quantity)$|[a-z](?:Number|No|Id|ID)$")
_AS_A_FRACTION = re.compile(
    r"\bas a (?:decimal|fraction)\b|\bin decimals?\b|\b(?:between|from) 0 (?:and|to) 1(?![0-9]|\.[0-9])", re.IGNORECASE
)
_WANTS_A_STATE = re.compile(r"\bcity(?:,| and) state\b", re.IGNORECASE)
_WANTS_A_REGION = re.compile(r"\b(?:state|country|province)\b|[a-z], [A-Z]{2}\b")


def mended(request: Request, given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    fields = properties_of(schema)
    return {name: _mended(request, name, value, form_of(fields.get(name), schema)) for name, value in given.items()}


def _mended(request: Request, name: str, value: Any, form: Schema) -> Any:
    about = str(form.get("description", ""))
    if isinstance(value, str) and is_out_of_time(request, value):
        days = {day for each in request.days for day in each.values if day.isoformat()[4:] == value[4:10]}
        return days.pop().isoformat() + value[10:] if len(days) == 1 else value
    if isinstance(value, str) and not {"enum", "pattern"} & form.keys():
        if _NUMBERED.search(name):
            return _in_digits(value)
        return _with_its_region(request, _without_a_guessed_region(request, value, about), about)
    if type(value) in (int, float) and form.get("type") == "number" and _AS_A_FRACTION.search(about):
        said = [each for each in request.numbers if value in each.values]
        if said and all(
            len(each.values) == 2 and math.isclose(min(each.values, key=abs), value / 100) for each in said
        ):
            return min(said[0].values, key=abs)
    return value


def is_out_of_time(request: Request, value: Any) -> bool:
    """Whether this is a date in a year that is neither near nor in the request. Small models write 2023."""
    if not (isinstance(value, str) and re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:$|[T ][0-9])", value)):
        return False
    return abs(int(value[:4]) - request.today.year) > 1 and not re.search(
        rf"{value[2:4]}\b|{value[:4]}|years", request.text
    )


def _in_digits(value: str) -> str:
    """A room's number is "12", also where the request says "twelve". "One twenty" could be 120, and stays."""
    match mentions.numbers_in(value):
        case [number] if (number.start, number.end) == (0, len(value)) and mentions.is_spelled(value):
            return str(int(max(number.values)))
    return value


def _without_a_guessed_region(request: Request, value: str, about: str) -> str:
    """ "Portland", if the model adds ", OR" though neither the request nor the tool has a word about states."""
    match = re.fullmatch(r"([^,]+), ([A-Z][A-Za-z ]+)", value)
    if not match or _WANTS_A_REGION.search(about) or not (others := aliases.others_for(match[2])):
        return value
    is_named = aliases.spans_of(others, request.text.replace(match[1], ""))
    return match[1] if match[1] in request.text and not is_named else value


def _with_its_region(request: Request, value: str, about: str) -> str:
    """A well-known city with its state, if the input asks for that form."""
    regions = request.regions_of(value) if _WANTS_A_STATE.search(about) else []
    return f"{value}, {regions[0]}" if "USA" in regions else value


def stated_default(field: Any, root: Schema) -> list[Any]:
    """A switch's or a choice's default, if its schema or its description names just one."""
    form = form_of(field, root)
    choices = [True, False] if form.get("type") == "boolean" else form.get("enum")
    found = [each for each in choices if each and is_default(each, field, root)] if isinstance(choices, list) else []
    return found if len(found) == 1 else []


def overlooked(request: Request, given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The unit of the request's numbers, if the tool has an input for it that the model left out."""
    fields = {name: form_of(field, schema) for name, field in properties_of(schema).items()}
    names = [name for name in fields if {"unit", "units"} & {word.lower for word in words_of(name)}]
    said = [found for number, _ in request.measures if (found := units.after(request.text, number.end))]
    if len(names) != 1 or names[0] in given or len({unit for unit, _, _ in said}) != 1:
        return {}
    form, (unit, start, end) = fields[names[0]], said[0]
    if "enum" in form:
        alike = [each for each in form["enum"] if isinstance(each, str) and units.named(each) == unit]
        return {names[0]: alike[0]} if alike else {}
    offered = units.spoken_of(f"{form.get('description', '')} {form.get('default', '')}")
    is_wanted = form.get("type") == "string" and any(unit.is_like(each) for each in offered)
    return {names[0]: request.text[start:end]} if is_wanted and offered != {unit} else {}
