"""Times are stored as whole microseconds since 1970, which every database compares alike."""

import re
from datetime import UTC, datetime, timedelta

from taskyard import clock
from taskyard.contract.errors import TaskyardError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_AGE = re.compile(r"([0-9]{1,4})([smhd])")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def microseconds(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


EARLIEST = microseconds(datetime.min.replace(tzinfo=UTC))
LATEST = microseconds(datetime.max.replace(tzinfo=UTC))


def now() -> int:
    return round(clock.now() * 1e6)


def rfc3339(time: int) -> str:
    return (_EPOCH + time * _MICROSECOND).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_time(name: str, text: str) -> int:
    """The value of the filter `name`: a date, a time (UTC unless it says otherwise), or an age."""
    value = text.strip()
    if age := _AGE.fullmatch(value):
        return microseconds(datetime.fromtimestamp(clock.now(), UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])}))
    try:
        # Without its dashes, a count of seconds could pass for a date.
        if _DATE.match(value):
            return min(max(microseconds(datetime.fromisoformat(value.upper())), EARLIEST), LATEST)
    except ValueError:
        pass
    forms = "2026-03-01, 2026-03-01T09:30:00Z, or an age such as 15m, 2h or 7d"
    raise TaskyardError("invalid_input", f"{name} is {text[:100]!r}, which is not a time. Use {forms}.")
