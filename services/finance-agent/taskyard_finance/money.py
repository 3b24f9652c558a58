"""Currencies and their units.

Pence (GBp or GBX), South African cents, agorot and fils are converted to their currency's main unit.
"""

import re
from dataclasses import dataclass

from taskyard import ToolError
from taskyard.providers import Sourced
from taskyard_finance.outputs import Conversion

# Case matters: GBp is pence, and GBP pounds.
_MINOR_UNITS = {
    "GBp": ("GBP", 100),
    "GBX": ("GBP", 100),
    "ZAc": ("ZAR", 100),
    "ZAC": ("ZAR", 100),
    "ZAX": ("ZAR", 100),
    "ILA": ("ILS", 100),
    "USX": ("USD", 100),
    "USd": ("USD", 100),
    "KWF": ("KWD", 1000),
}


@dataclass(frozen=True)
class Unit:
    """The unit of a price: a currency, or a fraction of one such as pence."""

    currency: str | None
    parts: int = 1
    """How many make one of the currency's main unit."""

    @classmethod
    def of(cls, code: str | None) -> "Unit":
        if not code:
            return cls(None)
        return cls(*(_MINOR_UNITS.get(code) or _MINOR_UNITS.get(code.upper()) or (code.upper(), 1)))

    def main(self, price: float) -> float:
        return tidy(price / self.parts)

    def known(self, price: float | None) -> float | None:
        """A price in the main unit, or None for 0, which providers send for a price that they do not have."""
        return self.main(price) if price else None


def asked_unit(code: str) -> Unit:
    if not re.fullmatch("[A-Za-z]{3}", code.strip()):
        raise ToolError("invalid_input", f"{code[:30]!r} is not a currency code. Use three letters, such as USD.")
    return Unit.of(code.strip())


def conversion(base: Unit, quote: Unit, amount: float, rate: float, as_of: str | None, origin: Sourced) -> Conversion:
    """`amount` is in `base`'s own unit, and `rate` is between main units, as the whole output is."""
    return {
        "base": str(base.currency),
        "quote": str(quote.currency),
        "amount": base.main(amount),
        "rate": tidy(rate),
        "converted": tidy(base.main(amount) * rate),
        "as_of": as_of,
        **origin,
    }


def change_percent(before: float | None, after: float) -> float | None:
    return round((after - before) / abs(before) * 100, 4) if before else None


def tidy(number: float) -> float:
    """Round away the noise that binary arithmetic leaves in the last digits."""
    return float(f"{number:.14g}")
