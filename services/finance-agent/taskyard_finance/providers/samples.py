"""Demo mode's market. The numbers are made up, and every output says so."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from taskyard import ToolError
from taskyard.providers import SAMPLE
from taskyard_finance import history, ratings
from taskyard_finance.lookup import unknown_symbol
from taskyard_finance.money import Unit, asked_unit, change_percent, conversion
from taskyard_finance.outputs import Bar, Conversion, Fundamentals, History, News, Period, Quote, Ratings
from taskyard_finance.symbols import candidates, companies, is_known


class _Company(NamedTuple):
    name: str
    sector: str
    price: float
    previous_close: float
    billion_shares: float
    eps: float
    billion_revenue: float
    dividend: float
    debt_to_equity_percent: float
    beta: float
    counts: tuple[int, int, int, int, int]


_COMPANIES = {
    "AAPL": _Company("Apple Inc.", "Technology", 231.4, 229.1, 15, 6.5, 400, 1, 150, 1.2, (8, 20, 12, 2, 1)),
    "NVDA": _Company("NVIDIA Corp.", "Technology", 142.5, 139.8, 24, 3, 130, 0.04, 13, 1.9, (14, 38, 6, 1, 0)),
    "MSFT": _Company("Microsoft Corp.", "Technology", 428.7, 431.2, 7.4, 12.5, 260, 3.3, 33, 1, (13, 36, 5, 0, 0)),
    "GOOGL": _Company("Alphabet Inc.", "Communication", 176.3, 174.9, 12, 8, 350, 0.8, 9, 1, (15, 30, 11, 0, 0)),
    "AMZN": _Company("Amazon.com Inc.", "Retail", 205.6, 207.4, 10.5, 5.5, 640, 0, 54, 1.3, (18, 42, 4, 0, 0)),
    "META": _Company("Meta Platforms Inc.", "Communication", 590.2, 583, 2.5, 24, 165, 2, 27, 1.2, (12, 40, 7, 1, 1)),
    "TSLA": _Company("Tesla Inc.", "Automotive", 262.8, 270.5, 3.2, 2, 98, 0, 18, 2.3, (6, 13, 17, 7, 4)),
    "AMD": _Company("Advanced Micro Devices", "Technology", 124.9, 122.6, 1.6, 1.1, 26, 0, 4, 1.8, (6, 28, 13, 1, 0)),
    "NFLX": _Company("Netflix Inc.", "Communication", 94.1, 93.5, 4.3, 2, 39, 0, 70, 1.4, (8, 22, 15, 1, 1)),
    "DIS": _Company("Walt Disney Co.", "Communication", 109.3, 110.1, 1.8, 3.1, 92, 1, 43, 1.4, (6, 17, 8, 1, 0)),
    "JPM": _Company("JPMorgan Chase & Co.", "Banking", 243.7, 241.9, 2.8, 19.5, 170, 5, 130, 1.1, (4, 10, 9, 1, 1)),
    "KO": _Company("Coca-Cola Co.", "Beverages", 68.4, 68.2, 4.3, 2.5, 47, 2, 170, 0.5, (6, 14, 5, 0, 0)),
}
_PER_DOLLAR = {"USD": 1, "EUR": 0.9, "GBP": 0.78, "JPY": 150, "CHF": 0.88, "CAD": 1.4, "AUD": 1.55, "INR": 85}
_YEARS = 5
_HEADLINES = ("reports its quarterly results", "outlines its plans for next year", "holds its shareholder meeting")


class Samples:
    async def quote(self, text: str) -> Quote:
        symbol, company = _find(text)
        return {
            "symbol": symbol,
            "name": company.name,
            "price": company.price,
            "currency": "USD",
            "previous_close": company.previous_close,
            "change_percent": change_percent(company.previous_close, company.price),
            "as_of": f"{_last_weekday()}T00:00:00Z",
            "delayed_minutes": None,
            **SAMPLE,
        }

    async def ratings(self, text: str) -> Ratings:
        symbol, company = _find(text)
        strong_buy, buy, hold, sell, strong_sell = company.counts
        trend = [ratings.month(ago, (strong_buy, buy - ago, hold + ago, sell, strong_sell)) for ago in range(4)]
        low, mean, high = (round(company.price * factor) for factor in (0.85, 1.12, 1.4))
        return ratings.summarize(symbol, trend, Unit("USD"), (low, mean, high), SAMPLE)

    async def fundamentals(self, text: str) -> Fundamentals:
        symbol, company = _find(text)
        year = [bar["close"] for bar in _bars(company, *history.span("1y", None, None))]
        return {
            "symbol": symbol,
            "name": company.name,
            "sector": company.sector,
            "currency": "USD",
            "market_cap": round(company.price * company.billion_shares * 1e9),
            "pe_ratio": round(company.price / company.eps, 2),
            "eps": company.eps,
            "dividend_yield_percent": round(company.dividend / company.price * 100, 2),
            "revenue": company.billion_revenue * 1e9,
            "financial_currency": "USD",
            "profit_margin_percent": round(company.eps * company.billion_shares / company.billion_revenue * 100, 2),
            "debt_to_equity_percent": company.debt_to_equity_percent,
            "beta": company.beta,
            "low_52_weeks": min(year),
            "high_52_weeks": max(year),
            **SAMPLE,
        }

    async def history(self, text: str, period: Period, start: str | None, end: str | None) -> History:
        symbol, company = _find(text)
        if bars := _bars(company, *history.span(period, start, end)):
            return history.summarize(symbol, "USD", bars, SAMPLE)
        raise ToolError("no_data", f"The sample data has no prices then. It has weekdays of the last {_YEARS} years.")

    async def news(self, text: str) -> News:
        symbol, company = _find(text)
        return {
            "symbol": symbol,
            "items": [
                {
                    "title": f"Sample headline: {company.name} {headline}",
                    "url": f"https://example.com/news/{symbol.lower()}/{ago + 1}",
                    "publisher": "Sample publisher",
                    "published": f"{_last_weekday() - timedelta(ago)}T00:00:00Z",
                }
                for ago, headline in enumerate(_HEADLINES)
            ],
            **SAMPLE,
        }

    async def convert(self, base: str, quote: str, amount: float) -> Conversion:
        sold, bought = asked_unit(base), asked_unit(quote)
        if sold.currency not in _PER_DOLLAR or bought.currency not in _PER_DOLLAR:
            has = ", ".join(_PER_DOLLAR)
            raise ToolError("no_data", f"The sample data has no rate from {base} to {quote}. It has: {has}.")
        rate = float(f"{_PER_DOLLAR[bought.currency] / _PER_DOLLAR[sold.currency]:.5g}")
        return conversion(sold, bought, amount, rate, str(_last_weekday()), SAMPLE)


def _find(text: str) -> tuple[str, _Company]:
    for symbol in candidates(text):
        if symbol in _COMPANIES:
            return symbol, _COMPANIES[symbol]
    message = f"The sample data has nothing for {text!r}. It has: {', '.join(_COMPANIES)}."
    if any(map(is_known, candidates(text))):
        raise ToolError("no_data", message)
    raise unknown_symbol(message, text, {symbol: companies()[symbol] for symbol in _COMPANIES})


def _last_weekday() -> date:
    today = datetime.now(UTC).date()
    return today - timedelta(max(today.weekday() - 4, 0))


def _bars(company: _Company, first: date, last: date) -> list[Bar]:
    """A rising wave that ends at the company's previous close and price."""
    days = (_last_weekday() - timedelta(ago) for ago in range(_YEARS * 365))
    bars: list[Bar] = []
    for ago, day in enumerate(day for day in days if day.weekday() < 5):
        wave = math.exp(-(ago - 1) / 1500) * (1 + 0.04 * company.beta * math.sin((ago - 1) / 9))
        if first <= day <= last:
            bars.append({"date": str(day), "close": round(company.previous_close * wave, 2) if ago else company.price})
    return bars[::-1]
