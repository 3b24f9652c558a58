"""Works out the days that a price history covers, and builds its output from the closing prices.

The period is six months by default. While a market is open, the last close is the latest price.
"""

from datetime import UTC, date, datetime, timedelta

from taskyard import ToolError
from taskyard.providers import Sourced
from taskyard_finance.money import change_percent
from taskyard_finance.outputs import Bar, History, Period

_DAYS = {"5d": 7, "1mo": 31, "3mo": 92, "6mo": 183, "1y": 365, "2y": 730, "5y": 1826, "10y": 3652}
_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_EARLIEST, _LATEST = date(1900, 1, 1), date(2200, 1, 1)


def span(period: Period, start: str | None, end: str | None) -> tuple[date, date]:
    """The first and last day, both included."""
    last = _day(end or "today")
    if start:
        first = _day(start)
    elif period == "ytd":
        first = last.replace(month=1, day=1)
    else:
        first = _EARLIEST if period == "max" else last - timedelta(_DAYS[period])
    if first > last:
        raise ToolError("invalid_input", f"The start, {first}, is after the end, {last}.")
    return first, last


def summarize(symbol: str, currency: str | None, bars: list[Bar], origin: Sourced) -> History:
    closes = [bar["close"] for bar in bars]
    return {
        "symbol": symbol,
        "currency": currency,
        "start": bars[0]["date"],
        "end": bars[-1]["date"],
        "first_close": closes[0],
        "last_close": closes[-1],
        "change_percent": change_percent(closes[0], closes[-1]) if len(bars) > 1 else None,
        "low": min(closes),
        "high": max(closes),
        "bars": bars,
        **origin,
    }


def _day(text: str) -> date:
    word = text.strip().lower()
    if word in _FROM_TODAY:
        return datetime.now(UTC).date() + timedelta(_FROM_TODAY[word])
    try:
        day = date.fromisoformat(word)
    except ValueError:
        raise ToolError("invalid_input", "start and end must be YYYY-MM-DD, today or yesterday.") from None
    return min(max(day, _EARLIEST), _LATEST)
