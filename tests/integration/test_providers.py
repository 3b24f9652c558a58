"""The built-in agents on a real mesh."""

import json

from tests.mesh import ROOT, Mesh
from tests.replay import Replay
from tests.replies import Replies


async def test_in_live_mode_the_answer_holds_the_providers_values(tmp_path):
    replies = Replies()
    steps = {
        "stock-quote": {"symbol": "Ocado"},
        "calculator": {"expression": "${stock-quote.price} * 25"},
        "exchange-rate": {"base": "USD", "quote": "EUR"},
        "web-search": {"query": "irc bot"},
        "wikipedia": {"query": "Fermat"},
        "weather": {"location": "Paris"},
    }
    with Replay() as replay, Mesh(tmp_path, {**replay.env, "DEMO_MODE": None}) as mesh:
        replay.on("/v7/finance/quote", replies["yahoo/quote-OCDO.L.json"], symbols="OCDO.L")
        replay.on("/v7/finance/quote", replies["yahoo/quote-AAPL.json"], symbols="AAPL")
        replay.on("/v1/latest", replies["frankfurter/latest-USD.json"])
        replay.on("/search", "JSON is turned off", status=403)
        replay.on("/html/", replies["duckduckgo/html-results.html"])
        replay.on("/w/api.php", {"query": {"search": [{"title": "Fermat"}]}})
        replay.on("/api/rest_v1/page/summary/Fermat", replies["wikipedia/summary-Fermat.json"])
        replay.on("/v1/search", replies["open-meteo/geocode-Paris.json"])
        replay.on("/v1/forecast", replies["open-meteo/forecast-New-York.json"])
        # yfinance keeps its cookie in the user's cache.
        own_cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        agents = mesh.serve("finance-agent", "websearch-agent", "utility-agent", env=own_cache, wait=False)
        mesh.serve("planner", "router", "scoper")
        agents.wait_ready()
        async with mesh.client() as client:
            plan = [{"id": name, "capability": name, "input": given} for name, given in steps.items()]
            result = await client.ask({"parallel": True, "steps": plan})
            spoken = await client.ask("What is the stock price of AAPL?")

    assert (result.status, result.demo) == ("completed", False)
    for value in ("4.125 GBP", "= 103.125", "0.78125", "(https://bots.example/)", "fit in the margin", "4.5 °C"):
        assert value in result.answer
    assert replay.asked("/search")
    assert result.results["web-search"].tool == "duckduckgo-search"
    assert "150.50 USD" in spoken.answer
    assert "sample" not in (result.answer + spoken.answer).lower()


async def test_the_demo_task_is_answered_from_samples(mesh):
    async with mesh.client() as client:
        result = await client.ask(json.loads((ROOT / "examples" / "demo-task.json").read_text()))
    assert (result.status, result.demo) == ("completed", True)
    assert result.results["fahrenheit"].output["result"] == 57.2
