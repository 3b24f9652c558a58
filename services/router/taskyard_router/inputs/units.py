"""Units of measure, and a conversion between two of them as an expression."""

import re

from taskyard_router.text.word_lists import word_set

# For each quantity, a unit's size and its names. Cups, pints, gallons and tons differ by country, and so are left out.
_TABLE = """
0.001 mm millimeter millimetre, 0.01 cm centimeter centimetre, 1 m meter metre, 1000 km kilometer kilometre,
0.0254 inch inches, 0.3048 ft foot feet, 0.9144 yd yard, 1609.344 mi mile;
0.001 mg milligram, 1 g gram, 1000 kg kilo kilogram, 1000000 tonne, 28.349523125 oz ounce, 453.59237 lb pound,
6350.29318 stone;
1 ml milliliter millilitre, 1000 l liter litre;
1 sec second, 60 min minute, 3600 hr hour, 86400 day, 604800 week;
1 kph kmh, 1.609344 mph, 1.852 knot
"""
_UNITS = {
    name + plural: (quantity, size)
    for quantity, rows in enumerate(_TABLE.split(";"))
    for size, *names in map(str.split, rows.split(","))
    for name in names
    for plural in (("", "s") if len(name) > 1 else ("",))
}
_TO_CELSIUS = {"c": "{}", "f": "({} - 32) * 5 / 9", "k": "({} - 273.15)"}
_FROM_CELSIUS = {"c": "{}", "f": "{} * 9 / 5 + 32", "k": "{} + 273.15"}
DEGREES = word_set("c f celsius centigrade fahrenheit kelvin")

_AMOUNT = r"(?P<amount>-? ?\d+(?:\.\d+)?|an?(?= )) ?(?P<source>[a-z]+)"
_FORMS = (
    rf"(?:convert |change )?{_AMOUNT} (?:to|in|into|as|is how many) (?P<target>[a-z]+)",
    rf"many (?P<target>[a-z]+) (?:(?:are|is|there|in|do|does|make|makes|to|equal|equals) )+{_AMOUNT}",
)


def is_unit(word: str) -> bool:
    """Whether it can only be a unit of measure. A pound may be money."""
    return word != "pound" and (word in _UNITS or word in DEGREES)


def target_unit(text: str) -> str:
    """The unit that a conversion asks for, as it is written after a number."""
    target = match["target"] if (match := _match(text)) and read_conversion(text) else ""
    return {"c": "°C", "f": "°F", "k": "K"}[target[0]] if target in DEGREES else target


def _match(text: str) -> re.Match[str] | None:
    text = " ".join(re.sub(r"\u00b0|\bdegrees?\b", " ", text).split())
    return next(filter(None, (re.fullmatch(form, text) for form in _FORMS)), None)


def read_conversion(text: str) -> str | None:
    """The expression for a conversion. The text is in lower case and digits, with nothing around the request."""
    if (match := _match(text)) is None:
        return None
    amount = "1" if match["amount"].isalpha() else match["amount"].replace(" ", "")
    source, target = match["source"], match["target"]
    if {source, target} <= DEGREES:
        return _FROM_CELSIUS[target[0]].format(_TO_CELSIUS[source[0]].format(amount))
    if source in _UNITS and target in _UNITS and _UNITS[source][0] == _UNITS[target][0]:
        return f"{amount} * {_UNITS[source][1]} / {_UNITS[target][1]}"
    return None
