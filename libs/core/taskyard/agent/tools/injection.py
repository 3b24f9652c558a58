"""Finds the parameters that the mesh fills in, and makes a Context of the subclass that one asks for."""

import dataclasses
import inspect
from typing import Any

from taskyard.agent.context import Context
from taskyard.agent.tools.callables import Signature, classes_in

_FIELDS = [field.name for field in dataclasses.fields(Context)]


def parameters_of(kind: type, signature: Signature, tool: str) -> dict[str, type]:
    """Each parameter whose type is `kind` or a subclass, even if that is optional or annotated, and that class."""
    found = {}
    for parameter in signature.parameters:
        classes = classes_in(signature.hints.get(parameter.name))
        if not (own := [each for each in classes if inspect.isclass(each) and issubclass(each, kind)]):
            continue
        if len(own) < len(classes):
            raise TypeError(f"In the tool {tool}, {parameter.name!r} is either given by the mesh or part of the input.")
        if own[0] is not kind:
            _check_subclass(own[0], tool)
        found[parameter.name] = own[0]
    return found


def as_asked(kind: type, given: Any) -> Any:
    return given if isinstance(given, kind) else kind(**{name: getattr(given, name) for name in _FIELDS})


def _check_subclass(kind: type, tool: str) -> None:
    try:
        inspect.signature(kind).bind(**dict.fromkeys(_FIELDS))
    except TypeError as error:
        raise TypeError(f"The mesh cannot make a {kind.__name__} for the tool {tool}: {error}.") from None
