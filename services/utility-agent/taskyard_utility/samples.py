"""Demo mode's weather. The numbers are made up, and every output says so."""

from datetime import UTC, datetime, timedelta

from taskyard import ToolError
from taskyard.providers import SAMPLE
from taskyard_utility.days import find_day
from taskyard_utility.outputs import Weather
from taskyard_utility.places import Town, choose, fold, readings

_DAYS = 7
# Temperature, condition, humidity and wind.
_CITIES = {
    Town("London", 51.51, -0.13, "England", "United Kingdom", "GB"): (14.0, "overcast", 76, 15.0),
    Town("Paris", 48.85, 2.35, "Île-de-France", "France", "FR"): (17.0, "partly cloudy", 64, 11.0),
    Town("Berlin", 52.52, 13.41, "Berlin", "Germany", "DE"): (12.0, "light rain", 81, 18.0),
    Town("New York", 40.71, -74.01, "New York", "United States", "US"): (19.0, "clear", 52, 13.0),
    Town("San Francisco", 37.77, -122.42, "California", "United States", "US"): (16.0, "fog", 84, 20.0),
    Town("Toronto", 43.7, -79.42, "Ontario", "Canada", "CA"): (9.0, "mainly clear", 58, 16.0),
    Town("Tokyo", 35.69, 139.69, "Tokyo", "Japan", "JP"): (22.0, "partly cloudy", 66, 9.0),
    Town("Mumbai", 19.07, 72.88, "Maharashtra", "India", "IN"): (31.0, "rain showers", 85, 14.0),
    Town("Sydney", -33.87, 151.21, "New South Wales", "Australia", "AU"): (24.0, "clear", 55, 21.0),
}


class SampleWeather:
    async def weather(self, location: str, when: str | None) -> Weather:
        town = _town(location)
        now = datetime.now(UTC)
        day = find_day(when, now.date())
        if not timedelta(0) <= day - now.date() < timedelta(_DAYS):
            raise ToolError("no_data", f"The sample data has no weather for {day}. It has {_DAYS} days from today.")
        temperature, condition, humidity, wind = _CITIES[town]
        today = day == now.date()
        return {
            "location": town.label,
            "latitude": town.latitude,
            "longitude": town.longitude,
            "date": day.isoformat(),
            "as_of": f"{day}T12:00" if today else None,
            "temperature_c": temperature if today else temperature + 2,
            "condition": condition,
            "humidity": humidity,
            "wind_kmh": wind if today else None,
            "low_c": temperature - 5,
            "high_c": temperature + 2,
            "outlook": condition,
            **SAMPLE,
        }


def _town(location: str) -> Town:
    for name, regions in readings(location):
        if town := choose([town for town in _CITIES if fold(town.name) == fold(name)], name, regions):
            return town
    cities = ", ".join(town.name for town in _CITIES)
    raise ToolError("no_data", f"The sample data has no weather for {location!r}. It has: {cities}.")
