"""The time in a zone, however the zone is named."""

import functools
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from taskyard import ToolError
from taskyard_utility.outputs import Time
from taskyard_utility.places import fold

Format = Literal["iso", "unix", "readable"]

_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(\d|0\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)
# People who say EST in July mean the clocks in New York, so abbreviations follow daylight saving.
_OTHER_NAMES = {
    "America/New_York": "EST, EDT, ET, Eastern, NYC, New York City, Boston, Miami, Atlanta, Washington DC",
    "America/Chicago": "CST, CDT, CT, Central, Dallas, Houston, Austin",
    "America/Denver": "MST, MDT, MT, Mountain",
    "America/Los_Angeles": "PST, PDT, PT, Pacific, LA, California, San Francisco, Seattle, Las Vegas, San Diego",
    "America/Sao_Paulo": "Rio de Janeiro",
    "Europe/London": "BST, UK, United Kingdom, England, Scotland, Manchester, Edinburgh",
    "Europe/Paris": "CET, CEST, France",
    "Europe/Berlin": "Germany, Munich, Frankfurt, Hamburg",
    "Europe/Madrid": "Spain, Barcelona",
    "Europe/Rome": "Italy, Milan",
    "Europe/Zurich": "Switzerland, Geneva",
    "Africa/Johannesburg": "South Africa, Cape Town",
    "Asia/Dubai": "UAE, Abu Dhabi",
    "Asia/Kolkata": "IST, India, Delhi, New Delhi, Mumbai, Bangalore, Bengaluru, Chennai",
    "Asia/Shanghai": "China, Beijing, Shenzhen",
    "Asia/Seoul": "KST, Korea, South Korea",
    "Asia/Tokyo": "JST, Japan, Osaka, Kyoto",
    "Australia/Sydney": "AEST, AEDT",
    "Pacific/Auckland": "New Zealand, Wellington",
}
_zones = functools.cache(available_timezones)


def tell_time(now: datetime, zone: str | None, format: Format) -> Time:
    local = now.astimezone(_find_zone(zone.strip()) if zone and zone.strip() else UTC)
    forms: dict[Format, str | int] = {
        "iso": local.isoformat(timespec="seconds"),
        "unix": int(local.timestamp()),
        "readable": f"{local:%A}, {local.day} {local:%B %Y, %H:%M:%S %Z}",
    }
    return {"time": forms[format], "zone": str(local.tzinfo)}


def _find_zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        sign = -1 if offset[1] == "-" else 1
        return timezone(sign * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    if "/" in name and name in _zones():
        return ZoneInfo(name)
    if key := _zones_by_name().get(fold(re.sub(r"(?i)( standard| daylight)? time( ?zone)?$", "", name))):
        return ZoneInfo(key)
    raise ToolError("invalid_input", f"{name!r} is not a known time zone. Use one such as Asia/Tokyo or UTC+2.")


@functools.cache
def _zones_by_name() -> dict[str, str]:
    # Folding drops signs, which would make Etc/GMT+3 and Etc/GMT-3 one name.
    keys = sorted(key for key in _zones() if not re.search(r"\d", key))
    cities = {fold(key.rpartition("/")[2]): key for key in keys}
    others = {fold(name): key for key, names in _OTHER_NAMES.items() for name in names.split(", ")}
    return cities | {fold(key): key for key in keys} | others
