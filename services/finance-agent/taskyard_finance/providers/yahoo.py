"""The finance capabilities on Yahoo Finance: which symbol is meant, and which endpoint to ask."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from datetime import date, timedelta
from typing import TypeVar

from taskyard import ToolError
from taskyard.providers import Sourced
from taskyard_finance import history
from taskyard_finance.lookup import Listings, unknown_symbol
from taskyard_finance.outputs import QUOTE_SECONDS, Fundamentals, History, News, Period, Quote, Ratings
from taskyard_finance.providers import yahoo_outputs
from taskyard_finance.providers.yahoo_api import YahooApi
from taskyard_finance.symbols import candidates, companies, is_known, is_written_as_ticker, words

T = TypeVar("T", bound=Sourced)
_FUNDAMENTALS = ("financialData", "quoteType", "defaultKeyStatistics", "assetProfile", "summaryDetail")
_LISTED = ("EQUITY", "ETF", "INDEX", "MUTUALFUND", "CRYPTOCURRENCY")


class Yahoo:
    def __init__(self, api: YahooApi) -> None:
        self._api = api

    async def quote(self, text: str) -> Quote:
        return await self._find(text, self._quote, "quote", "It may be misspelt or delisted.", seconds=QUOTE_SECONDS)

    async def ratings(self, text: str) -> Ratings:
        async def read(symbol: str) -> Ratings | None:
            modules = await self._api.summary(symbol, "recommendationTrend", "financialData", "price")
            return yahoo_outputs.analyst_ratings(symbol, modules)

        return await self._find(text, read, "analyst ratings", "Funds, indexes and some companies have none.")

    async def fundamentals(self, text: str) -> Fundamentals:
        async def read(symbol: str) -> Fundamentals | None:
            return yahoo_outputs.fundamentals(symbol, await self._api.summary(symbol, *_FUNDAMENTALS))

        return await self._find(text, read, "fundamentals", "Check that it is a listed company.")

    async def history(self, text: str, period: Period, start: str | None, end: str | None) -> History:
        days = history.span(period, start, end) if start or end else None
        asked: dict[str, str | int] = {"range": period}
        # For the range `max`, Yahoo sends monthly or quarterly bars. Asked by dates, it sends daily ones.
        if days or period == "max":
            first, last = days or history.span(period, None, None)
            # A day more at each end covers every exchange's time zone. The bars are cut to size afterwards.
            asked = {"period1": _seconds(first - timedelta(1)), "period2": _seconds(last + timedelta(2))}

        async def read(symbol: str) -> History | None:
            chart = await self._api.chart(symbol, asked)
            return yahoo_outputs.price_history(symbol, chart, days) if chart else None

        return await self._find(
            text, read, "closing prices", "Check the symbol, or ask for more days.", variant=(period, days)
        )

    async def news(self, text: str) -> News:
        async def read(symbol: str) -> News | None:
            return yahoo_outputs.company_news(symbol, (await self._api.search(symbol, quotes=0, news=10)).news)

        return await self._find(text, read, "news", "A news search may find some.")

    async def _quote(self, symbol: str) -> Quote | None:
        try:
            row = await self._api.listing(symbol)
        except ToolError as error:
            # Yahoo refuses when the crumb is not working, and charts need none.
            if error.code == "tool_failed" and (quote := await self._chart_quote(symbol)):
                return quote
            raise
        if row is not None:
            return yahoo_outputs.quote(symbol, row)
        # The other endpoints know some listings that the first leaves out. If they fail, there is no quote.
        with contextlib.suppress(ToolError):
            price = (await self._api.summary(symbol, "price")).get("price", {})
            return yahoo_outputs.quote(symbol, price) or await self._chart_quote(symbol)
        return None

    async def _chart_quote(self, symbol: str) -> Quote | None:
        chart = await self._api.chart(symbol, {"range": "5d"})
        return yahoo_outputs.quote_from_chart(symbol, chart) if chart else None

    async def _find(
        self,
        text: str,
        read: Callable[[str], Awaitable[T | None]],
        what: str,
        advice: str,
        *,
        variant: object = None,
        seconds: float = 60,
    ) -> T:
        async def read_cached(symbol: str) -> T | None:
            return await self._api.cached((what, symbol, variant), functools.partial(read, symbol), seconds)

        tried = candidates(text)
        for symbol in tried:
            if output := await read_cached(symbol):
                return output
        nothing = ToolError("no_data", f"{self._api.name} has no {what} for {text!r}. {advice}")
        if any(map(is_known, tried)) or not words(text):
            raise nothing
        if is_written_as_ticker(text):
            listings: Listings = {}
            with contextlib.suppress(ToolError):  # The search is only for advice.
                listings = await self._search(text)
        else:
            listings = await self._search(text)
            if named := _named(text, listings):
                if named not in tried and (output := await read_cached(named)):
                    return output
                raise nothing
        # A real symbol may have no ratings or news, and is then no misspelling.
        if what != "quote" and (set(tried) & set(listings) or await self._may_be_listed(tried)):
            raise nothing
        others = {symbol: names for symbol, names in listings.items() if symbol not in tried}
        raise unknown_symbol(nothing.message, text, companies(), others)

    async def _may_be_listed(self, symbols: list[str]) -> bool:
        try:
            return any([await self._quote(symbol) for symbol in symbols])
        except ToolError:
            return True

    async def _search(self, text: str) -> Listings:
        return {
            str(row["symbol"]): [str(row[key]) for key in ("longname", "shortname") if row.get(key)] or ["no name"]
            for row in (await self._api.search(text, quotes=8, news=0)).quotes
            if row.get("symbol") and row.get("quoteType") in _LISTED
        }


def _named(name: str, listings: Listings) -> str | None:
    """Yahoo's search guesses freely, so a listing counts only if its name has every word that was asked."""
    wanted = set(words(name))
    return next(
        (symbol for symbol, names in listings.items() if wanted <= set(words(" ".join([*names, symbol])))), None
    )


def _seconds(day: date) -> int:
    return (day - date(1970, 1, 1)).days * 86_400
