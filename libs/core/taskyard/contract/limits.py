"""The limits that make a step queue: a tool's rate and its exclusive input, a task's priority, and a pause."""

import hashlib
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

QueueReason = Literal["rate", "exclusive", "paused"]
"""Why a step waits for its turn."""
Priority = Annotated[int, Meta(ge=-10, le=10)]
LIMITS_FORMAT = 1
WHOLE_AGENT = "*"
"""In place of a tool's name: all of an agent's tools, those that it adds later too."""
PAUSE_CACHE_SECONDS = 0.25
"""How long a planner or a replica goes by what it last read of the pauses."""
FIRST_CHECK_SECONDS = 600.0
"""How long after a step queues its planner first checks its place. That is its `Pause`'s `expires_at`."""

_UNITS = {"s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86400, "w week": 7 * 86400}
_SECONDS = {
    name + plural: seconds for names, seconds in _UNITS.items() for name in names.split() for plural in ("", "s")
}
_RATE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*(?:/|per\s)\s*([0-9]{1,6})?\s*([a-z]{1,7})\s*")
_LONGEST_INTERVAL = 7 * 86400


def interval_of(rate: str) -> float:
    """The seconds between two calls at a rate such as `5/s`, `300/min` or `1/10s`."""
    found = _RATE.fullmatch(rate.lower())
    if found and found[3] in _SECONDS and found[3] != "ms" and float(found[1]):
        interval = int(found[2] or 1) * _SECONDS[found[3]] / float(found[1])
        if 0 < interval <= _LONGEST_INTERVAL:
            return interval
    raise ValueError(
        f'rate: {rate[:40]!r} is not like "5/s", "300/min", "1/10s" or "1000/day", with at least one call a week'
    )


def exclusive_key(tool: str, value: Any) -> str:
    """Stands for one value of a tool's exclusive input. 7, 7.0 and "7" count as the same."""
    value = _with_whole_numbers(value)
    text = value.encode() if isinstance(value, str) else msgspec.json.encode(value, order="sorted")
    return hashlib.sha256(tool.encode() + b"/" + text).hexdigest()[:32]


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_whole_numbers(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Paused(Struct, kw_only=True, frozen=True):
    """A tool, or a whole agent, whose steps wait until an operator resumes it."""

    agent: str
    tool: str
    """`*` for the whole agent."""
    by: str
    since: str
    """An RFC 3339 time."""
    reason: str = ""

    @property
    def name(self) -> str:
        return f"{self.agent}/{self.tool}"


class PausedList(Struct):
    paused: list[Paused]


class PausedTools(Struct):
    """Planners write this beside an agent's claims, so that its replicas hand back what is already queued."""

    format: int
    tools: list[str]


class Priorities(Struct):
    """The same for one caller's priorities. A replica passes on an attempt that was sent before a more urgent one."""

    format: int
    last_sent: dict[int, float]
    """For each priority, when an attempt of it was last sent."""


def describe_queue(reason: str, tool: str | None) -> str:
    """What a queued step does, as the rest of a sentence about it."""
    if reason == "paused":
        return f"waits for {tool}, which is paused"
    return f"waits for its turn at {tool}, " + (
        "which has a rate" if reason == "rate" else "which has an exclusive input"
    )


def paused_key(agent: str) -> str:
    return f"{agent}.paused"


def priorities_key(agent: str, caller: str) -> str:
    return f"{agent}.priorities-{hashlib.sha256(caller.encode()).hexdigest()[:32]}"
