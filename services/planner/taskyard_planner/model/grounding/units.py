"""Units of measure: which one a number has, and which one an input wants."""

import re
from dataclasses import dataclass

from taskyard_planner.model.grounding.words import words_of

_SIZES = {
    "time": "ms millisecond=.001, s sec second=1, min minute=60, h hr hour=3600, day night=86400, week=604800",
    "calendar": "month=1, yr year=12, decade=120",
    "length": "mm millimeter millimetre=.001, cm centimeter centimetre=.01, m meter metre=1, "
    "km kilometer kilometre=1000, inch inche=.0254, ft foot feet=.3048, yard=.9144, mi mile=1609.344",
    "mass": "mg milligram=.001, g gram=1, kg kilogram kilo=1000, oz ounce=28.349523125, lb pound=453.59237, tonne=1e6, "
    "ton=0",
    "volume": "ml milliliter millilitre=.001, l liter litre=1, gallon=0",
    "frequency": "hz hertz=1, khz kilohertz=1e3, mhz megahertz=1e6, ghz gigahertz=1e9",
    "pressure": "pa pascal=1, kpa kilopascal=1e3, atm atmosphere=101325, psi=0",
    "power": "w watt=1, kw kilowatt=1e3",
    "energy": "j joule=1, kj kilojoule=1e3, kwh=3.6e6",
    "voltage": "v volt=1, kv kilovolt=1e3",
    "resistance": "ohm=1",
    "current": "amp ampere=1",
    "force": "newton=1",
    "data": "byte=0, kb kilobyte=0, mb megabyte=0, gb gigabyte=0, tb terabyte=0",
    "heat": "celsiu=0, fahrenheit=0, kelvin=0",
    "money": "cent=0, usd dollar=0, eur euro=0, gbp=0, jpy yen=0",
}
"""Each name is without a final s. A size of 0 is for a unit that no one factor converts."""
_AFTER_A_NUMBER = re.compile(r"[ -]?(?:degrees? |°)?([^\W\d_]+)", re.IGNORECASE)
_NO_UNIT = re.compile(r"\b(?:the|a) second\b|\bsecond(?= [a-z]+)(?<!per second)|(?<!in )(?<!\()\bmin\b", re.IGNORECASE)


@dataclass(frozen=True)
class Unit:
    kind: str
    names: tuple[str, ...]
    size: float

    def is_like(self, other: "Unit") -> bool:
        """Whether they measure the same."""
        return self.kind == other.kind or {self.kind, other.kind} == {"time", "calendar"}


_UNITS = {
    name: Unit(kind, tuple(names.split()), float(size))
    for kind, listed in _SIZES.items()
    for names, size in (each.split("=") for each in listed.split(", "))
    for name in names.split()
}


def named(word: str) -> Unit | None:
    return _UNITS.get(word.lower()) or _UNITS.get(word.lower().removesuffix("s"))


def after(text: str, at: int) -> tuple[Unit, int, int] | None:
    """The unit of the number that ends here, with its start and end."""
    if not (match := _AFTER_A_NUMBER.match(text, at)):
        return None
    # "10in" is a length, and "10 in Oslo" is not.
    unit = _UNITS["inch"] if match[0] == "in" else named(match[1])
    return (unit, *match.span(1)) if unit else None


def spoken_of(wording: str) -> set[Unit]:
    """The units in a tool's wording. Of the single letters, only "m" and "g" are seldom anything else."""
    words = (word.lower for word in words_of(_NO_UNIT.sub(" ", wording)))
    return {unit for word in words if (len(word) > 1 or word in "mg") and (unit := named(word))}
