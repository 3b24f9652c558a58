"""Weather from Open-Meteo, and places from its geocoder."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeVar

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import ConcurrencyLimit, Provider, Reply
from taskyard_utility.days import find_day
from taskyard_utility.outputs import Weather
from taskyard_utility.places import Town, choose, fold, readings

T = TypeVar("T", "_Towns", "_Forecast")
_MAX_DAYS = 16
_FREE_PLAN = "600/min, 5000/h, 10000/day"
_MOST_IN_FLIGHT = 4
"""It holds five requests for an address, and refuses the next."""
_LIMITS = {b"concurrent": 1, b"minutely": 60, b"hourly": 3_600, b"daily": 86_400}
_CONDITIONS = {
    0: "clear",
    1: "mainly clear",
    2: "partly cloudy",
    3: "overcast",
    45: "fog",
    48: "rime fog",
    51: "light drizzle",
    53: "drizzle",
    55: "heavy drizzle",
    56: "light freezing drizzle",
    57: "heavy freezing drizzle",
    61: "light rain",
    63: "rain",
    65: "heavy rain",
    66: "light freezing rain",
    67: "heavy freezing rain",
    71: "light snow",
    73: "snow",
    75: "heavy snow",
    77: "snow grains",
    80: "light rain showers",
    81: "rain showers",
    82: "heavy rain showers",
    85: "light snow showers",
    86: "heavy snow showers",
    95: "thunderstorm",
    96: "thunderstorm with hail",
    99: "thunderstorm with heavy hail",
}


class _Towns(Struct):
    results: list[Town] = field(default_factory=list)
    error: bool = False


class _Forecast(Struct):
    utc_offset_seconds: int = 0
    current: dict[str, Any] = field(default_factory=dict)
    current_weather: dict[str, Any] = field(default_factory=dict)
    """The older form of `current`."""
    daily: dict[str, list[Any]] = field(default_factory=dict)
    error: bool = False

    def now(self) -> dict[str, Any]:
        newer = {"temperature": "temperature_2m", "weathercode": "weather_code", "windspeed": "wind_speed_10m"}
        return self.current or {newer.get(name, name): value for name, value in self.current_weather.items()}

    def today(self) -> date:
        """The date at the place, by the forecast's own clock."""
        if stamp := self.now().get("time") or next(iter(self.daily.get("time", [])), None):
            return date.fromisoformat(stamp[:10])
        return (datetime.now(UTC) + timedelta(seconds=self.utc_offset_seconds)).date()

    def on(self, day: date) -> dict[str, Any]:
        rows = (dict(zip(self.daily, row, strict=True)) for row in zip(*self.daily.values(), strict=False))
        return next((row for row in rows if row.get("time") == day.isoformat()), {})


class OpenMeteo:
    def __init__(self, forecasts: Provider, geocoder: Provider) -> None:
        self._forecasts = forecasts
        self._geocoder = geocoder

    async def weather(self, location: str, when: str | None) -> Weather:
        find_day(when, datetime.now(UTC).date())  # A date that cannot be read costs no request.
        return await self._forecasts.cached((location, when), lambda: self._weather(location, when))

    async def _weather(self, location: str, when: str | None) -> Weather:
        town = await self._town(location)
        params: dict[str, str | float] = {
            "latitude": town.latitude,
            "longitude": town.longitude,
            "timezone": "auto",  # Without it, days are cut at midnight GMT.
            "forecast_days": _MAX_DAYS if when else 1,
            "current": "temperature_2m,relative_humidity_2m,weather_code,wind_speed_10m",
            "daily": "weather_code,temperature_2m_max,temperature_2m_min,relative_humidity_2m_mean",
        }
        forecast = _read(await self._forecasts.get("/v1/forecast", params), _Forecast)
        day = find_day(when, forecast.today())
        daily, now = forecast.on(day), forecast.now()
        if day != forecast.today() or now.get("temperature_2m") is None:
            now = {}
        temperature = now.get("temperature_2m", daily.get("temperature_2m_max"))
        if temperature is None:
            reach = f"Its forecast runs for up to {_MAX_DAYS} days from today."
            raise ToolError("no_data", f"Open-Meteo has no weather for {town.label} on {day}. {reach}")
        outlook = _CONDITIONS.get(daily.get("weather_code", -1))
        return {
            "location": town.label,
            "latitude": town.latitude,
            "longitude": town.longitude,
            "date": day.isoformat(),
            "as_of": now.get("time"),
            "temperature_c": temperature,
            "condition": _CONDITIONS.get(now.get("weather_code", -1)) or outlook or "conditions unknown",
            "humidity": now.get("relative_humidity_2m", daily.get("relative_humidity_2m_mean")),
            "wind_kmh": now.get("wind_speed_10m"),
            "low_c": daily.get("temperature_2m_min"),
            "high_c": daily.get("temperature_2m_max"),
            "outlook": outlook,
            "source": "Open-Meteo",
        }

    async def _town(self, location: str) -> Town:
        near_miss = None
        for name, regions in readings(location):
            # Regions are matched here, over many results, because the geocoder filters only after it cuts.
            reply = await self._geocoder.get("/v1/search", {"name": name, "count": 100 if regions else 10})
            town = choose(_read(reply, _Towns).results, name, regions)
            if town and (regions or fold(town.name) == fold(name)):
                return town
            near_miss = near_miss or town
        if near_miss is None:
            raise ToolError("no_data", f"Open-Meteo knows no place called {location!r}. Try: town, state or country.")
        return near_miss


@contextlib.contextmanager
def open_meteo() -> Iterator[OpenMeteo]:
    limits: dict[str, Any] = {"limit": _FREE_PLAN, "concurrency": ConcurrencyLimit("Open-Meteo", _MOST_IN_FLIGHT)}
    with (
        Provider("Open-Meteo", "OPEN_METEO", "https://api.open-meteo.com", **limits) as forecasts,
        Provider("Open-Meteo geocoding", "GEOCODING", "https://geocoding-api.open-meteo.com", **limits) as geocoder,
    ):
        yield OpenMeteo(forecasts, geocoder)


def _read(reply: Reply, shape: type[T]) -> T:
    if reply.status == 429 and reply.retry_after is None:
        # Its reason names the limit, which resets at the end of that minute, hour or day.
        window = next((seconds for word, seconds in _LIMITS.items() if word in reply.body.lower()), 60)
        wait = int(window - time.time() % window) + 1
        raise ToolError("rate_limited", f"{reply.provider} has rate limited us for {wait} s.", retry_after=wait)
    if reply.status == 400 and (reason := reply.reason()):
        raise ToolError("tool_failed", f"{reply.provider} refused the request (HTTP 400): {reason}")
    found = reply.json(shape)
    if found.error:
        raise ToolError("tool_failed", f"{reply.provider} answered with an error. {reply.reason()}".strip())
    return found
