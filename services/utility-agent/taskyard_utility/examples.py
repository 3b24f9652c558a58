"""Requests that each capability answers. The router learns from these, so they are varied and general."""

CALCULATOR = [
    "48 * 17",
    "what's 912 divided by 6",
    "calculate (14 + 9) * 3.5",
    "square root of 529",
    "how much is 18% of 240",
    "3 to the power of 12",
    "add 1250 and 876",
    "subtract 39 from 410",
    "multiply 7.25 by 16",
    "work out 1200 / 7 and round it to two decimals",
    "remainder when 250 is divided by 9",
    "eleven times thirteen",
    "evaluate 5**4 - 30",
    "Can you do this sum for me: 64 plus 29 minus 8?",
    "what is 27 squared",
]

WEATHER = [
    "weather in Lisbon",
    "oslo weather",
    "What's it like outside in Denver right now?",
    "will it rain in Manchester tomorrow",
    "forecast for Nairobi on Saturday",
    "how hot is it in Phoenix",
    "how cold will it get in Helsinki tonight",
    "current temperature in Buenos Aires",
    "do i need an umbrella in Dublin today",
    "is it snowing in Sapporo",
    "humidity in Bangkok",
    "how windy is Wellington today",
    "I'm flying to Rome tomorrow, should I pack a coat?",
    "will it be sunny this weekend",
    "any storms expected near Tampa, FL",
    "what's the forecast",
    "high and low for tomorrow in Calgary",
]

TIME = [
    "what time is it",
    "time in Seoul",
    "What's the local time in Chicago right now?",
    "current time utc",
    "what is today's date",
    "what day of the week is it",
    "give me the unix timestamp",
    "current date and time in Europe/Madrid",
    "tell me the time in pacific time",
    "how late is it in Auckland",
    "what does the clock say in Cairo",
    "the time now in ISO format",
]
