import pytest

GEOCODE = "/v1/search"
FORECAST = "/v1/forecast"


@pytest.fixture
def meteo(replay, recordings):
    folder = recordings / "open-meteo"
    replay.on(GEOCODE, folder / "geocode-no-result.json")
    replay.on(GEOCODE, folder / "geocode-Hollywood.json", name="Hollywood")
    replay.on(GEOCODE, folder / "geocode-Paris.json", name="Paris")
    replay.on(GEOCODE, {"results": [{"name": "New York", "latitude": 40.71, "longitude": -74.01}]}, name="New York")
    replay.on(FORECAST, folder / "forecast-New-York.json", timezone="auto")
    return folder


async def test_today_is_the_places_own_day(tools, meteo):
    weather = await tools.call("weather", location="New York")
    assert (weather["temperature_c"], weather["condition"], weather["humidity"]) == (-1.4, "overcast", 60)
    assert "Forecast for 2026-02-06: -9.2 to -0.2 °C, overcast." in tools.render("weather", weather)


@pytest.mark.parametrize("date", ["tomorrow", "2026-02-07", "Saturday"])
async def test_a_later_day_holds_none_of_todays_readings(tools, meteo, date):
    weather = await tools.call("weather", location="New York", date=date)
    assert (weather["date"], weather["temperature_c"], weather["condition"]) == ("2026-02-07", -5.3, "light snow")
    assert (weather["as_of"], weather["humidity"], weather["wind_kmh"]) == (None, None, None)


@pytest.mark.parametrize("date", ["2026-03-30", "yesterday", "9999-12-31"])
async def test_a_day_out_of_range_is_no_data(tools, meteo, date):
    assert (await tools.error("weather", location="New York", date=date)).code == "no_data"


async def test_a_null_at_the_end_of_the_range_is_no_data(tools, replay, meteo):
    replay.on(FORECAST, meteo / "forecast-nulls-at-range-end.json")
    assert (await tools.call("weather", location="Paris", date="2026-10-17"))["temperature_c"] == 18.3
    assert (await tools.error("weather", location="Paris", date="2026-10-18")).code == "no_data"


async def test_the_older_form_of_current_weather_is_read(tools, replay, meteo):
    replay.on(FORECAST, meteo / "forecast-Darwin-current-weather.json")
    weather = await tools.call("weather", location="Paris")
    assert (weather["temperature_c"], weather["condition"], weather["humidity"]) == (29, "mainly clear", None)


@pytest.mark.parametrize(
    ("location", "latitude"),
    [
        ("Hollywood CA", "34.09834"),
        ("Hollywood, california, USA", "34.09834"),
        ("Paris", "48.85341"),
        ("Paris TX", "33.66094"),
        ("Paris United States", "33.66094"),
        ("Paris, Ile de France", "48.85341"),
    ],
)
async def test_a_state_or_country_picks_the_town(tools, replay, meteo, location, latitude):
    await tools.call("weather", location=location)
    assert replay.asked(FORECAST)[0].fields["latitude"] == latitude


@pytest.mark.parametrize("location", ["Paris, Japan", "Hollywood NV", "Nowhere at all", ","])
async def test_a_town_that_is_not_where_it_was_asked_for_is_no_data(tools, replay, meteo, location):
    assert (await tools.error("weather", location=location)).code == "no_data"
    assert not replay.asked(FORECAST)


async def test_failures_are_kept_apart(tools, replay, meteo):
    assert (await tools.error("weather", location="Paris", date="soon")).code == "invalid_input"
    replay.on(FORECAST, meteo / "bad-parameter-400.json", status=400)
    assert (await tools.error("weather", location="Paris")).code == "tool_failed"
    replay.on(FORECAST, {"error": True, "reason": "Minutely API request limit exceeded."}, status=429)
    error = await tools.error("weather", location="Paris")
    assert (error.code, 0 < error.retry_after <= 61) == ("rate_limited", True)
