"""Finnhub, for US listings. Its prices name no currency, so one from another exchange could be in pence or pounds."""

import functools
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from taskyard import ToolError
from taskyard.providers import Provider, Sourced
from taskyard_finance.lookup import unknown_symbol
from taskyard_finance.outputs import QUOTE_SECONDS, Fundamentals, News, Quote, Ratings
from taskyard_finance.providers import finnhub_outputs
from taskyard_finance.providers.finnhub_outputs import Article, Metrics, Price, Profile, Recommendation
from taskyard_finance.symbols import candidates, companies, is_known

T = TypeVar("T")
Output = TypeVar("Output", bound=Sourced)
_US_LISTING = re.compile("[A-Z][A-Z0-9]*(-[A-Z]{1,2})?")
_NEWS_DAYS = 7


class Finnhub(Provider):
    def __init__(self, key: str) -> None:
        headers = {"X-Finnhub-Token": key}
        super().__init__("Finnhub", "FINNHUB", "https://finnhub.io", headers=headers, limit="30/s, 60/min")

    async def quote(self, text: str) -> Quote:
        return await self._find(text, self._quote, "quote", QUOTE_SECONDS)

    async def ratings(self, text: str) -> Ratings:
        async def read(symbol: str, spelling: str) -> Ratings | None:
            months = await self._read("stock/recommendation", list[Recommendation], symbol=spelling)
            return finnhub_outputs.analyst_ratings(symbol, months or [])

        return await self._find(text, read, "analyst ratings")

    async def fundamentals(self, text: str) -> Fundamentals:
        async def read(symbol: str, spelling: str) -> Fundamentals | None:
            found = await self._read("stock/metric", Metrics, symbol=spelling, metric="all")
            if not (found and found.metric):
                return None
            return finnhub_outputs.fundamentals(symbol, found, await self._profile(spelling))

        return await self._find(text, read, "fundamentals")

    async def news(self, text: str) -> News:
        today = datetime.now(UTC).date()
        days = {"from": str(today - timedelta(_NEWS_DAYS)), "to": str(today)}

        async def read(symbol: str, spelling: str) -> News | None:
            if not (articles := await self._read("company-news", list[Article], symbol=spelling, **days)):
                return None
            names = companies().get(symbol) or [(await self._profile(spelling)).name or ""]
            return finnhub_outputs.company_news(symbol, names, articles)

        return await self._find(text, read, "news")

    async def _quote(self, symbol: str, spelling: str) -> Quote | None:
        price = await self._read("quote", Price, symbol=spelling)
        return finnhub_outputs.quote(symbol, price) if price else None

    async def _profile(self, spelling: str) -> Profile:
        return await self._read("stock/profile2", Profile, symbol=spelling) or Profile()

    async def _find(
        self, text: str, read: Callable[[str, str], Awaitable[Output | None]], what: str, seconds: float = 60
    ) -> Output:
        tried = candidates(text)
        # A later candidate may be another company, so it cannot stand in for one that Finnhub does not cover.
        if tried and not _US_LISTING.fullmatch(tried[0]):
            raise ToolError("tool_failed", f"{self.name} is used for US stocks only, and {tried[0]} is not one.")
        # Its spelling of a share class is not documented, so both BRK.B and BRK-B are tried.
        spellings = {s: each for each in filter(_US_LISTING.fullmatch, tried) for s in (each.replace("-", "."), each)}
        for spelling, symbol in spellings.items():
            if output := await self.cached((what, spelling), functools.partial(read, symbol, spelling), seconds):
                return output
        message = f"{self.name} has no {what} for {text!r}."
        if any(map(is_known, tried)):
            raise ToolError("no_data", message)
        error = unknown_symbol(message, text, companies())
        if error.instead and what != "quote":
            for spelling, symbol in spellings.items():
                if await self._quote(symbol, spelling):  # The symbol is real, and only lacks this.
                    raise ToolError("no_data", message)
        raise error

    async def _read(self, path: str, shape: type[T], **params: str) -> T | None:
        reply = await self.get(f"/api/v1/{path}", params)
        if reply.status == 401:
            raise ToolError("tool_failed", "Finnhub refused the key (HTTP 401). Check TASKYARD_FINNHUB_API_KEY.")
        if reply.status == 403:
            raise ToolError("tool_failed", "Finnhub refused (HTTP 403). The key's plan does not cover this.")
        if reply.status == 200 and re.match(rb'\s*\{\s*"error"\s*:', reply.body):
            raise ToolError("tool_failed", "Finnhub answered with an error.")
        return None if reply.status == 404 else reply.json(shape)
