import time

import pytest

from taskyard_finance.symbols import candidates, companies, words

pytestmark = pytest.mark.usefixtures("fresh_yfinance")

QUOTE = "/v7/finance/quote"
SUMMARY = "/v10/finance/quoteSummary/"
CHART = "/v8/finance/chart/"
SEARCH = "/v1/finance/search"


def hand_made_quote(symbol, price=10.0, currency="USD"):
    row = {"symbol": symbol, "regularMarketPrice": price, "regularMarketPreviousClose": price / 2, "currency": currency}
    return {"quoteResponse": {"result": [row], "error": None}}


async def test_pence_become_pounds(tools, replay, replies):
    replay.on(QUOTE, replies["yahoo/quote-OCDO.L.json"], symbols="OCDO.L")
    quote = await tools.call("stock-quote", symbol="OCDO.L")
    assert quote == {
        "symbol": "OCDO.L",
        "name": replies.pick("Ocado (made up)", "Ocado Group plc"),
        "price": replies.pick(4.125, 3.088),
        "currency": "GBP",
        "previous_close": replies.pick(4.4, 3.152),
        "change_percent": replies.pick(-6.25, -2.0305),
        "as_of": replies.pick("2031-03-04T15:30:00Z", "2025-02-17T10:38:44Z"),
        "delayed_minutes": replies.pick(20, 15),
        "source": "Yahoo Finance",
        "per": "share",
    }
    assert replies.pick("is at 4.125 GBP (-6.25%", "is at 3.088 GBP (-2.03%") in tools.render("stock-quote", quote)
    assert replay.asked(QUOTE)[0].fields["crumb"] == "made-up-crumb"


@pytest.mark.parametrize(("unit", "currency"), [("ZAc", "ZAR"), ("ILA", "ILS"), ("GBX", "GBP")])
async def test_other_minor_units_are_converted_where_pence_are(tools, replay, replies, unit, currency):
    for path, file in ((SUMMARY, "summary-OCDO.L.json"), (CHART, "chart-OCDO.L.json")):
        replay.on(path + "OCDO.L", replies[f"yahoo/{file}"].replace('"GBp"', f'"{unit}"'))  # Edited.
    figures = await tools.call("fundamentals", symbol="OCDO.L")
    assert figures["currency"] == currency
    assert (figures["market_cap"], figures["low_52_weeks"]) == replies.pick((3_210_000_000, 3.5), (2_544_151_552, 2.7))
    assert (await tools.call("analyst-ratings", symbol="OCDO.L"))["target_high"] == replies.pick(7, 9.2)
    assert (await tools.call("price-history", symbol="OCDO.L"))["last_close"] == replies.pick(9.875, 12.595)


@pytest.mark.parametrize(
    ("unit", "currency", "price"),
    [("ZAc", "ZAR", 12.5), ("ILA", "ILS", 12.5), ("USX", "USD", 12.5), ("KWF", "KWD", 1.25), ("GBP", "GBP", 1250)],
)
async def test_every_minor_unit_becomes_its_main_one(tools, replay, unit, currency, price):
    replay.on(QUOTE, hand_made_quote("X.Y1", 1250, unit))
    quote = await tools.call("stock-quote", symbol="X.Y1")
    assert (quote["price"], quote["previous_close"], quote["currency"]) == (price, price / 2, currency)


async def test_pence_are_converted_only_where_yahoo_uses_them(tools, replay, replies):
    replay.on(SUMMARY + "OCDO.L", replies["yahoo/summary-OCDO.L.json"])
    replay.on(CHART + "OCDO.L", replies["yahoo/chart-OCDO.L.json"])
    figures = await tools.call("fundamentals", symbol="Ocado")
    assert (figures["market_cap"], figures["eps"], figures["low_52_weeks"]) == replies.pick(
        (3_210_000_000, -0.5, 3.5), (2_544_151_552, -0.26, 2.7)
    )
    assert f"Market cap: {replies.pick(3.21, 2.54)} billion GBP." in tools.render("fundamentals", figures)
    ratings = await tools.call("analyst-ratings", symbol="OCDO.L")
    assert (ratings["target_high"], ratings["currency"], ratings["consensus"]) == replies.pick(
        (7, "GBP", "hold"), (9.2, "GBP", "hold")
    )
    day, close = replies.pick(("2031-01-06", 9.875), ("2020-01-02", 12.595))
    assert (await tools.call("price-history", symbol="OCDO.L"))["bars"] == [{"date": day, "close": close}]


@pytest.mark.parametrize(
    ("typed", "ticker"),
    [
        *[(same, same) for same in ("OCDO.L", "HISU-U.TO", "7203.T", "SAP.F", "^GSPC", "EURUSD=X", "M&M.NS", "NOW")],
        ("BRK.B", "BRK-B"),
        ("brk/b", "BRK-B"),
        ("BRK B", "BRK-B"),
        ("HEI.A", "HEI-A"),
        ("BT.A.L", "BT-A.L"),
        ("RCI.B.TO", "RCI-B.TO"),
        ("REI.UN.TO", "REI-UN.TO"),
        ("NOVO B.CO", "NOVO-B.CO"),
        ("LON:OCDO", "OCDO.L"),
        ("nyse: brk.b", "BRK-B"),
        ("TSX:RCI.B", "RCI-B.TO"),
        ("AAPL.US", "AAPL"),
        ("$meta", "META"),
        ("NVIDIA", "NVDA"),
        ("Ford", "F"),
        ("The Walt Disney Company", "DIS"),
        ("Nestlé", "NESN.SW"),
        ("johnson and johnson", "JNJ"),
        ("s&p 500", "^GSPC"),
    ],
)
def test_what_is_typed_becomes_yahoos_ticker(typed, ticker):
    assert candidates(typed)[0] == ticker


def test_no_name_stands_for_two_companies():
    owners = {}
    for ticker, names in companies().items():
        for name in names:
            assert owners.setdefault("".join(words(name)), ticker) == ticker, name
    assert "" not in owners


async def test_a_share_class_reaches_yahoo_with_a_hyphen(tools, replay):
    replay.on(QUOTE, hand_made_quote("BRK-B", 480.5), symbols="BRK-B")
    assert (await tools.call("stock-quote", symbol="BRK.B"))["price"] == 480.5


async def test_a_listing_known_only_to_the_summary_is_quoted(tools, replay, replies):
    replay.on(SUMMARY + "HISU-U.TO", replies["yahoo/summary-HISU-U.TO.json"])
    quote = await tools.call("stock-quote", symbol="HISU-U.TO")
    assert (quote["price"], quote["currency"], quote["change_percent"]) == replies.pick(
        (50.5, "USD", 1), (100.31, "USD", 0.0299)
    )


@pytest.mark.parametrize(
    ("symbol", "file"),
    [("SIX", "quote-SIX-delisted.json"), ("BRKS", "quote-BRKS-retired.json"), ("ZZZZ", "quote-AAPL.json")],
)
async def test_a_reply_with_no_price_for_the_symbol_is_no_data(tools, replay, replies, symbol, file):
    replay.on(QUOTE, replies[f"yahoo/{file}"])
    error = await tools.error("stock-quote", symbol=symbol)
    assert (error.code, error.instead) == ("no_data", None)


async def test_a_price_of_zero_is_no_quote(tools, replay):
    replay.on(QUOTE, hand_made_quote("ZERO", 0))
    assert (await tools.error("stock-quote", symbol="ZERO")).code == "no_data"


async def test_the_symbol_asked_for_is_picked_from_several(tools, replay, replies):
    replay.on(QUOTE, replies["yahoo/quote-AAPL-MSFT.json"])
    assert (await tools.call("stock-quote", symbol="Microsoft"))["name"] == replies.pick(
        "Microsoft (made up)", "Microsoft Corporation"
    )


async def test_an_unknown_name_is_looked_up_but_not_guessed_at(tools, replay, replies):
    replay.on(SEARCH, replies["yahoo/search-BMW-by-name.json"])
    replay.on(QUOTE, hand_made_quote("BMW.DE", 80, "EUR"))
    assert (await tools.call("stock-quote", symbol="Bayerische Motoren Werke AG"))["symbol"] == "BMW.DE"
    assert (await tools.error("stock-quote", symbol="Bayerische Bakery & ../x?y")).code == "no_data"
    assert replay.asked(SEARCH)[-1].fields["q"] == "Bayerische Bakery & ../x?y"


async def test_dividend_yield_is_a_percent_once(tools, replay, replies):
    replay.on(SUMMARY + "AAPL", replies["yahoo/summary-AAPL.json"])
    figures = await tools.call("fundamentals", symbol="AAPL")
    assert (figures["dividend_yield_percent"], figures["profit_margin_percent"]) == replies.pick(
        (0.75, 12.5), (0.41, 24.295)
    )
    assert figures["debt_to_equity_percent"] == replies.pick(80, 145)
    assert f"Dividend yield: {replies.pick(0.75, 0.41)}%." in tools.render("fundamentals", figures)


async def test_price_and_statements_keep_their_own_currencies(tools, replay, replies):
    replay.on(QUOTE, replies["yahoo/quote-BABA.json"])
    replay.on(SUMMARY + "BABA", replies["yahoo/summary-BABA.json"])
    quote = await tools.call("stock-quote", symbol="BABA")
    assert (quote["price"], quote["currency"]) == replies.pick((60.25, "USD"), (124.73, "USD"))
    figures = await tools.call("fundamentals", symbol="BABA")
    assert f"Revenue: {replies.pick(123.45, 981.77)} billion CNY." in tools.render("fundamentals", figures)
    assert figures["dividend_yield_percent"] < 2


async def test_without_a_crumb_the_days_change_comes_from_the_last_two_bars(tools, replay, replies):
    replay.on(QUOTE, {"finance": {"error": {"code": "Unauthorized"}}}, status=401)
    replay.on(CHART + "AAPL", replies["yahoo/chart-AAPL-6mo.json"])
    quote = await tools.call("stock-quote", symbol="AAPL")
    assert (quote["price"], quote["previous_close"], round(quote["change_percent"], 2)) == replies.pick(
        (150.3, 144, 4.38), (269.7, 269.0, 0.26)
    )


async def test_history_is_not_adjusted_for_dividends(tools, replay, replies):
    replay.on(CHART + "AAPL", replies["yahoo/chart-AAPL-6mo.json"], range="6mo", interval="1d")
    history = await tools.call("price-history", symbol="AAPL")
    assert (history["first_close"], history["last_close"], history["end"]) == replies.pick(
        (120.5, 150.3, "2031-03-04"), (212.5, 269.7, "2025-10-29")
    )
    assert replies.pick("150.30 USD on 2031-03-04", "269.70 USD on 2025-10-29") in tools.render(
        "price-history", history
    )


def hand_made_chart(length, closes):
    """Its bars are a day apart, and start in 1962."""
    moments = [-251_900_000 + 86_400 * day for day in range(len(closes))]
    meta = {"symbol": "KO", "currency": "USD", "dataGranularity": length}
    return {"chart": {"result": [{"meta": meta, "timestamp": moments, "indicators": {"quote": [{"close": closes}]}}]}}


async def test_the_whole_history_is_asked_for_by_dates(tools, replay):
    replay.on(CHART + "KO", hand_made_chart("1d", [1, 2, 3]))
    replay.on(CHART + "KO", hand_made_chart("3mo", [9]), range="max")

    history = await tools.call("price-history", symbol="KO", period="max")

    assert [bar["close"] for bar in history["bars"]] == [1, 2, 3]
    asked = replay.asked(CHART + "KO")[0].fields
    assert int(asked["period1"]) < -251_900_000 < time.time() < int(asked["period2"])


@pytest.mark.parametrize("period", ["max", "10y"])
async def test_longer_bars_never_pass_for_daily_closes(tools, replay, period):
    replay.on(CHART + "KO", hand_made_chart("1mo", [1, 2]))
    error = await tools.error("price-history", symbol="KO", period=period)
    assert (error.code, "bars of 1mo" in error.message) == ("tool_failed", True)


async def test_an_empty_bar_is_never_the_price(tools, replay, replies):
    replay.on(CHART + "INR=X", replies["yahoo/chart-INR-null-close.json"])
    history = await tools.call("price-history", symbol="INR=X", end=replies.pick("2015-06-09", "2017-07-11"))
    assert (history["last_close"], history["end"]) == replies.pick((70.125, "2015-06-08"), (64.6117, "2017-07-10"))


async def test_a_chart_with_no_bars_is_no_data(tools, replay, replies):
    replay.on(CHART + "AAPL", replies["yahoo/chart-AAPL-weekend-no-bars.json"])
    assert (await tools.error("price-history", symbol="AAPL")).code == "no_data"
    assert (await tools.error("price-history", symbol="AAPL", start="tomorrow")).code == "invalid_input"


async def test_only_news_that_lists_the_company_is_its_news(tools, replay, replies):
    replay.on(SEARCH, replies["yahoo/search-AAPL.json"], q="AAPL")
    replay.on(SEARCH, replies["yahoo/search-OCDO.L-unrelated-news.json"], q="OCDO.L")
    news = await tools.call("company-news", symbol="AAPL")
    assert [item["publisher"] for item in news["items"]] == replies.pick(
        ["The Weekly", "The Daily"], ["GuruFocus.com", "Bloomberg", "Yahoo Finance Video"]
    )
    assert (await tools.error("company-news", symbol="OCDO.L")).code == "no_data"


async def test_ratings_in_each_form_that_yahoo_sends(tools, replay, replies):
    replay.on(SUMMARY + "AAPL", replies["yahoo/recommendations-AAPL.json"])
    replay.on(SUMMARY + "MSFT", replies["yahoo/summary-MSFT-raw-fmt.json"])
    replay.on(SUMMARY + "QQQ", replies["yahoo/recommendations-QQQ-404.json"], status=404)
    apple = await tools.call("analyst-ratings", symbol="AAPL")
    assert (apple["analysts"], apple["consensus"], apple["target_mean"]) == replies.pick(
        (19, "buy", None), (46, "buy", None)
    )
    counts = replies.pick("4 | 9 | 5 | 1 | 0", "7 | 21 | 14 | 2 | 2")
    assert f"| this month | {counts} |" in tools.render("analyst-ratings", apple)
    assert (await tools.call("analyst-ratings", symbol="MSFT"))["target_mean"] == replies.pick(111.125, 621.06885)
    fund = await tools.error("analyst-ratings", symbol="QQQ")
    assert (fund.code, "Funds" in fund.message) == ("no_data", True)


async def test_throttling_is_not_a_delisting(tools, replay):
    replay.on(QUOTE, "Too Many Requests", status=429, headers={"Retry-After": "7"})
    error = await tools.error("stock-quote", symbol="AAPL")
    assert (error.code, error.retry_after) == ("rate_limited", 7)


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize(
    ("capability", "path"),
    [
        ("stock-quote", QUOTE),
        ("fundamentals", SUMMARY + "KO"),
        ("price-history", CHART + "KO"),
        ("company-news", SEARCH),
    ],
)
async def test_an_outage_is_not_an_empty_answer(tools, replay, capability, path, status):
    replay.on(path, "<html>Back soon</html>", status=status)
    assert (await tools.error(capability, symbol="KO")).code == "unavailable"


async def test_a_reply_over_the_size_cap_is_refused(tools, replay):
    replay.on(SEARCH, "x" * 6_000_000)
    assert "more than 5,000,000 bytes" in (await tools.error("company-news", symbol="KO")).message


async def test_the_consent_page_is_reached_and_accepted_at_the_replaced_address(tools, replay):
    # A reserved name, so that even a broken redirect could reach nobody.
    replay.on("/", status=302, headers={"Location": "https://cookie.invalid/cookie"})
    replay.on("/v1/test/getcrumb", "<html>")
    replay.on("/consent", '<input name="csrfToken" value="t"><input name="sessionId" value="s">')
    replay.on(QUOTE, hand_made_quote("KO"))
    assert (await tools.call("stock-quote", symbol="KO"))["price"] == 10
    assert replay.asked("/cookie")
    assert replay.asked("/v2/collectConsent")[0].fields["csrfToken"] == "t"
