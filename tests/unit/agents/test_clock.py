from datetime import UTC, datetime

import pytest

from taskyard_utility.clock import tell_time

NOW = datetime(2026, 7, 1, 12, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "clock"),
    [
        (None, "12:30:00+00:00"),
        ("utc", "12:30:00+00:00"),
        ("Asia/Tokyo", "21:30:00+09:00"),
        ("new york", "08:30:00-04:00"),
        ("São Paulo", "09:30:00-03:00"),
        ("Pacific time", "05:30:00-07:00"),
        ("EST", "08:30:00-04:00"),
        ("UTC+5:30", "18:00:00+05:30"),
        ("GMT-3", "09:30:00-03:00"),
    ],
)
def test_a_zone_may_be_named_in_many_ways(zone, clock):
    assert tell_time(NOW, zone, "iso")["time"] == f"2026-07-01T{clock}"


def test_formats():
    assert tell_time(NOW, "Tokyo", "unix") == {"time": 1782909000, "zone": "Asia/Tokyo"}
    assert tell_time(NOW, "London", "readable")["time"] == "Wednesday, 1 July 2026, 13:30:00 BST"


@pytest.mark.parametrize("zone", ["Atlantis", "../Mars", "UTC+99"])
async def test_an_unknown_zone_is_refused(tools, zone):
    assert (await tools.error("time", zone=zone)).code == "invalid_input"
