"""Yahoo Finance's four endpoints, as the raw JSON that they send. Each gives nothing if Yahoo has nothing."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import Provider, Reply

Fields = dict[str, Any]
_HOST = "https://query2.finance.yahoo.com"


class _Envelope(Struct):
    result: list[Fields] | None = None
    error: Any = None


class Search(Struct):
    quotes: list[Fields] = field(default_factory=list)
    news: list[Fields] = field(default_factory=list)
    finance: _Envelope | None = None
    """Only in a reply that is an error."""


class YahooApi(Provider):
    # Its cookie and its consent form come from other hosts. It has no key.
    redirect_domains = ("yahoo.com",)

    def __init__(self) -> None:
        super().__init__("Yahoo Finance", "YAHOO", _HOST, timeout=8)

    def prepare(self) -> None:
        from taskyard_finance.providers.yahoo_session import YahooSession

        self._session = YahooSession(self)

    async def listing(self, symbol: str) -> Fields | None:
        rows = await self._results("quoteResponse", "/v7/finance/quote", {"symbols": symbol, "formatted": "false"})
        return next((row for row in rows if row.get("symbol") == symbol), None)

    async def summary(self, symbol: str, *modules: str) -> dict[str, Fields]:
        """The modules that Yahoo has for the symbol, by name."""
        params = {"formatted": "false", "modules": ",".join(modules)}
        results = await self._results("quoteSummary", f"/v10/finance/quoteSummary/{quote(symbol, safe='=')}", params)
        found = {name: module for result in results for name, module in result.items() if isinstance(module, dict)}
        return found if all(module.get("symbol") in (None, symbol) for module in found.values()) else {}

    async def chart(self, symbol: str, days: Mapping[str, str | int]) -> Fields | None:
        path = f"/v8/finance/chart/{quote(symbol, safe='=')}"
        charts = await self._results("chart", path, {**days, "interval": "1d"})
        # Yahoo answers USDINR=X under its short name, INR=X.
        names = (symbol, symbol.removeprefix("USD") if symbol.endswith("=X") else symbol)
        chart = next((chart for chart in charts if chart.get("meta", {}).get("symbol") in names), None)
        # Yahoo may send longer bars than were asked for, and a month's close must not pass for its first day's.
        if chart and chart.get("timestamp") and (length := chart["meta"].get("dataGranularity", "1d")) != "1d":
            cause = f"{self.name} sent bars of {str(length)[:10]}, where daily ones were asked for."
            raise ToolError("tool_failed", f"{cause} Ask for a shorter span.")
        return chart

    async def search(self, text: str, *, quotes: int, news: int) -> Search:
        reply = await self._fetch("/v1/finance/search", {"q": text, "quotesCount": quotes, "newsCount": news})
        found = Search() if reply.status == 404 else reply.json(Search)
        if found.finance and found.finance.error:
            raise ToolError("unavailable", f"{self.name}'s search failed. Try again later.")
        return found

    async def _results(self, key: str, path: str, params: Mapping[str, str | int]) -> list[Fields]:
        reply = await self._fetch(path, params)
        # A span before the listing began is a 400.
        if reply.status == 404 or (reply.status == 400 and b"Data doesn't exist" in reply.body):
            return []
        envelope = reply.json(dict[str, _Envelope]).get(key)
        if envelope is None or (envelope.error and "Not Found" not in str(envelope.error)):
            raise ToolError("unavailable", f"{self.name} answered with an error. Try again later.")
        return envelope.result or []

    async def _fetch(self, path: str, params: Mapping[str, str | int]) -> Reply:
        return await self.run(lambda: self._session.fetch(_HOST + path, params))
