"""The numbers in a step's output as a person says them: with a name and a unit."""

import re
from dataclasses import dataclass
from typing import Any

from taskyard.contract.references import lookup
from taskyard_planner.answers.placeholders import fill, is_number, placeholders, words_of
from taskyard_planner.answers.shown import Shown, is_short

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_CODE = re.compile(r"[A-Z]{3}")
_ANSWERS = ("result", "converted", "price", "amount", "cost", "total", "value")
"""The names of the number that an output is about, the likeliest first."""
_NAMELESS = ("result", "converted", "value")
_MONEY_WORDS = frozenset(["price", "amount", "cost", "total", "balance", "fee", "close", "revenue", "salary"])
_ENDINGS = {
    **{unit: unit for unit in ("km", "kg", "mm", "cm", "ms", "mph", "miles", "days", "hours", "minutes", "seconds")},
    **{code.lower(): code for code in _SYMBOLS},
    "c": "°C",
    "f": "°F",
    "kmh": "km/h",
    "percent": "%",
    "kwh": "kWh",
    "gb": "GB",
    "mb": "MB",
    "bytes": "bytes",
}
"""Units by the last word of a field's name, as in `weight_kg`."""
_AFTER = r"(?::[^{}]*)?\}\s?(?:\{(\w+)\}|(%|°[CF]))"


@dataclass(frozen=True)
class Amount:
    value: float
    name: str
    """Such as "the price of Apple"."""
    unit: str | None = ""
    """Empty for a count. None for a number whose unit nothing gives."""
    per: str = ""
    """For the price of one of something: what it buys, such as "share"."""
    subject: str = ""
    form: str = ""
    is_worth: bool = False
    """Its name is of things, and its value what they are worth."""
    is_plural: bool = False
    binding: int = 9
    """How tightly its name holds together in a formula. A sum's is the lowest."""
    parts: tuple["Amount", ...] = ()
    """The holdings of which it is the total."""

    @property
    def is_money(self) -> bool:
        return bool(self.unit and _CODE.fullmatch(self.unit))

    @property
    def figure(self) -> str:
        """The value with its unit."""
        value, unit = abs(self.value), self.unit or ""
        form = self.form or ("," if isinstance(value, int) else ",.10g")
        if self.is_money and self.form not in ("price", "large"):
            form = "money"
        number = fill(f"{{n:{'large' if self.is_money and value >= 1e9 else form}}}", {"n": value})
        sign = "-" if self.value < 0 else ""
        if unit in _SYMBOLS:
            return f"{sign}{_SYMBOLS[unit]}{number}"
        return f"{sign}{number}{'' if unit in ('', '%') else ' '}{unit}"

    @property
    def sentence(self) -> str:
        verb = ("are" if self.is_plural else "is") + " worth" * self.is_worth
        return f"{self.name[:1].upper()}{self.name[1:]} {verb} {self.figure}{' in total' if self.parts else ''}."


def main_field(output: Any) -> str | None:
    """The number that an output is about: by its name, or because there is no other."""
    numbers = [name for name, value in output.items() if is_number(value)] if isinstance(output, dict) else []
    numbers = [name for name in numbers if name != "cached_seconds"]
    return next((name for name in _ANSWERS if name in numbers), numbers[0] if len(numbers) == 1 else None)


def amount_at(shown: Shown, path: list[str]) -> Amount | None:
    """The number that a path leads to in a step's output."""
    value = lookup(shown.output, ".".join(path)) if path else shown.output
    if not is_number(value):
        return None
    holder = lookup(shown.output, ".".join(path[:-1])) if len(path) > 1 else shown.output
    field = path[-1] if path and isinstance(holder, dict) else "result"
    fields = (shown.output if isinstance(shown.output, dict) else {}) | (holder if isinstance(holder, dict) else {})
    text = " ".join(shown.view.text[:100]) if shown.view else ""
    form = dict(placeholders(text)).get(field, "")
    unit = _unit(field, fields, text, form)
    per = fields.get("per") if field == "price" else None
    name = f"the {label(shown, field)} {shown.subject}".strip()
    return Amount(value, name, unit, per if isinstance(per, str) and is_short(per) else "", shown.subject, form)


def label(shown: Shown, field: str) -> str:
    """A field in words: its heading in the view, or else its name without its unit."""
    unit = _ENDINGS.get("".join(words_of(field)[-1:]), "%")
    for heading, pattern in shown.view.compare.items() if shown.view else ():
        if [name for name, _ in placeholders(pattern)] == [field] and (said := heading.removesuffix(unit).strip()):
            return said[0].lower() + said[1:] if said[1:2].islower() else said
    words = words_of(shown.step.shown.capability or shown.step.id) if field in _NAMELESS else words_of(field)
    return " ".join(words[:-1] if len(words) > 1 and words[-1] in _ENDINGS else words)


def _unit(field: str, fields: dict[str, Any], text: str, form: str) -> str | None:
    """From the view's own sentence, or from the field's name, or from the output's `currency` or `unit`."""
    words = words_of(field)
    if after := re.search(rf"\{{{re.escape(field)}{_AFTER}", text):
        named = fields.get(after[1])
        if after[2] or (isinstance(named, str) and (_CODE.fullmatch(named) or after[1] == "unit")):
            return after[2] or str(named)[:25]
    if words and words[-1] in _ENDINGS:
        return _ENDINGS[words[-1]] if len(words) > 1 or len(words[0]) > 2 else None
    base, quote, currency, unit = (fields.get(name) for name in ("base", "quote", "currency", "unit"))
    if field == "rate" and all(isinstance(each, str) and _CODE.fullmatch(each) for each in (base, quote)):
        return f"{quote} per {base}"
    is_main = field == main_field(fields)
    is_money = form in ("money", "price") or field in _NAMELESS or bool(words and words[-1] in _MONEY_WORDS)
    if isinstance(currency, str) and currency and is_money:
        return currency[:25]
    if isinstance(unit, str) and unit and is_main:
        return unit[:25]
    return "" if isinstance(fields.get(field), int) and not is_money else None
