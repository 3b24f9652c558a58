"""A loop's list, and what the references of one of its items read."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from taskyard.contract.errors import TaskyardError
from taskyard.contract.references import Filler, follow, lookup, whole_reference
from taskyard.telemetry.masking import MASK

ForEach = list[Any] | str | None


def list_of(outputs: Mapping[str, Any], for_each: ForEach, limit: int = sys.maxsize) -> list[Any]:
    if isinstance(for_each, list):
        return list(Filler(outputs, limit).fill(for_each))
    found = follow(outputs, whole_reference(for_each or "") or ())
    if not isinstance(found, list):
        kind = "null" if found is None else "an object" if isinstance(found, dict) else "a single value"
        raise TaskyardError("invalid_input", f"for_each needs a list, and {for_each} is {kind}.")
    return found


def item_at(outputs: Mapping[str, Any], for_each: ForEach, position: int, *, masked: bool = False) -> Any:
    """One item of a list that is known to have it. `masked` says that the outputs' secrets are."""
    if isinstance(for_each, list):
        return Filler(outputs, sys.maxsize, MASK if masked else None).fill(for_each[position])
    listed = lookup(outputs, ".".join(whole_reference(for_each or "") or ()))
    return listed[position] if isinstance(listed, list) else MASK  # The whole list may be a secret.


def with_item(
    outputs: Mapping[str, Any], for_each: ForEach, position: int, *, masked: bool = False
) -> Mapping[str, Any]:
    own = {"item": item_at(outputs, for_each, position, masked=masked), "index": position}
    return ChainMap(own, outputs)  # type: ignore[arg-type]
