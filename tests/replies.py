"""Providers' replies for the parsers' tests: small made-up ones, and real recordings where ../shared has them.

A made-up reply has the name of a recording, its shape and the trap that it shows. Its values are invented.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.mesh import SHARED

RECORDINGS = SHARED / "providers" / "recordings"


@dataclass(frozen=True)
class Replies:
    """The made-up replies, or with `folder` the recorded ones."""

    folder: Path | None = None

    def __getitem__(self, name: str) -> str:
        if self.folder:
            return (self.folder / name).read_text("utf-8")
        return body if isinstance(body := MADE_UP[name], str) else json.dumps(body)

    def pick(self, made_up, recorded):
        """What a test expects, where the two kinds differ."""
        return recorded if self.folder else made_up


def _at(moment):
    return int(datetime.fromisoformat(f"{moment}Z").timestamp())


def _listing(symbol, name, currency, price, previous, **more):
    prices = {"regularMarketPrice": price, "regularMarketPreviousClose": previous}
    when = {"regularMarketTime": _at("2031-03-04T15:30:00")}
    return {"symbol": symbol, "longName": name, "currency": currency, **prices, **when, **more}


def _quotes(*listings):
    return {"quoteResponse": {"result": list(listings), "error": None}}


def _summary(**modules):
    return {"quoteSummary": {"result": [modules], "error": None}}


def _trend(*months):
    counts = ("strongBuy", "buy", "hold", "sell", "strongSell")
    return [{"period": period, **dict(zip(counts, votes, strict=True))} for period, *votes in months]


def _chart(symbol, currency, zone, closes, **meta):
    """`closes` has each bar's close by its time in UTC."""
    meta |= {"symbol": symbol, "currency": currency, "exchangeTimezoneName": zone, "dataGranularity": "1d"}
    chart = {"meta": meta, "indicators": {"quote": [{}]}}
    if closes:
        adjusted = [close and close * 0.99 for close in closes.values()]
        indicators = {"quote": [{"close": list(closes.values())}], "adjclose": [{"adjclose": adjusted}]}
        chart |= {"timestamp": list(map(_at, closes)), "indicators": indicators}
    return {"chart": {"result": [chart], "error": None}}


def _story(publisher, day, *tickers):
    story = {"title": f"A story of day {day}", "publisher": publisher, "link": f"https://news.example/{day}"}
    return (
        story
        | {"providerPublishTime": _at(f"2031-03-0{day}T08:00:00")}
        | ({"relatedTickers": tickers} if tickers else {})
    )


_APPLE = _listing("AAPL", "Apple (made up)", "USD", 150.5, 140)
_YAHOO = {
    "quote-AAPL.json": _quotes(_APPLE),
    "quote-AAPL-MSFT.json": _quotes(_APPLE, _listing("MSFT", "Microsoft (made up)", "USD", 90, 91)),
    "quote-BABA.json": _quotes(_listing("BABA", "Alibaba (made up)", "USD", 60.25, 60, financialCurrency="CNY")),
    "quote-OCDO.L.json": _quotes(_listing("OCDO.L", "Ocado (made up)", "GBp", 412.5, 440, exchangeDataDelayedBy=20)),
    "quote-SIX-delisted.json": _quotes(),
    "quote-BRKS-retired.json": _quotes({"symbol": "BRKS", "quoteType": "NONE"}),
    "summary-AAPL.json": _summary(
        summaryDetail={"currency": "USD", "dividendYield": 0.0075},
        financialData={"profitMargins": 0.125, "debtToEquity": 80},
    ),
    "summary-BABA.json": _summary(
        summaryDetail={"currency": "USD", "dividendYield": 0.011, "trailingAnnualDividendYield": 0.08},
        financialData={"financialCurrency": "CNY", "totalRevenue": 123_450_000_000},
    ),
    "summary-HISU-U.TO.json": _summary(
        price=_listing("HISU-U.TO", "A savings fund", "USD", 50.5, 50, regularMarketChangePercent=0.01)
    ),
    "summary-OCDO.L.json": _summary(
        price={"symbol": "OCDO.L", "currency": "GBp"},
        summaryDetail={"currency": "GBp", "marketCap": 3_210_000_000, "fiftyTwoWeekLow": 350},
        defaultKeyStatistics={"trailingEps": -0.5},
        financialData={"financialCurrency": "GBP", "targetHighPrice": 700},
        recommendationTrend={"trend": _trend(("0m", 1, 1, 6, 1, 1))},
    ),
    "summary-MSFT-raw-fmt.json": _summary(
        recommendationTrend={"trend": _trend(("0m", 3, 3, 1, 0, 0))},
        financialData={"targetMeanPrice": {"raw": 111.125, "fmt": "111.13"}},
    ),
    "recommendations-AAPL.json": _summary(
        recommendationTrend={"trend": _trend(("0m", 4, 9, 5, 1, 0), ("-1m", 2, 8, 7, 1, 1))}
    ),
    "recommendations-QQQ-404.json": {
        "quoteSummary": {"result": None, "error": {"code": "Not Found", "description": "Nothing for a fund."}}
    },
    "chart-AAPL-6mo.json": _chart(
        "AAPL",
        "USD",
        "America/New_York",
        # The last close is 150.3 as a 32-bit float.
        {"2030-09-05T13:30:00": 120.5, "2031-03-03T14:30:00": 144, "2031-03-04T14:30:00": 150.3000030517578},
        regularMarketPrice=150.3,
        regularMarketTime=_at("2031-03-04T21:00:00"),
        chartPreviousClose=119,
    ),
    "chart-AAPL-weekend-no-bars.json": _chart("AAPL", "USD", "America/New_York", {}, regularMarketPrice=150.3),
    "chart-OCDO.L.json": _chart("OCDO.L", "GBp", "Europe/London", {"2031-01-06T08:00:00": 987.5}),
    # A currency's day starts at midnight in London, which in summer is the day before in UTC.
    "chart-INR-null-close.json": _chart(
        "INR=X",
        "INR",
        "Europe/London",
        {"2015-06-07T23:00:00": 70.125, "2015-06-08T23:00:00": None, "2015-06-09T23:00:00": 71},
    ),
    "search-AAPL.json": {
        "news": [_story("The Daily", 1, "AAPL"), _story("Gossip", 2, "KO"), _story("The Weekly", 3, "KO", "AAPL")]
    },
    "search-OCDO.L-unrelated-news.json": {"news": [_story("The Daily", 1), _story("Gossip", 2, "KO")]},
    "search-BMW-by-name.json": {
        "quotes": [
            {"symbol": "BAYN.DE", "quoteType": "EQUITY", "longname": "Another company"},
            {"symbol": "BMW.DE", "quoteType": "EQUITY", "longname": "Bayerische Motoren Werke (made up)"},
        ]
    },
}


def _article(hour, headline, summary=""):
    when = _at(f"2031-03-04T{hour:02}:00:00")
    return {"headline": headline, "summary": summary, "url": f"https://news.example/{hour}", "datetime": when}


_FINNHUB = {
    "quote-AAPL.json": {"c": 153, "d": 3, "dp": 2, "pc": 150, "t": _at("2031-03-04T21:00:00")},
    "quote-unknown.json": {"c": 0, "d": None, "dp": None, "pc": 0, "t": 0},
    "recommendation-AAPL.json": _trend(*((f"2031-0{month}-01", month, 9, 5, 1, 0) for month in (6, 5, 4, 3, 2))),
    "profile2-AAPL.json": {"name": "Apple (made up)", "ticker": "AAPL", "currency": "USD"},
    "metric-AAPL.json": {
        "symbol": "AAPL",
        "metric": {
            "marketCapitalization": 1234.5,
            "epsTTM": 3.25,
            "currentDividendYieldTTM": 0.75,
            "netProfitMarginTTM": 12.5,
            "totalDebt/totalEquityQuarterly": 0.8,
            "52WeekHigh": 160.5,
            "52WeekHighDate": "2031-02-03",
        },
    },
    "company-news-AAPL.json": [
        _article(23, "Pineapples are dearer"),
        _article(22, "A phone is late", "It is one of Apple's."),
        _article(21, "Markets drift"),
        *(_article(hour, f"AAPL at {hour} o'clock") for hour in range(20, 9, -1)),
    ],
}

_FRANKFURTER = {
    "2025-06-13-EUR.json": {"amount": 1.0, "base": "EUR", "date": "2031-03-04", "rates": {"GBP": 0.9, "USD": 1.28}},
    "latest-USD.json": {"amount": 1.0, "base": "USD", "date": "2031-03-04", "rates": {"EUR": 0.78125}},
    "latest-amount-unknown-dropped.json": {"amount": 200, "base": "EUR", "date": "2031-03-04", "rates": {"USD": 250}},
}


def _town(name, state, country, code, latitude):
    return {
        "name": name,
        "admin1": state,
        "country": country,
        "country_code": code,
        "latitude": latitude,
        "longitude": 9.5,
    }


_OPEN_METEO = {
    "geocode-no-result.json": {"generationtime_ms": 1.0},
    "geocode-Hollywood.json": {
        "results": [
            _town("Hollywood", "Florida", "United States", "US", 11.5),
            _town("Hollywood", "California", "United States", "US", 22.5),
        ]
    },
    "geocode-Paris.json": {
        "results": [
            _town("Paris", "Île-de-France", "France", "FR", 33.5),
            _town("Paris", "Texas", "United States", "US", 44.5),
        ]
    },
    # Friday evening there, and Saturday in UTC.
    "forecast-New-York.json": {
        "utc_offset_seconds": -18000,
        "current": {
            "time": "2031-03-07T22:00",
            "temperature_2m": 4.5,
            "relative_humidity_2m": 71,
            "weather_code": 45,
            "wind_speed_10m": 8.5,
        },
        "daily": {
            "time": ["2031-03-07", "2031-03-08"],
            "weather_code": [45, 61],
            "temperature_2m_max": [7.5, 11.5],
            "temperature_2m_min": [-2.5, 3.5],
        },
    },
    "forecast-nulls-at-range-end.json": {
        "daily": {"time": ["2031-03-07", "2031-03-08"], "temperature_2m_max": [12.5, None], "weather_code": [0, None]}
    },
    "forecast-Darwin-current-weather.json": {
        "current_weather": {"time": "2031-03-07T12:00", "temperature": 33.5, "windspeed": 4.5, "weathercode": 95}
    },
    "bad-parameter-400.json": {"error": True, "reason": "There is no such variable."},
}


def _pages(count, text_field, site="pages.example"):
    return [
        {"title": f"Page {n}", "url": f"https://{site}/{n}", text_field: f"The text of page {n}"}
        for n in range(1, count + 1)
    ]


def _duckduckgo_result(link, title, snippet):
    heading = f'<h2 class="result__title"><a class="result__a" href="{link}">{title}</a></h2>'
    return f'<div class="links_main result__body">{heading}<a class="result__snippet" href="{link}">{snippet}</a></div>'


_WEB = {
    "searxng/search-python.json": {"results": _pages(2, "content"), "unresponsive_engines": []},
    "tavily/search-basic.json": {"answer": None, "results": _pages(3, "content")},
    "brave/search-python.json": {
        "type": "search",
        "web": {
            "results": [page | {"description": "A <strong>bold</strong> claim"} for page in _pages(4, "description")]
        },
    },
    "duckduckgo/html-results.html": "<html><body>{}{}{}</body></html>".format(
        _duckduckgo_result("https://duckduckgo.com/y.js?ad=1", "An advertisement", "Buy now"),
        _duckduckgo_result(
            "//duckduckgo.com/l/?uddg=https%3A%2F%2Fbots.example%2F", "A bot", "It <b>chats</b> all day"
        ),
        _duckduckgo_result("https://pages.example/", "A page", "It sits there"),
    ),
    "github/search-tetris.json": {
        "total_count": 12,
        "incomplete_results": False,
        "items": [
            {
                "name": name,
                "full_name": f"someone/{name}",
                "html_url": f"https://github.example/someone/{name}",
                "stargazers_count": stars,
                "description": description,
                "language": language,
                "private": False,
            }
            for name, stars, description, language in (("blocks", 9, "They fall.", "C"), ("rows", 0, None, None))
        ],
    },
    "github/primary-limit-403.json": {"message": "You are over the rate limit."},
    "github/secondary-limit-403.json": {"message": "This looks like abuse. Slow down."},
}

_WIKIPEDIA = {
    "search-empty.json": {"query": {"search": []}},
    "search-bush.json": {"query": {"search": [{"title": "Bush"}]}},
    "search-python-programming.json": {
        "query": {
            "search": [
                {
                    "title": "Python (made up)",
                    "snippet": '<span class="searchmatch">Python</span> has lists &amp; sets',
                },
                {"title": "A snake", "snippet": "It has none"},
            ]
        }
    },
    "summary-Fermat.json": {
        "type": "standard",
        "title": "Fermat's Last Theorem",
        "extract": "Its proof did not fit in the margin.",
        "content_urls": {"desktop": {"page": "https://wiki.example/Fermat"}},
    },
    "pageprops-Bush-disambiguation.json": {
        "query": {"pages": {"1": {"title": "Bush", "pageprops": {"disambiguation": ""}}}}
    },
    "error-with-200.json": {"error": {"code": "badvalue", "info": "One of the parameters is wrong."}},
}

_FOLDERS = {
    "yahoo": _YAHOO,
    "finnhub": _FINNHUB,
    "frankfurter": _FRANKFURTER,
    "open-meteo": _OPEN_METEO,
    "wikipedia": _WIKIPEDIA,
}
MADE_UP = _WEB | {f"{folder}/{name}": body for folder, bodies in _FOLDERS.items() for name, body in bodies.items()}
