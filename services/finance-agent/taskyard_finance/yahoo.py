"""The finance capabilities on Yahoo Finance: which symbol is meant, and which endpoint to ask."""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import date, timedelta
from typing import TypeVar

from taskyard import ToolError
from taskyard_finance import history, yahoo_outputs
from taskyard_finance.outputs import Fundamentals, History, News, Period, Quote, Ratings
from taskyard_finance.symbols import candidates, is_deliberate, is_known, words
from taskyard_finance.yahoo_api import YahooApi

T = TypeVar("T")
_FUNDAMENTALS = ("financialData", "quoteType", "defaultKeyStatistics", "assetProfile", "summaryDetail")
_LISTED = ("EQUITY", "ETF", "INDEX", "MUTUALFUND", "CRYPTOCURRENCY")


class Yahoo:
    def __init__(self, api: YahooApi) -> None:
        self._api = api

    async def quote(self, text: str) -> Quote:
        return await self._find(text, self._quote, "quote", "It may be misspelt or delisted.")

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
        if days:
            # A day more at each end covers every exchange's time zone. The bars are cut to size afterwards.
            asked = {"period1": _seconds(days[0] - timedelta(1)), "period2": _seconds(days[1] + timedelta(2))}

        async def read(symbol: str) -> History | None:
            chart = await self._api.chart(symbol, asked)
            return yahoo_outputs.price_history(symbol, chart, days) if chart else None

        return await self._find(text, read, "closing prices", "Check the symbol, or ask for more days.")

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
        # The other endpoints know some listings that the first leaves out. If they fail, its "nothing" stands.
        with contextlib.suppress(ToolError):
            price = (await self._api.summary(symbol, "price")).get("price", {})
            return yahoo_outputs.quote(symbol, price) or await self._chart_quote(symbol)
        return None

    async def _chart_quote(self, symbol: str) -> Quote | None:
        chart = await self._api.chart(symbol, {"range": "5d"})
        return yahoo_outputs.quote_from_chart(symbol, chart) if chart else None

    async def _find(self, text: str, read: Callable[[str], Awaitable[T | None]], what: str, advice: str) -> T:
        tried = candidates(text)
        for symbol in tried:
            if output := await read(symbol):
                return output
        if not is_deliberate(text) and not any(map(is_known, tried)):
            found = await self._search(text)
            if found and found not in tried and (output := await read(found)):
                return output
        raise ToolError("no_data", f"{self._api.name} has no {what} for {text!r}. {advice}")

    async def _search(self, name: str) -> str | None:
        """Yahoo's search guesses freely, so a listing counts only if its name has every word that was asked."""
        wanted = set(words(name))
        for row in (await self._api.search(name, quotes=8, news=0)).quotes if wanted else ():
            has = words(" ".join(str(row.get(key) or "") for key in ("longname", "shortname", "symbol")))
            if row.get("symbol") and row.get("quoteType") in _LISTED and wanted <= set(has):
                return str(row["symbol"])
        return None


def _seconds(day: date) -> int:
    return (day - date(1970, 1, 1)).days * 86_400
