"""What the tools give back."""

from typing import Any

from typing_extensions import TypedDict

from taskyard.providers import Sourced


class Calculation(TypedDict):
    expression: str
    result: int | float


class Time(TypedDict):
    time: str | int
    zone: str


class Echo(TypedDict):
    value: Any


class Weather(Sourced):
    """For today, the latest reading and its local time, `as_of`. For a later day, `temperature_c` is the high."""

    location: str
    latitude: float
    longitude: float
    date: str
    as_of: str | None
    temperature_c: float
    condition: str
    humidity: float | None
    wind_kmh: float | None
    low_c: float | None
    high_c: float | None
    outlook: str | None
