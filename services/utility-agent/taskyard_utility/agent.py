"""The tools of utility-agent."""

import asyncio
import functools
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field

from taskyard import Agent, Context
from taskyard.providers import demo_mode
from taskyard_utility import examples, views
from taskyard_utility.calculator import calculate
from taskyard_utility.clock import Format, tell_time
from taskyard_utility.outputs import Calculation, Echo, Time, Weather

Expression = Annotated[
    str,
    Field(
        title="Calculation",
        description="Arithmetic, such as (2 + 3) * sqrt(16)",
        json_schema_extra={"format": "expression"},
    ),
]
Place = Annotated[
    str,
    Field(
        title="Place",
        description="A town or city, with its state or country if needed",
        min_length=1,
        max_length=200,
        json_schema_extra={"format": "place"},
    ),
]
Day = Annotated[
    str | None,
    Field(description="YYYY-MM-DD, today or tomorrow. Left out, it is now", json_schema_extra={"format": "date"}),
]
Zone = Annotated[
    str | None,
    Field(
        title="Place",
        description="A time zone such as Asia/Tokyo, or a large city. Left out, it is UTC",
        max_length=100,
        json_schema_extra={"format": "timezone"},
    ),
]


def build() -> Agent:
    demo = demo_mode()

    async def lifespan() -> AsyncIterator[Any]:
        if demo:
            from taskyard_utility.samples import SampleWeather

            yield SampleWeather()
        else:
            from taskyard_utility.open_meteo import open_meteo

            with open_meteo() as provider:
                yield provider

    # Load tests hold many echo steps open at once.
    agent = Agent("utility-agent", concurrency=128, lifespan=lifespan)
    tool = functools.partial(agent.tool, risk="low", idempotent=True)

    @tool(scope="calc:eval", examples=examples.CALCULATOR, view=views.CALCULATION, criteria=["result"], timeout=10)
    async def calculator(expression: Expression) -> Calculation:
        """Work out arithmetic: sums, products, division, percentages, powers, square roots and rounding."""
        return {"expression": expression, "result": calculate(expression)}

    @tool(
        capability="weather",
        scope="weather:read",
        examples=examples.WEATHER,
        view=views.WEATHER,
        criteria=["temperature_c"],
        timeout=45,
    )
    async def open_meteo_weather(ctx: Context, location: Place, date: Day = None) -> Weather:
        """The weather in a place now, or the forecast for a day: temperature, rain, snow, wind and humidity.

        It says whether a day is good or bad, and how hot, hotter, cold, colder, cool, mild, wet, dry, humid or clear
        it is out, with the condition and outlook: sun, cloud, showers, drizzle, thunder, fog, frost or a breeze.
        Its units are those of the metric system: degrees Celsius (centigrade) and km/h.
        """
        weather: Weather = await ctx.state.weather(location, date)
        return weather

    @tool(scope="time:read", examples=examples.TIME, view=views.TIME, criteria=["time"], timeout=10)
    def time(zone: Zone = None, format: Format = "iso") -> Time:
        """The current time and date, in UTC or in a city or time zone. A city's is its local time."""
        return tell_time(datetime.now(UTC), zone, format)

    @tool(scope="echo:run", text="never", view=views.ECHO, timeout=3660)
    async def echo(value: Any, delay_ms: Annotated[float, Field(ge=0, le=3_600_000)] = 0) -> Echo:
        """Give back the value, after an optional delay. For health checks and load tests."""
        if delay_ms:
            await asyncio.sleep(delay_ms / 1000)
        return {"value": value}

    return agent
