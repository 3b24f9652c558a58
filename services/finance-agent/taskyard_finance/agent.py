"""The tools of finance-agent."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

from pydantic import Field, StringConstraints

from taskyard import Agent, Context
from taskyard.providers import api_key, demo_mode
from taskyard_finance import examples, views
from taskyard_finance.outputs import Conversion, Fundamentals, History, News, Period, Quote, Ratings, UnitQuote
from taskyard_finance.symbols import companies

F = TypeVar("F", bound=Callable[..., Any])
Symbol = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    Field(
        title="Company",
        description="A ticker such as AAPL, or a company's name",
        json_schema_extra={"format": "ticker"},
    ),
]
_CURRENCY: dict[str, Any] = {"format": "currency"}
Base = Annotated[
    str, Field(title="Currency to convert from", description="A code such as USD", json_schema_extra=_CURRENCY)
]
Target = Annotated[
    str, Field(title="Currency to convert to", description="A code such as EUR", json_schema_extra=_CURRENCY)
]
Amount = Annotated[float, Field(description="How much of the base currency", ge=-1e18, le=1e18)]
_DATE: dict[str, Any] = {"format": "date"}
Start = Annotated[
    str | None, Field(title="First day", description="The first day, in place of a period", json_schema_extra=_DATE)
]
End = Annotated[
    str | None, Field(title="Last day", description="The last day. Left out, it is today", json_schema_extra=_DATE)
]
_NO_SHARE = re.compile(r"[\^=:]|-[A-Z]{3}\Z")
"""As in ^GSPC, GC=F and BTC-USD."""


def build() -> Agent:
    demo = demo_mode()
    finnhub_key = api_key("TASKYARD_FINNHUB_API_KEY", "FINNHUB_API_KEY")

    async def lifespan() -> AsyncIterator[dict[str, Any]]:
        if demo:
            from taskyard_finance.providers.samples import Samples

            yield dict.fromkeys(["yahoo", "frankfurter"], Samples())
            return
        from taskyard_finance.providers.finnhub import Finnhub
        from taskyard_finance.providers.frankfurter import Frankfurter
        from taskyard_finance.providers.yahoo import Yahoo
        from taskyard_finance.providers.yahoo_api import YahooApi

        with YahooApi() as api, Frankfurter() as frankfurter, contextlib.ExitStack() as stack:
            finnhub = stack.enter_context(Finnhub(finnhub_key)) if finnhub_key else None
            yield {"yahoo": Yahoo(api), "frankfurter": frankfurter, "finnhub": finnhub}

    agent = Agent("finance-agent", concurrency=16, lifespan=lifespan)
    tool = functools.partial(agent.tool, scope="finance:read", risk="low", idempotent=True, timeout=60)
    company_tool = functools.partial(tool, vocabulary={"symbol": companies()})

    def offer_market(market: str, priority: int, retries: int) -> None:
        """Offer the four tools that both Yahoo and Finnhub can answer."""

        def offer(name: str, capability: str, phrases: list[str], view: Any, criterion: str) -> Callable[[F], F]:
            ranked = functools.partial(company_tool, name=f"{market}-{name}", priority=priority, retries=retries)
            return ranked(capability=capability, examples=phrases, view=view, criteria=[criterion])

        @offer("quote", "stock-quote", examples.QUOTE, views.QUOTE, "price")
        async def quote(ctx: Context, symbol: Symbol) -> UnitQuote:
            """The current share price of a stock, fund or market index, and its change today.

            That is what one share costs to buy or sold for in its last trade, and whether its day is good or bad:
            if it has gone up, increased, fallen, declined or dropped.
            """
            output: Quote = await ctx.state[market].quote(symbol)
            return {**output, "per": None if _NO_SHARE.search(output["symbol"]) else "share"}

        @offer("ratings", "analyst-ratings", examples.RATINGS, views.RATINGS, "consensus")
        async def ratings(ctx: Context, symbol: Symbol) -> Ratings:
            """Analysts' buy, hold and sell recommendations for a stock, with their consensus and price targets."""
            output: Ratings = await ctx.state[market].ratings(symbol)
            return output

        @offer("fundamentals", "fundamentals", examples.FUNDAMENTALS, views.FUNDAMENTALS, "symbol")
        async def fundamentals(ctx: Context, symbol: Symbol) -> Fundamentals:
            """A company's key financial figures: market cap, P/E ratio, earnings, revenue, margin, debt, dividend.

            These are the latest figures, such as how big it is by market capitalisation.
            """
            output: Fundamentals = await ctx.state[market].fundamentals(symbol)
            return output

        @offer("news", "company-news", examples.NEWS, views.NEWS, "items")
        async def news(ctx: Context, symbol: Symbol) -> News:
            """The latest news stories and headlines about a listed company or its stock. Each is an article's title."""
            output: News = await ctx.state[market].news(symbol)
            return output

    # A throttled Yahoo stays so for minutes, so Finnhub is a better bet than a retry.
    offer_market("yahoo", priority=0, retries=0 if finnhub_key else 2)
    if finnhub_key:
        offer_market("finnhub", priority=-10, retries=2)

    @company_tool(capability="price-history", examples=examples.HISTORY, view=views.HISTORY, criteria=["bars"])
    async def yahoo_history(
        ctx: Context, symbol: Symbol, period: Period = "6mo", start: Start = None, end: End = None
    ) -> History:
        """Past closing prices of a stock or index, and how it performed over a period."""
        history: History = await ctx.state["yahoo"].history(symbol, period, start, end)
        return history

    @tool(capability="exchange-rate", examples=examples.EXCHANGE_RATE, view=views.CONVERSION, criteria=["rate"])
    async def frankfurter_rate(ctx: Context, base: Base, quote: Target, amount: Amount = 1) -> Conversion:
        """The exchange rate between two currencies, and an amount of money converted at it."""
        conversion: Conversion = await ctx.state["frankfurter"].convert(base, quote, amount)
        return conversion

    return agent
