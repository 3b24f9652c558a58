"""Times are stored as whole microseconds since 1970, which every database compares alike."""

from datetime import UTC, datetime, timedelta

from taskyard import clock
from taskyard.contract.times import read_time

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def microseconds(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


EARLIEST = microseconds(datetime.min.replace(tzinfo=UTC))
LATEST = microseconds(datetime.max.replace(tzinfo=UTC))


def now() -> int:
    return round(clock.now() * 1e6)


def rfc3339(time: int) -> str:
    return (_EPOCH + time * _MICROSECOND).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_time(name: str, text: str) -> int:
    """The value of the filter `name`."""
    return min(max(microseconds(read_time(name, text, clock.now())), EARLIEST), LATEST)
