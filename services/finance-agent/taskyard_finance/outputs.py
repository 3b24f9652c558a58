"""What the tools give back. Money is in its currency's main unit, and a field named `percent` is out of 100."""

from typing import Literal

from typing_extensions import TypedDict

from taskyard.providers import Sourced

Period = Literal["5d", "1mo", "3mo", "6mo", "ytd", "1y", "2y", "5y", "10y", "max"]
QUOTE_SECONDS = 15
"""How long a quote is cached."""


class Quote(Sourced):
    symbol: str
    name: str
    price: float
    currency: str | None
    previous_close: float | None
    change_percent: float | None
    as_of: str | None
    delayed_minutes: int | None


class UnitQuote(Quote):
    per: str | None
    """What the price buys. An index, a future or a currency has none."""


class Counts(TypedDict):
    strong_buy: int
    buy: int
    hold: int
    sell: int
    strong_sell: int


class Month(Counts):
    period: str


class Ratings(Sourced, Counts):
    """The counts are the latest month's."""

    symbol: str
    analysts: int
    consensus: str
    target_mean: float | None
    target_low: float | None
    target_high: float | None
    currency: str | None
    trend: list[Month]


class Fundamentals(Sourced):
    """`revenue` is in `financial_currency`, and all other money in `currency`."""

    symbol: str
    name: str
    sector: str | None
    currency: str | None
    market_cap: float | None
    pe_ratio: float | None
    eps: float | None
    dividend_yield_percent: float | None
    revenue: float | None
    financial_currency: str | None
    profit_margin_percent: float | None
    debt_to_equity_percent: float | None
    beta: float | None
    low_52_weeks: float | None
    high_52_weeks: float | None


class Bar(TypedDict):
    date: str
    close: float


class History(Sourced):
    symbol: str
    currency: str | None
    start: str
    end: str
    first_close: float
    last_close: float
    change_percent: float | None
    low: float
    high: float
    bars: list[Bar]


class Story(TypedDict):
    title: str
    url: str
    publisher: str | None
    published: str | None


class News(Sourced):
    symbol: str
    items: list[Story]


class Conversion(Sourced):
    base: str
    quote: str
    amount: float
    rate: float
    converted: float
    as_of: str | None
