import os
import subprocess
import sys

import jsonschema
import pytest

from taskyard.providers import demo_mode

COMPANIES = ["AAPL", "NVDA", "MSFT", "GOOGL", "AMZN", "META", "TSLA", "AMD", "NFLX", "DIS", "JPM", "KO"]
FINANCE = ["stock-quote", "analyst-ratings", "fundamentals", "price-history", "company-news"]
# An input that the set has, one that it lacks, and something that the refusal must offer.
CASES = {
    **{name: ({"symbol": "nvidia"}, {"symbol": "IBM"}, "AAPL") for name in FINANCE},
    "exchange-rate": ({"base": "GBP", "quote": "JPY"}, {"base": "USD", "quote": "NOK"}, "EUR"),
    "web-search": ({"query": "what is NATS?"}, {"query": "sourdough"}, "Python"),
    "news-search": ({"query": "electric vehicles"}, {"query": "sourdough"}, "Python"),
    "wikipedia": ({"query": "Python (programming language)"}, {"query": "Monty Python"}, "Alan Turing"),
    "github-search": ({"query": "pydantic"}, {"query": "tetris"}, "pydantic"),
    "weather": ({"location": "London, UK", "date": "tomorrow"}, {"location": "London, Ontario"}, "Tokyo"),
}


@pytest.fixture(autouse=True)
def _demo(replay, monkeypatch):
    monkeypatch.setenv("DEMO_MODE", "1")


@pytest.mark.parametrize(("value", "on"), [("TRUE", True), (" yes", True), ("on", True), ("0", False), ("", False)])
def test_the_usual_spellings_count(monkeypatch, value, on):
    monkeypatch.setenv("DEMO_MODE", value)
    assert demo_mode() is on


@pytest.mark.parametrize("capability", CASES)
async def test_a_sample_is_marked_and_anything_else_names_what_the_set_has(tools, replay, capability):
    known, unknown, offered = CASES[capability]
    output = await tools.call(capability, **known)
    assert (output["source"], output["sample"]) == ("sample data", True)
    jsonschema.validate(output, next(m.output_schema for m in tools.manifests() if capability in m.capabilities))
    assert "sample data" in tools.render(capability, output)
    error = await tools.error(capability, **unknown)
    assert (error.code, offered in error.message) == ("no_data", True)
    assert not replay.requests


@pytest.mark.parametrize("symbol", COMPANIES)
async def test_each_companys_samples_agree_with_each_other(tools, symbol):
    quote, ratings, figures, history, news = [await tools.call(name, symbol=symbol) for name in FINANCE]
    assert [bar["close"] for bar in history["bars"][-2:]] == [quote["previous_close"], quote["price"]]
    assert figures["low_52_weeks"] <= quote["price"] <= figures["high_52_weeks"]
    assert ratings["target_low"] < quote["price"] < ratings["target_high"]
    assert all(i["title"].startswith("Sample") and i["url"].startswith("https://example.com/") for i in news["items"])


@pytest.mark.usefixtures("fresh_yfinance")
@pytest.mark.parametrize("capability", CASES)
async def test_live_mode_never_falls_back_to_samples(tools, replay, monkeypatch, capability):
    monkeypatch.delenv("DEMO_MODE")
    error = await tools.error(capability, **CASES[capability][0])
    assert "sample" not in error.message
    assert replay.requests


@pytest.mark.parametrize("value", [None, "text", {"a": [1, 2.5, True]}])
async def test_echo_gives_back_any_json(tools, value):
    assert await tools.call("echo", value=value, delay_ms=1) == {"value": value}


def test_demo_mode_loads_no_http_library():
    program = """
import asyncio, sys
import taskyard_finance.agent as finance, taskyard_utility.agent as utility, taskyard_websearch.agent as websearch
from taskyard.testing import call_tool
asyncio.run(call_tool(finance.build(), "stock-quote", {"symbol": "AAPL"}))
asyncio.run(call_tool(utility.build(), "weather", {"location": "London"}))
asyncio.run(call_tool(websearch.build(), "web-search", {"query": "NATS"}))
print(sorted({"yfinance", "ddgs", "httpx", "pandas"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ, capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"
