import json
import re

import jsonschema
import pytest

API = "/api/v1/"
KEY = "made-up-key"


@pytest.fixture
def finnhub(replay, monkeypatch):
    monkeypatch.setenv("FINNHUB_API_KEY", KEY)


@pytest.fixture
def apple(finnhub, replay, replies):
    """Finnhub knows AAPL, and no other symbol."""
    replay.on(API + "quote", replies["finnhub/quote-unknown.json"])
    for path in ("quote", "stock/recommendation", "stock/metric", "stock/profile2", "company-news"):
        replay.on(API + path, replies[f"finnhub/{path.removeprefix('stock/')}-AAPL.json"], symbol="AAPL")


@pytest.mark.parametrize("capability", ["stock-quote", "analyst-ratings", "fundamentals", "company-news"])
async def test_it_stands_behind_yahoo_with_the_same_shape(tools, apple, replay, capability):
    yahoo, fallback = tools.offering(capability)
    assert (yahoo.name.startswith("yahoo"), yahoo.retries) == (True, 0)
    output = await tools.call(fallback.name, symbol="Apple")
    jsonschema.validate(output, yahoo.output_schema)
    assert (output["symbol"], output["source"]) == ("AAPL", "Finnhub")
    assert all(r.headers["x-finnhub-token"] == KEY and KEY not in str(r.fields) for r in replay.requests)


async def test_a_quote_is_in_dollars_with_its_time(tools, apple, replies):
    quote = await tools.call("finnhub-quote", symbol="AAPL")
    assert (quote["price"], quote["currency"], quote["previous_close"]) == replies.pick(
        (153, "USD", 150), (308.82, "USD", 304.99)
    )
    assert (quote["change_percent"], quote["as_of"]) == replies.pick(
        (2, "2031-03-04T21:00:00Z"), (1.2558, "2026-05-22T20:00:00Z")
    )


async def test_a_quote_of_zeros_is_no_quote(tools, apple, replay):
    error = await tools.error("finnhub-quote", symbol="ZZZNOTASYMBOL")
    assert (error.code, "no quote" in error.message, error.instead) == ("no_data", True, None)
    assert replay.requests[0].fields == {"symbol": "ZZZNOTASYMBOL"}


@pytest.mark.parametrize("spelling", ["BRK.B", "BRK-B"])
async def test_a_share_class_is_found_in_either_spelling(tools, apple, replay, spelling):
    replay.on(API + "quote", {"c": 480.5, "t": 1}, symbol=spelling)
    quote = await tools.call("finnhub-quote", symbol="brk/b")
    assert (quote["symbol"], quote["price"]) == ("BRK-B", 480.5)


@pytest.mark.parametrize("symbol", ["OCDO.L", "Ocado", "NPN.JO", "^GSPC", "EURUSD=X", "BTC-USD"])
async def test_a_price_whose_unit_is_unknown_is_not_asked_for(tools, finnhub, replay, symbol):
    error = await tools.error("finnhub-quote", symbol=symbol)
    assert (error.code, "US stocks only" in error.message, replay.requests) == ("tool_failed", True, [])


async def test_ratings_keep_their_months(tools, apple, replies):
    ratings = await tools.call("finnhub-ratings", symbol="AAPL")
    assert (ratings["analysts"], ratings["strong_buy"], ratings["consensus"]) == replies.pick(
        (21, 6, "buy"), (54, 15, "buy")
    )
    assert [month["period"] for month in ratings["trend"]] == replies.pick(
        ["2031-06", "2031-05", "2031-04", "2031-03"], ["2026-05", "2026-04", "2026-03", "2026-02"]
    )


async def test_millions_percents_and_ratios_become_yahoos_units(tools, apple, replies):
    figures = await tools.call("finnhub-fundamentals", symbol="AAPL")
    assert (figures["market_cap"], figures["currency"], figures["eps"]) == replies.pick(
        (1_234_500_000, "USD", 3.25), (4_535_749_500_000, "USD", 8.2666)
    )
    assert (figures["dividend_yield_percent"], figures["profit_margin_percent"]) == replies.pick(
        (0.75, 12.5), (0.3428, 27.15)
    )
    assert (figures["debt_to_equity_percent"], figures["high_52_weeks"]) == replies.pick((80, 160.5), (79.55, 311.4))


@pytest.mark.parametrize(("symbol", "ticker", "currency"), [("TSM", "2330.TW", "TWD"), ("BRK.B", "BRK.A", "USD")])
async def test_another_listings_money_is_left_out(tools, finnhub, replay, symbol, ticker, currency):
    replay.on(API + "stock/metric", {"metric": {"marketCapitalization": 9, "epsTTM": 45, "peTTM": 20}})
    replay.on(API + "stock/profile2", {"ticker": ticker, "currency": currency})
    figures = await tools.call("finnhub-fundamentals", symbol=symbol)
    assert (figures["market_cap"], figures["eps"], figures["pe_ratio"]) == (None, None, 20)


async def test_only_stories_that_name_the_company_are_its_news(tools, apple, replies):
    sent = json.loads(replies["finnhub/company-news-AAPL.json"])
    naming = [item["url"] for item in sent if re.search(r"\b(Apple|AAPL)\b", item["headline"] + " " + item["summary"])]
    assert [item["url"] for item in (await tools.call("finnhub-news", symbol="AAPL"))["items"]] == naming[:10]


async def test_a_name_that_is_also_a_word_must_be_written_as_a_name(tools, finnhub, replay):
    headlines = ["Analysts lift their price target", "Target opens stores"]
    replay.on(API + "company-news", [{"headline": text, "url": "https://example.com/"} for text in headlines])
    replay.on(API + "stock/profile2", {"name": "Target Corp"})
    assert [item["title"] for item in (await tools.call("finnhub-news", symbol="TGT"))["items"]] == headlines[1:]


@pytest.mark.parametrize(
    ("status", "code"),
    [(200, "tool_failed"), (401, "tool_failed"), (403, "tool_failed"), (429, "rate_limited"), (502, "unavailable")],
)
async def test_a_failure_is_not_an_empty_answer_and_never_quotes_the_key(tools, finnhub, replay, status, code):
    replay.on(API + "stock/metric", {"error": f"Refused {KEY}"}, status=status)
    error = await tools.error("finnhub-fundamentals", symbol="AAPL")
    assert (error.code, KEY in error.message) == (code, False)
