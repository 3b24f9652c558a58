import pytest

GEOCODE = "/v1/search"
FORECAST = "/v1/forecast"


@pytest.fixture
def meteo(replay, replies):
    replay.on(GEOCODE, replies["open-meteo/geocode-no-result.json"])
    replay.on(GEOCODE, replies["open-meteo/geocode-Hollywood.json"], name="Hollywood")
    replay.on(GEOCODE, replies["open-meteo/geocode-Paris.json"], name="Paris")
    replay.on(GEOCODE, {"results": [{"name": "New York", "latitude": 40.71, "longitude": -74.01}]}, name="New York")
    replay.on(FORECAST, replies["open-meteo/forecast-New-York.json"], timezone="auto")


async def test_today_is_the_places_own_day(tools, meteo, replies):
    weather = await tools.call("weather", location="New York")
    assert (weather["temperature_c"], weather["condition"], weather["humidity"]) == replies.pick(
        (4.5, "fog", 71), (-1.4, "overcast", 60)
    )
    outlook = replies.pick("2031-03-07: -2.5 to 7.5 °C, fog", "2026-02-06: -9.2 to -0.2 °C, overcast")
    assert f"The forecast for New York on {outlook.replace(':', ' is')}." in tools.render("weather", weather)


@pytest.mark.parametrize("date", ["tomorrow", "{day}", "Saturday"])
async def test_a_later_day_holds_none_of_todays_readings(tools, meteo, replies, date):
    day, high, condition = replies.pick(("2031-03-08", 11.5, "light rain"), ("2026-02-07", -5.3, "light snow"))
    weather = await tools.call("weather", location="New York", date=date.format(day=day))
    assert (weather["date"], weather["temperature_c"], weather["condition"]) == (day, high, condition)
    assert (weather["as_of"], weather["humidity"], weather["wind_kmh"]) == (None, None, None)


@pytest.mark.parametrize("date", ["2026-03-30", "yesterday", "9999-12-31"])
async def test_a_day_out_of_range_is_no_data(tools, meteo, date):
    assert (await tools.error("weather", location="New York", date=date)).code == "no_data"


async def test_a_null_at_the_end_of_the_range_is_no_data(tools, replay, meteo, replies):
    replay.on(FORECAST, replies["open-meteo/forecast-nulls-at-range-end.json"])
    last, high, empty = replies.pick(("2031-03-07", 12.5, "2031-03-08"), ("2026-10-17", 18.3, "2026-10-18"))
    assert (await tools.call("weather", location="Paris", date=last))["temperature_c"] == high
    assert (await tools.error("weather", location="Paris", date=empty)).code == "no_data"


async def test_the_older_form_of_current_weather_is_read(tools, replay, meteo, replies):
    replay.on(FORECAST, replies["open-meteo/forecast-Darwin-current-weather.json"])
    weather = await tools.call("weather", location="Paris")
    assert (weather["temperature_c"], weather["condition"], weather["humidity"]) == replies.pick(
        (33.5, "thunderstorm", None), (29, "mainly clear", None)
    )


@pytest.mark.parametrize(
    ("location", "latitudes"),
    [
        ("Hollywood CA", ("22.5", "34.09834")),
        ("Hollywood, california, USA", ("22.5", "34.09834")),
        ("Paris", ("33.5", "48.85341")),
        ("Paris TX", ("44.5", "33.66094")),
        ("Paris United States", ("44.5", "33.66094")),
        ("Paris, Ile de France", ("33.5", "48.85341")),
    ],
)
async def test_a_state_or_country_picks_the_town(tools, replay, meteo, replies, location, latitudes):
    await tools.call("weather", location=location)
    assert replay.asked(FORECAST)[0].fields["latitude"] == replies.pick(*latitudes)


@pytest.mark.parametrize("location", ["Paris, Japan", "Hollywood NV", "Nowhere at all", ","])
async def test_a_town_that_is_not_where_it_was_asked_for_is_no_data(tools, replay, meteo, location):
    assert (await tools.error("weather", location=location)).code == "no_data"
    assert not replay.asked(FORECAST)


async def test_failures_are_kept_apart(tools, replay, meteo, replies):
    assert (await tools.error("weather", location="Paris", date="soon")).code == "invalid_input"
    replay.on(FORECAST, replies["open-meteo/bad-parameter-400.json"], status=400)
    assert (await tools.error("weather", location="Paris")).code == "tool_failed"
    replay.on(FORECAST, {"error": True, "reason": "Minutely API request limit exceeded."}, status=429)
    error = await tools.error("weather", location="Paris")
    assert (error.code, 0 < error.retry_after <= 61) == ("rate_limited", True)


async def test_a_refusal_gives_its_reason_and_too_many_at_once_is_a_short_wait(tools, replay, meteo):
    replay.on(FORECAST, {"error": True, "reason": "Latitude must be in range"}, status=400)
    assert "Latitude must be in range" in (await tools.error("weather", location="Paris")).message
    replay.on(FORECAST, {"error": True, "reason": "Too many concurrent requests"}, status=429)
    error = await tools.error("weather", location="Paris")
    assert (error.code, error.retry_after) == ("rate_limited", 1)
