"""Refuses a query parameter that a route does not read, since one that was ignored would give a wrong answer."""

from collections import Counter
from collections.abc import Iterator
from typing import get_origin

from fastapi import Request
from fastapi.dependencies.models import Dependant

from taskyard.contract.errors import TaskyardError, did_you_mean


async def refuse_unknown(request: Request) -> None:
    if not request.query_params:
        return
    known = dict(_parameters(request.scope["route"].dependant))
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            hint = did_you_mean(name, known) or f" This route takes: {', '.join(known) or 'none'}."
            raise TaskyardError("invalid_input", f"The query has the unknown parameter {name[:100]!r}.{hint}")
        if count > 1 and not known[name]:
            raise TaskyardError("invalid_input", f"The query has {name} {count} times, and it takes one value.")


def _parameters(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it may be repeated."""
    for field in dependant.query_params:
        yield field.alias, get_origin(field.field_info.annotation) is list
    for inner in dependant.dependencies:
        yield from _parameters(inner)
