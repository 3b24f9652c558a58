"""How each output reads in an answer. A sentence whose value is missing is left out. The planner adds the source."""

WEATHER = {
    "title": "Weather in {location}",
    "text": [
        "Weather in {location}.",
        "At {as_of:time} local time it is {temperature_c:g} °C, {condition}.",
        "Forecast for {date}: {low_c:g} to {high_c:g} °C, {outlook}.",
        "Humidity is {humidity:g}%.",
        "Wind is {wind_kmh:g} km/h.",
    ],
}
CALCULATION = {"text": ["{expression} = {result}"]}
TIME = {"text": ["The time in {zone} is {time}."]}
ECHO = {"text": ["{value}"]}
