"""Reads times as people write them in a filter."""

import re
from datetime import UTC, datetime, timedelta

from taskyard.contract.errors import TaskyardError

_AGE = re.compile(r"([0-9]{1,4})([smhd])")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def read_time(name: str, text: str, now: float) -> datetime:
    """The value of the filter `name`: a date, a time (UTC unless it says otherwise), or an age."""
    value = text.strip()
    if age := _AGE.fullmatch(value):
        return datetime.fromtimestamp(now, UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        # Without its dashes, a count of seconds could pass for a date.
        if _DATE.match(value):
            time = datetime.fromisoformat(value.upper())
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError:
        pass
    forms = "2026-03-01, 2026-03-01T09:30:00Z, or an age such as 15m, 2h or 7d"
    raise TaskyardError("invalid_input", f"{name} is {text[:100]!r}, which is not a time. Use {forms}.")
