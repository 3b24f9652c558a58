"""Turns Finnhub's replies into outputs, in the same units as Yahoo's."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from msgspec import Struct

from taskyard.providers import Sourced
from taskyard_finance import ratings
from taskyard_finance.money import Unit, change_percent, tidy
from taskyard_finance.outputs import Fundamentals, News, Quote, Ratings, Story
from taskyard_finance.providers.fields import instant, number
from taskyard_finance.symbols import as_ticker, companies, words

_ORIGIN: Sourced = {"source": "Finnhub"}
_MAX_STORIES = 10


class Price(Struct):
    c: float | None
    pc: float | None = None
    t: float | None = None


class Recommendation(Struct, rename="camel"):
    period: date
    strong_buy: int = 0
    buy: int = 0
    hold: int = 0
    sell: int = 0
    strong_sell: int = 0


class Metrics(Struct):
    metric: dict[str, Any] | None = None
    symbol: str | None = None


class Profile(Struct, rename="camel"):
    name: str | None = None
    ticker: str | None = None
    currency: str | None = None
    """The currency of its financial statements."""
    finnhub_industry: str | None = None


class Article(Struct):
    headline: str | None = None
    summary: str | None = None
    url: str | None = None
    source: str | None = None
    datetime: float | None = None


def quote(symbol: str, price: Price) -> Quote | None:
    """None for an unknown symbol, which Finnhub answers with zeros."""
    if not price.c:
        return None
    return {
        "symbol": symbol,
        "name": _name(symbol),
        "price": price.c,
        "currency": "USD",
        "previous_close": price.pc or None,
        "change_percent": change_percent(price.pc, price.c),
        "as_of": instant(price.t),
        "delayed_minutes": None,
        **_ORIGIN,
    }


def analyst_ratings(symbol: str, months: list[Recommendation]) -> Ratings | None:
    """Months keep their dates, since the latest need not be this one. Price targets need a paid plan."""
    trend = [
        ratings.month(f"{m.period:%Y-%m}", counts)
        for m in sorted(months, key=lambda month: month.period, reverse=True)
        if sum(counts := (m.strong_buy, m.buy, m.hold, m.sell, m.strong_sell))
    ]
    return ratings.summarize(symbol, trend[:4], Unit("USD"), (None, None, None), _ORIGIN) if trend else None


def fundamentals(symbol: str, found: Metrics, profile: Profile) -> Fundamentals | None:
    def figure(name: str, scale: float = 1) -> float | None:
        value = number((found.metric or {}).get(name))
        return None if value is None else tidy(value * scale)

    # For a depositary receipt or a second class, the figures may be the main listing's. Only ratios carry over.
    listings = {as_ticker(ticker) for ticker in (found.symbol, profile.ticker) if ticker}
    own = listings <= {symbol} and profile.currency in (None, "", "USD")
    output: Fundamentals = {
        "symbol": symbol,
        "name": profile.name or _name(symbol),
        "sector": profile.finnhub_industry or None,
        "currency": (profile.currency or None) if own else None,
        "market_cap": (figure("marketCapitalization", 1e6) or None) if own else None,
        "pe_ratio": figure("peTTM"),
        "eps": figure("epsTTM") if own else None,
        "dividend_yield_percent": figure("currentDividendYieldTTM"),
        "revenue": None,  # Finnhub gives it only by the share.
        "financial_currency": profile.currency or None,
        "profit_margin_percent": figure("netProfitMarginTTM"),
        "debt_to_equity_percent": figure("totalDebt/totalEquityQuarterly", 100),
        "beta": figure("beta"),
        "low_52_weeks": (figure("52WeekLow") or None) if own else None,
        "high_52_weeks": (figure("52WeekHigh") or None) if own else None,
        **_ORIGIN,
    }
    return output if any(isinstance(value, float) for value in output.values()) else None


def company_news(symbol: str, names: Sequence[str], articles: list[Article]) -> News | None:
    """Finnhub relates general news to any large company, so only stories that name it count."""
    ticker = symbol.replace("-", "[-.]")
    # A short ticker is also a word, unless it is written as in (F), NYSE: F or $F.
    forms = [rf"\b{ticker}\b" if len(symbol) > 3 else rf"(?:[($]|[A-Z]: ?){ticker}\b"]
    for name in filter(words, names):
        spelt = r"\W+(?:and\W+)?".join(map(re.escape, words(name)))
        forms.append(rf"\b(?![a-z]+\b)(?i:{spelt}|{re.escape(name)})(?!\w)")  # Target, and not a price target.
    mention = re.compile("|".join(forms))
    stories = {
        article.headline: Story(
            title=article.headline, url=article.url, publisher=article.source, published=instant(article.datetime)
        )
        for article in articles
        if article.headline and article.url and mention.search(f"{article.headline}\n{article.summary or ''}")
    }
    newest = sorted(stories.values(), key=lambda story: story["published"] or "", reverse=True)
    return {"symbol": symbol, "items": newest[:_MAX_STORIES], **_ORIGIN} if newest else None


def _name(symbol: str) -> str:
    return companies().get(symbol, [symbol])[0]
