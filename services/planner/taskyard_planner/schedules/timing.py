"""When a schedule ticks. Pure. A tick is a whole number of seconds since 1970, so a clock change repeats none."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from cronsim import CronSim, CronSimError

from taskyard.contract.errors import did_you_mean
from taskyard.contract.messages.schedules import ScheduleSpec
from taskyard_planner.templates.template import refuse

_MOST_SECONDS = 366 * 86400
_MOST_CRON_CHARS = 500
_FIELDS = "minute, hour, day of the month, month and day of the week, as in 0 7 * * MON-FRI"
_SIZES = {"minute": 60, "hour": 24, "day of the month": 31, "month": 12, "day of the week": 7}
_SHORTHANDS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_MISLEADING_ZONES = ("localtime", "Factory", "EST", "MST")
"""The first differs by machine. The last two have no summer time, which whoever writes them rarely means."""


class Cron(msgspec.Struct, frozen=True, tag="cron"):
    expression: str
    zone: str

    def ticks(self, after: float) -> Iterator[int]:
        for moment in CronSim(self.expression, self.local(after)):
            # From within an hour that is repeated, cronsim starts with a time in the first pass of that hour.
            if (tick := int(moment.timestamp())) > after:
                yield (after := tick)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, ZoneInfo(self.zone))


class Interval(msgspec.Struct, frozen=True, tag="interval"):
    seconds: int
    origin: int
    """When it was first set. Its ticks are counted from there, however late each one runs."""

    def ticks(self, after: float) -> Iterator[int]:
        passed = int(after - self.origin) // self.seconds
        return itertools.count(self.origin + (passed + 1) * self.seconds, self.seconds)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, UTC)


Timing = Cron | Interval


def read_timing(spec: ScheduleSpec, now: float) -> Timing:
    if (spec.cron is None) == (spec.every is None):
        refuse(f"A schedule needs either cron or every, and has {'neither' if spec.cron is None else 'both'}.")
    if spec.every is None:
        return _read_cron(spec.cron or "", _read_zone("UTC" if spec.zone is None else spec.zone), now)
    if spec.zone is not None:
        refuse("zone: an interval has none, since it counts seconds. For a time of day, use cron.")
    if not (1 <= spec.every <= _MOST_SECONDS and spec.every == int(spec.every)):
        refuse(f"every: {spec.every:g} is not a whole number of seconds from 1 to {_MOST_SECONDS:,}.")
    return Interval(int(spec.every), math.floor(now))


def is_same(one: Timing, other: Timing) -> bool:
    """Whether they were asked for in the same words, at whatever time."""
    if isinstance(one, Interval) and isinstance(other, Interval):
        return one.seconds == other.seconds
    return one == other


def next_tick(timing: Timing, after: float) -> float:
    return next(timing.ticks(after), math.inf)


def _read_cron(text: str, zone: str, now: float) -> Cron:
    if len(text) > _MOST_CRON_CHARS:
        refuse(f"cron has {len(text):,} characters, and the limit is {_MOST_CRON_CHARS}.")
    expression = " ".join(text.upper().split())
    expression = _SHORTHANDS.get(expression, expression)
    # A sixth field is the seconds to some programs, and the year to others.
    if (count := len(expression.split())) != 5:
        refuse(f"cron: {text!r} needs 5 fields, and has {count}. They are the {_FIELDS}. For seconds, use every.")
    _check_steps(expression)
    cron = Cron(expression, zone)
    fires = False
    try:
        fires = next_tick(cron, now) < math.inf
    except CronSimError as error:
        if not _is_valid_in_any_month(expression):
            refuse(f"cron: {text!r} has a {str(error).lower()}. The fields are the {_FIELDS}.")
    except (AssertionError, TypeError):  # cronsim's, at a step after `#` or `L`.
        refuse(f"cron: {text!r} cannot be read. The fields are the {_FIELDS}.")
    if not fires:
        refuse(f"cron: {text!r} never fires, since no date matches it.")
    return cron


def _check_steps(expression: str) -> None:
    """Cron counts a step afresh in each hour, day and so on. So it would take `*/90` minutes for once an hour."""
    for field, (name, size) in zip(expression.split(), _SIZES.items(), strict=True):
        for step in re.findall(r"/([0-9]+)", field):
            if int(step) > size:
                refuse(f"cron: the {name} has only {size} values, so it cannot go in steps of {step}. Use every.")


def _is_valid_in_any_month(expression: str) -> bool:
    """cronsim has one error for the 30th of February and for a day that is misspelt."""
    minute, hour, day, month, weekday = expression.split()
    try:
        for fields in ((day, "*"), ("*", month)):
            CronSim(" ".join((minute, hour, *fields, weekday)), datetime.fromtimestamp(0, UTC))
    except CronSimError:
        return False
    return True


def _read_zone(text: str) -> str:
    if (zone := _zones().get(text.strip().lower())) is None:
        hint = did_you_mean(text, (name for name in _zones().values() if "/" in name))
        by_city = next((name for key, name in _zones().items() if key.endswith(f"/{text.lower()}")), None)
        hint = f" Did you mean {by_city!r}?" if by_city else hint
        refuse(f"zone: {text[:100]!r} names no place's time zone.{hint or ' Give one such as America/New_York.'}")
    return zone


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones()) if name not in _MISLEADING_ZONES}
