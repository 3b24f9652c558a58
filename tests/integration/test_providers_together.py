"""Providers that stand in for each other, and replicas that share one's limit, on a secure mesh."""

import asyncio
import threading
import time

import pytest

from tests.mesh import Mesh
from tests.replay import Replay
from tests.replies import Replies

BRAVE = "/res/v1/web/search"
KEY = "made-up-key"


@pytest.fixture(scope="module")
def replay():
    with Replay() as server:
        yield server


@pytest.fixture(scope="module")
def live(replay, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    env = {**replay.env, "DEMO_MODE": None, "TASKYARD_SEARXNG_URL": None, "TASKYARD_EMBEDDINGS": "off"}
    with Mesh(folder, env | {"XDG_CACHE_HOME": str(folder / "cache")}, secure=True) as mesh:
        mesh.serve("planner", "router", "scoper")
        yield mesh


def step(capability, **input):
    return {"steps": [{"id": "it", "capability": capability, "input": input}]}


async def test_a_throttled_yahoo_gives_way_to_finnhub_or_says_so(live, replay):
    replay.on("/v7/finance/quote", "Too Many Requests", status=429, headers={"Retry-After": "120"})
    replay.on("/api/v1/quote", Replies()["finnhub/quote-AAPL.json"], symbol="AAPL")
    async with live.client() as client:
        keyless = live.serve("finance-agent")
        alone = await client.ask(step("stock-quote", symbol="AAPL"))
        keyless.terminate()
        agent = live.serve("finance-agent", env={"TASKYARD_FINNHUB_API_KEY": KEY, "TASKYARD_LOG_LEVEL": "debug"})
        helped = await client.ask(step("stock-quote", symbol="AAPL"))

    assert (alone.status, alone.results["it"].error.code, alone.results["it"].output) == (
        "failed",
        "rate_limited",
        None,
    )
    assert "rate limited" in alone.answer
    assert (helped.status, helped.results["it"].tool) == ("completed", "finnhub-quote")
    assert ("153.00" in helped.answer, "Finnhub" in helped.answer) == (True, True)
    assert KEY not in agent.log() + repr(helped)


async def test_two_replicas_space_their_searches_a_second_apart(live, replay):
    replay.on(BRAVE, Replies()["brave/search-python.json"])
    # A key each shows which replica asked.
    replicas = [live.serve("websearch-agent", env={"BRAVE_API_KEY": f"{KEY}-{n}"}, wait=False) for n in range(2)]
    for replica in replicas:
        replica.wait_ready()
    async with live.client() as client:
        started = time.time()
        while len({request.headers["x-subscription-token"] for request in replay.asked(BRAVE)}) < 2:
            sent = len(replay.asked(BRAVE))
            asks = (client.ask(step("web-search", query=f"python {sent + n}")) for n in range(3))
            outputs = [result.results["it"].output for result in await asyncio.gather(*asks)]
            assert [(output["source"], len(output["items"])) for output in outputs] == [("Brave Search", 4)] * 3
            # Load can delay a request, and so shorten the next gap. It cannot make one early.
            arrivals = sorted(request.arrived for request in replay.asked(BRAVE))
            assert all(arrived - started >= n for n, arrived in enumerate(arrivals))
        found = {"query": {"altered": "python"}, "web": {"results": [{"url": "https://pages.example/"}]}}
        replay.on(BRAVE, found, q="pyhton")
        altered = await client.ask(step("web-search", query="pyhton"))
    assert altered.warnings == ["Step it: Brave Search searched for “python” in place of “pyhton”."]
    assert "in place of" in altered.answer
    assert not any("paces Brave Search alone" in replica.log() for replica in replicas)


class Crowded(Replay):
    """Holds each request for a moment, in which a fifth could join it, and counts those that it holds."""

    def __init__(self):
        super().__init__()
        self._changed, self._held, self.most = threading.Condition(), 0, 0

    def _route(self, request):
        with self._changed:
            self._held += 1
            self.most = max(self.most, self._held)
            self._changed.wait(0.15)
            self._held -= 1
        return super()._route(request)


async def test_two_replicas_have_four_requests_in_flight_between_them(live):
    with Crowded() as meteo:
        meteo.on("/v1/forecast", Replies()["open-meteo/forecast-New-York.json"])
        towns = [f"Town{letter}" for letter in "abcdefghijklmnop"]
        for number, town in enumerate(towns):
            meteo.on("/v1/search", {"results": [{"name": town, "latitude": number, "longitude": 0}]}, name=town)
        replicas = [live.serve("utility-agent", env=meteo.env, wait=False) for _ in range(2)]
        for replica in replicas:
            replica.wait_ready()
        async with live.client() as client:
            results = await asyncio.gather(*(client.ask(step("weather", location=town)) for town in towns))

    assert {result.status for result in results} == {"completed"}
    assert (len(meteo.requests), meteo.most <= 4) == (32, True)
    assert not any("alone for now" in replica.log() for replica in replicas)
