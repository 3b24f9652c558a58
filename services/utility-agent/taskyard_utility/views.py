"""How each output reads in an answer. A sentence whose value is missing is left out. The planner adds the source."""

WEATHER = {
    "title": "Weather in {location}",
    "text": [
        "It is {temperature_c:g} °C in {location}, {condition}, at {as_of:time} local time.",
        "The forecast for {location} on {date} is {low_c:g} to {high_c:g} °C, {outlook}.",
        "Humidity is {humidity:g}%.",
        "Wind is {wind_kmh:g} km/h.",
    ],
    "compare": {
        "Place": "{location}",
        "Date": "{date}",
        "Temperature °C": "{temperature_c:g}",
        "Condition": "{condition}",
        "Low °C": "{low_c:g}",
        "High °C": "{high_c:g}",
        "Humidity %": "{humidity:g}",
        "Wind km/h": "{wind_kmh:g}",
    },
}
CALCULATION = {"text": ["{expression} = {result}"]}
TIME = {"text": ["The time in {zone} is {time}."]}
ECHO = {"text": ["{value}"]}
