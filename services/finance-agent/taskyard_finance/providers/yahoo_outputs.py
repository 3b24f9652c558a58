"""Turns Yahoo's replies into outputs. Units differ from field to field, and are converted here only.

Company news holds only the stories that Yahoo tags with the symbol.
"""

from datetime import date, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from taskyard.providers import Sourced
from taskyard_finance import history, ratings
from taskyard_finance.money import Unit, change_percent, tidy
from taskyard_finance.outputs import Bar, Fundamentals, History, News, Quote, Ratings, Story
from taskyard_finance.providers.fields import EPOCH, instant, number
from taskyard_finance.providers.yahoo_api import Fields

_ORIGIN: Sourced = {"source": "Yahoo Finance"}


def quote(symbol: str, fields: Fields) -> Quote | None:
    """Read a v7 row or the `price` module. The change is worked out here, as they give it in different units."""
    unit = Unit.of(fields.get("currency"))
    price = unit.known(number(fields.get("regularMarketPrice")))
    if price is None:
        return None
    previous = unit.known(number(fields.get("regularMarketPreviousClose")))
    return {
        "symbol": symbol,
        "name": _name(symbol, fields),
        "price": price,
        "currency": unit.currency,
        "previous_close": previous,
        "change_percent": change_percent(previous, price),
        "as_of": instant(fields.get("regularMarketTime")),
        "delayed_minutes": int(number(fields.get("exchangeDataDelayedBy")) or 0) or None,
        **_ORIGIN,
    }


def quote_from_chart(symbol: str, chart: Fields) -> Quote | None:
    """`chartPreviousClose` is the close before the first bar, so the previous close comes from the bars."""
    meta, previous = chart["meta"], None
    if priced := number(meta.get("regularMarketTime")):
        today = _local_day(priced, _zone(meta))
        earlier = [close for day, close in _closes(chart) if today - timedelta(7) <= day < today]
        previous = earlier[-1] if earlier else None
    return quote(symbol, {**meta, "regularMarketPreviousClose": previous})


def price_history(symbol: str, chart: Fields, days: tuple[date, date] | None) -> History | None:
    unit = Unit.of(chart["meta"].get("currency"))
    first, last = days or (date.min, date.max)
    bars = [Bar(date=str(day), close=unit.main(close)) for day, close in _closes(chart) if first <= day <= last]
    return history.summarize(symbol, unit.currency, bars, _ORIGIN) if bars else None


def analyst_ratings(symbol: str, modules: dict[str, Fields]) -> Ratings | None:
    months = {}
    for row in modules.get("recommendationTrend", {}).get("trend") or []:
        a, b, c, d, e = (int(number(row.get(key)) or 0) for key in ("strongBuy", "buy", "hold", "sell", "strongSell"))
        if a + b + c + d + e:
            ago = abs(int(row["period"].removesuffix("m")))
            months[ago] = ratings.month(ago, (a, b, c, d, e))
    if not months:
        return None
    financial = modules.get("financialData", {})
    low, mean, high = (number(financial.get(f"target{which}Price")) for which in ("Low", "Mean", "High"))
    # Targets are in the listing's unit, not the statements'. A symbol with no exchange is listed in the US.
    unit = Unit.of(modules.get("price", {}).get("currency") or (None if "." in symbol else "USD"))
    return ratings.summarize(symbol, [months[ago] for ago in sorted(months)], unit, (low, mean, high), _ORIGIN)


def fundamentals(symbol: str, modules: dict[str, Fields]) -> Fundamentals | None:
    detail, financial, statistics = (
        modules.get(name, {}) for name in ("summaryDetail", "financialData", "defaultKeyStatistics")
    )
    unit = Unit.of(detail.get("currency"))
    output: Fundamentals = {
        "symbol": symbol,
        "name": _name(symbol, modules.get("quoteType", {})),
        "sector": modules.get("assetProfile", {}).get("sector"),
        "currency": unit.currency,
        # These two are in the main unit even where the price is in pence.
        "market_cap": number(detail.get("marketCap")) or None,
        "eps": number(statistics.get("trailingEps")),
        "pe_ratio": number(detail.get("trailingPE")),
        # Not trailingAnnualDividendYield, which can divide one currency by another.
        "dividend_yield_percent": _percent(number(detail.get("dividendYield")) or number(detail.get("yield"))),
        "revenue": number(financial.get("totalRevenue")),
        "financial_currency": Unit.of(financial.get("financialCurrency")).currency,
        "profit_margin_percent": _percent(number(financial.get("profitMargins"))),
        "debt_to_equity_percent": number(financial.get("debtToEquity")),
        "beta": number(detail.get("beta")),
        "low_52_weeks": unit.known(number(detail.get("fiftyTwoWeekLow"))),
        "high_52_weeks": unit.known(number(detail.get("fiftyTwoWeekHigh"))),
        **_ORIGIN,
    }
    return output if any(isinstance(value, int | float) for value in output.values()) else None


def company_news(symbol: str, rows: list[Fields]) -> News | None:
    """Yahoo pads a search with general news, so only stories that list the symbol count."""
    stories = [
        Story(
            title=row["title"],
            url=row["link"],
            publisher=row.get("publisher"),
            published=instant(row.get("providerPublishTime")),
        )
        for row in rows
        if symbol in (row.get("relatedTickers") or ()) and row.get("title") and row.get("link")
    ]
    stories.sort(key=lambda story: story["published"] or "", reverse=True)
    return {"symbol": symbol, "items": stories, **_ORIGIN} if stories else None


def _closes(chart: Fields) -> list[tuple[date, float]]:
    """Each day's close at the exchange, not adjusted for dividends. Empty bars are left out."""
    zone = _zone(chart["meta"])
    closes = (chart.get("indicators", {}).get("quote") or [{}])[0].get("close") or []
    # Yahoo stores 32-bit floats, so 269.7 arrives as 269.70001220703125.
    by_day = {
        _local_day(moment, zone): float(f"{close:.7g}")
        for moment, close in zip(chart.get("timestamp") or [], closes, strict=False)
        if number(close)
    }
    return sorted(by_day.items())


def _zone(meta: Fields) -> tzinfo:
    try:
        return ZoneInfo(meta["exchangeTimezoneName"])
    except (KeyError, ValueError, TypeError):
        return timezone(timedelta(seconds=meta.get("gmtoffset") or 0))


def _local_day(seconds: float, zone: tzinfo) -> date:
    return (EPOCH + timedelta(seconds=seconds)).astimezone(zone).date()


def _name(symbol: str, fields: Fields) -> str:
    return str(fields.get("longName") or fields.get("shortName") or symbol)


def _percent(fraction: float | None) -> float | None:
    return None if fraction is None else tidy(fraction * 100)
