"""Where an output came from and how old it is, from the fields that any tool may give."""

from datetime import UTC, datetime
from typing import Any

from taskyard_planner.answers.placeholders import fill, is_number, shorten

_UNITS = ((86_400, "day"), (3_600, "hour"), (60, "minute"))


def source(output: Any) -> str:
    named = isinstance(output, dict) and isinstance(output.get("source"), str)
    return shorten(output["source"], 200) if named else ""


def retrieved(output: Any, asked_at: float | None) -> str | None:
    """When the provider gave the value, in RFC 3339: a cached one is older than its step."""
    if asked_at is None:
        return None
    return datetime.fromtimestamp(max(0, asked_at - (_cached(output) or 0)), UTC).isoformat(timespec="seconds")


def age(output: Any) -> str:
    """Such as "3 minutes old". Nothing for a value that came from no cache."""
    if (seconds := _cached(output)) is None:
        return ""
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "second"))
    count = round(seconds / size)
    return f"{count:,} {unit}{'' if count == 1 else 's'} old"


def sentences(output: Any, asked_at: float | None) -> dict[str, str]:
    """What an answer must say of an output, under the name of the field that it comes from."""
    said = {}
    if name := source(output):
        said["source"] = f"Source: {name}."
        if as_of := shorten(fill("{as_of:time}", output), 100):
            said["as_of"] = f"As of {as_of}."
        elif when := fill("{at:time}", {"at": retrieved(output, asked_at)}):
            said["retrieved"] = f"Retrieved {when}."
        else:
            said["retrieved"] = "Retrieved by an earlier task."
    if old := age(output):
        said["cached_seconds"] = f"From a cache, {old}."
    return said


def _cached(output: Any) -> float | None:
    seconds = output.get("cached_seconds") if isinstance(output, dict) else None
    return seconds if is_number(seconds) and 0 <= seconds < 1e10 else None
