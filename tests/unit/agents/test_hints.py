"""What a tool suggests when it finds nothing."""

import pytest

from taskyard_finance.lookup import unknown_symbol
from taskyard_finance.symbols import companies
from taskyard_websearch.widening import wider

SEARCH = "/v1/finance/search"


def hand_made_listings(**names):
    return {"quotes": [{"symbol": symbol, "longname": name, "quoteType": "EQUITY"} for symbol, name in names.items()]}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("APPL", "AAPL"), ("MSTF", "MSFT"), ("TSLAA", "TSLA"), ("nvidea", "NVDA"), ("Mircosoft", "MSFT")],
        *[("BRKB", "BRK-B"), ("OCDO", "OCDO.L")],
        *[(unsure, None) for unsure in ("SIX", "BRKS", "AMZM", "TWTR", "FTSE 350", "ZZZNOTASYMBOL", "?")],
    ],
)
def test_only_a_clear_slip_is_corrected(typed, meant):
    assert unknown_symbol("None.", typed, companies()).instead == (meant and {"symbol": meant})


@pytest.mark.usefixtures("fresh_yfinance")
async def test_a_look_up_gives_the_same_company_or_names_the_candidates(tools, replay):
    replay.on(SEARCH, hand_made_listings(SONO="Sonos, Inc.", SNOA="Sonoma Pharmaceuticals"))
    assert (await tools.error("stock-quote", symbol="SONOS")).instead == {"symbol": "SONO"}
    unsure = await tools.error("stock-quote", symbol="SNOO")
    assert (unsure.instead, "SONO (Sonos, Inc.) or SNOA" in unsure.message) == (None, True)
    replay.on(SEARCH, status=503)
    assert (await tools.error("stock-quote", symbol="APPL")).instead == {"symbol": "AAPL"}


@pytest.mark.usefixtures("fresh_yfinance")
@pytest.mark.parametrize("tool", ["yahoo-ratings", "finnhub-ratings"])
async def test_a_real_symbol_with_no_ratings_is_no_misspelling(tools, replay, monkeypatch, tool):
    monkeypatch.setenv("FINNHUB_API_KEY", "made-up-key")
    row = {"symbol": "APLE", "regularMarketPrice": 15}
    replay.on("/v7/finance/quote", {"quoteResponse": {"result": [row]}})
    replay.on("/api/v1/quote", {"c": 15}, symbol="APLE")
    assert (await tools.error(tool, symbol="APLE")).instead is None
    assert (await tools.error(tool, symbol="APPL")).instead == {"symbol": "AAPL"}


@pytest.mark.parametrize(
    ("query", "widened"),
    [
        ('"exactly once" delivery site:nats.io -kafka', "exactly once delivery"),
        ("tetris language:cobol stars:>500", "tetris"),
        ("What is the best way to repair a Bosch dishwasher", "way repair Bosch"),
        ("early life of Alan Turing", "Alan Turing"),
        ("2031 solar eclipse path", "solar eclipse"),
        ("latest news about sourdough", "sourdough"),
        ("monty python sketches", "monty python"),
        *[(whole, None) for whole in ("Monty Python", "monty python", "gobbilygook", "site:nats.io", "the", '"')],
    ],
)
def test_a_query_is_widened_and_keeps_its_subject(query, widened):
    assert wider(query) == widened


@pytest.mark.parametrize(
    ("tool", "path", "nothing"),
    [
        ("searxng-news", "/search", {"results": []}),
        ("tavily-search", "/search", {"results": []}),
        ("brave-search", "/res/v1/web/search", {"type": "search"}),
        ("duckduckgo-search", "/html/", '<div class="no-results">'),
        ("wikipedia", "/w/api.php", {"query": {"search": []}}),
        ("github-search", "/search/repositories", {"total_count": 0, "items": []}),
    ],
)
async def test_every_empty_search_suggests_a_wider_one(tools, replay, monkeypatch, tool, path, nothing):
    for variable in ("TAVILY_API_KEY", "BRAVE_API_KEY"):
        monkeypatch.setenv(variable, "made-up-key")
    replay.on(path, nothing)
    error = await tools.error(tool, query='"message broker"')
    assert (error.code, error.instead) == ("no_data", {"query": "message broker"})


async def test_wikipedias_own_suggestion_comes_first(tools, replay):
    replay.on("/w/api.php", {"query": {"search": [], "searchinfo": {"suggestion": "life of alan turing"}}})
    assert (await tools.error("wikipedia", query="life of alan turnig")).instead == {"query": "life of alan turing"}


@pytest.mark.parametrize(
    ("tool", "given", "instead"),
    [
        ("stock-quote", {"symbol": "APPL"}, {"symbol": "AAPL"}),
        ("web-search", {"query": '"NATS exactly once"'}, {"query": "NATS exactly once"}),
        ("github-search", {"query": "pydantic language:cobol"}, {"query": "pydantic"}),
        ("wikipedia", {"query": "Alan Turing early life"}, {"query": "Alan Turing"}),
        ("wikipedia", {"query": "alan turnig"}, {"query": "Alan Turing"}),
    ],
)
async def test_in_demo_mode_a_hint_leads_to_a_sample(tools, monkeypatch, tool, given, instead):
    monkeypatch.setenv("DEMO_MODE", "1")
    assert (await tools.error(tool, **given)).instead == instead
    assert (await tools.call(tool, **instead))["sample"]


@pytest.mark.parametrize("tool", ["web-search", "news-search", "wikipedia"])
@pytest.mark.parametrize("query", ["Monty Python", "who were monty python", "ball python"])
async def test_in_demo_mode_a_longer_name_never_leads_to_the_shorter_ones_samples(tools, monkeypatch, tool, query):
    monkeypatch.setenv("DEMO_MODE", "1")
    given = {"query": query}
    while given:
        error = await tools.error(tool, **given)
        assert error.code == "no_data"
        given = error.instead
