"""Finds the secrets that a template's steps hold, in an input or in a list whose items go into one."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import UNSET

from taskyard.contract.manifest import Manifest
from taskyard.contract.references import lookup, paths_in, whole_reference
from taskyard_planner.templates.template import PARAMS, Template, calls_of, refuse, tools_for


def check_secrets(template: Template, catalog: Sequence[Manifest]) -> None:
    """Refuse a secret input that is written out, or that comes from a parameter with a default."""
    for step in template.steps:
        for name, value, _ in _sources(step, [], catalog):
            paths = list(paths_in(value))
            used = [each for source, *path in paths if source == PARAMS for each in path or template.parameters]
            defaults = [template.parameters[each].default for each in used]
            if not paths or any(default not in (UNSET, None) for default in defaults):
                advice = "Make it a parameter with no default."
                refuse(f"Step {name} has a secret input, which no template may hold. {advice}")


def secret_items(step: dict[str, Any], catalog: Sequence[Manifest]) -> Iterator[Any]:
    """The values that are written out in a step's list, and that a secret input takes from `item`."""
    return (value for _, value, loops in _sources(step, [], catalog) if loops == 0 and not any(paths_in(value)))


def literal_secrets(value: Any, fields: Collection[str]) -> Iterator[str]:
    """The values in secret fields, however short, that are written out and do not come from a reference."""
    return (str(found) for found in _in_secret_fields(value, fields) if not any(paths_in(found)))


def _in_secret_fields(value: Any, fields: Collection[str], inside: bool = False) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _in_secret_fields(item, fields, inside or key.casefold() in map(str.casefold, fields))
    elif isinstance(value, list):
        for item in value:
            yield from _in_secret_fields(item, fields, inside)
    elif inside and value is not None:
        yield value


def _sources(step: dict[str, Any], lists: list[Any], catalog: Sequence[Manifest]) -> Iterator[tuple[str, Any, int]]:
    """Each value that goes into a secret input, with the id of that input's step and the number of loops round it.

    `lists` are those of the loops round the step, the innermost last.
    """
    if "for_each" in step:
        lists = [*lists, step["for_each"]]
    for call in calls_of(step):
        fields = {field for tool in tools_for(call["capability"], catalog) for field in tool.secret}
        if fields:
            for value, loops in _traced(call.get("input", {}), fields, False, lists):
                yield step["id"], value, loops
    for inner in step.get("task", {}).get("steps", []):
        yield from _sources(inner, lists, catalog)


def _traced(value: Any, fields: Collection[str], inside: bool, lists: list[Any]) -> Iterator[tuple[Any, int]]:
    """The values in secret fields, and what `item` brings into those. An item may also hold a secret field."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _traced(item, fields, inside or key.casefold() in map(str.casefold, fields), lists)
    elif isinstance(value, list):
        for item in value:
            yield from _traced(item, fields, inside, lists)
    elif value is not None:
        if inside:
            yield value, len(lists)
        if lists and isinstance(value, str) and (inside or whole_reference(value)):
            given = lists[-1]
            for path in dict.fromkeys(".".join(path) for path in paths_in(value) if path[0] == "item"):
                for item in given if isinstance(given, list) else [given]:
                    part = item if isinstance(item, str) else lookup({"item": item}, path)
                    yield from _traced(part, fields, inside, lists[:-1])
