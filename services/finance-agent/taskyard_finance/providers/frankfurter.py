"""Exchange rates from Frankfurter, which serves the European Central Bank's daily reference rates.

Each rate is worked out from the two rates against the euro.
"""

from msgspec import Struct

from taskyard import ToolError
from taskyard.providers import Provider, Sourced
from taskyard_finance.money import asked_unit, conversion
from taskyard_finance.outputs import Conversion


class _Rates(Struct):
    base: str
    date: str
    rates: dict[str, float]
    """What `amount` of the base buys."""
    amount: float = 1


class _Rate(Sourced):
    rate: float
    date: str


class Frankfurter(Provider):
    def __init__(self) -> None:
        super().__init__("Frankfurter", "FRANKFURTER", "https://api.frankfurter.dev")

    async def convert(self, base: str, quote: str, amount: float) -> Conversion:
        sold, bought = asked_unit(base), asked_unit(quote)
        have, want = str(sold.currency), str(bought.currency)
        if have == want:
            # Frankfurter refuses such a pair.
            return conversion(sold, bought, amount, 1, None, {"source": "arithmetic"})
        found = await self.cached((have, want), lambda: self._rate(have, want), seconds=300)
        output = conversion(sold, bought, amount, found["rate"], found["date"], {"source": self.name})
        if "cached_seconds" in found:
            output["cached_seconds"] = found["cached_seconds"]
        return output

    async def _rate(self, have: str, want: str) -> _Rate:
        # Frankfurter rounds whatever it works out: a product with an amount, and a rate for any base but the euro.
        symbols = ",".join(code for code in (have, want) if code != "EUR")
        reply = await self.get("/v1/latest", {"base": "EUR", "symbols": symbols})
        if reply.status != 404:
            found = reply.json(_Rates)
            worth = {**found.rates, found.base: found.amount}
            if worth.get(have) and worth.get(want):
                return {"rate": worth[want] / worth[have], "date": found.date, "source": self.name}
        raise ToolError("no_data", f"{self.name} has no rate from {have} to {want}. It has about 30 major currencies.")
