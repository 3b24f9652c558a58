import contextlib
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from taskyard import ToolError
from taskyard.providers import Provider, Reply
from taskyard.telemetry import tracing
from taskyard_finance.providers.yahoo_api import YahooApi
from taskyard_websearch.providers.duckduckgo import DuckDuckGo
from tests.replay import Replay


@pytest.fixture
def provider(replay, monkeypatch):
    monkeypatch.setenv("TASKYARD_ACME_URL", replay.url + "/behind/")
    with Provider("Acme", "ACME", "https://acme.invalid") as acme:
        acme.max_bytes = 1000
        yield acme


async def failure(provider, path):
    with pytest.raises(ToolError) as raised:
        (await provider.get(path)).json(dict[str, int])
    return raised.value


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (404, "", "no_data"),
        (429, "", "rate_limited"),
        (503, "", "unavailable"),
        (200, "<html>", "unavailable"),
        (403, "", "tool_failed"),
        (200, {"n": "one"}, "tool_failed"),
        pytest.param(200, "1" * 1001, "tool_failed", id="too-large"),
    ],
)
async def test_outcomes_are_kept_apart(provider, replay, status, body, code):
    replay.on("/behind/data", body, status=status)
    error = await failure(provider, "/data")
    assert (error.code, error.message.startswith("Acme")) == (code, True)


@pytest.mark.parametrize(
    ("path", "params", "sent"),
    [
        ("/a", {"none": None, "list": [1, "b c"], "zero": 0}, "/a?list=1&list=b%20c&zero=0"),
        ("/a?n=1", {"m": "&"}, "/a?n=1&m=%26"),
        ("a", {"none": None}, "/a"),
        (".other.invalid/a", None, "/.other.invalid/a"),
        ("@other.invalid", None, "/@other.invalid"),
    ],
)
async def test_a_request_keeps_its_host_and_has_one_query(provider, monkeypatch, path, params, sent):
    monkeypatch.setattr(provider, "request", lambda send, method, url: url)

    assert await provider.get(path, params) == f"https://acme.invalid{sent}"


async def test_redirects_stay_at_the_replaced_address_and_end(provider, replay):
    replay.on("/behind/old", status=301, headers={"Location": "https://other.invalid/new?n=1"})
    replay.on("/behind/new", {"n": 1}, n="1")
    assert (await provider.get("/old")).json(dict[str, int]) == {"n": 1}
    replay.on("/behind/loop", status=302, headers={"Location": "/behind/loop"})
    assert "redirected the request 8 times" in (await failure(provider, "/loop")).message


@pytest.mark.parametrize("status", [302, 307])
@pytest.mark.parametrize("moved", ["host", "port"])
async def test_a_key_does_not_follow_a_redirect_to_another_server(replay, status, moved):
    with Replay() as other, Provider("Acme", "ACME", replay.url, headers={"X-Key": "made-up"}) as acme:
        elsewhere = other.url if moved == "port" else replay.url.replace("127.0.0.1", "localhost")
        replay.on("/old", status=status, headers={"Location": f"{elsewhere}/new?key=made-up"})
        for asking in (acme.get("/old", {"key": "made-up"}), acme.post("/old", {"key": "made-up"})):
            with pytest.raises(ToolError, match="another host, port or scheme") as raised:
                await asking
            assert "made-up" not in raised.value.message
    assert (replay.asked("/new"), other.requests) == ([], [])


async def test_a_key_follows_a_redirect_on_its_own_server(replay):
    replay.on("/old", status=307, headers={"Location": "/new"})
    replay.on("/new", {"n": 1}, key="made-up")
    with Provider("Acme", "ACME", replay.url, headers={"X-Key": "made-up"}) as acme:
        assert (await acme.post("/old", {"key": "made-up"})).status == 200
    assert replay.asked("/new")[0].headers["x-key"] == "made-up"


@pytest.mark.parametrize(
    ("url", "location", "followed"),
    [
        ("https://api.acme.co.test", "https://API.acme.co.test:443/new", True),
        ("http://api.acme.co.test", "https://api.acme.co.test/new", True),
        ("https://api.acme.co.test", "https://www.listed.test/new", True),
        ("https://api.acme.co.test", "https://other.co.test/new", False),
        ("https://api.acme.co.test", "//files.acme.co.test/new", False),
        ("https://api.acme.co.test", "http://api.acme.co.test/new", False),
        ("https://api.acme.co.test", "https://api.acme.co.test:8443/new", False),
        ("http://api.acme.co.test:8080", "https://api.acme.co.test/new", False),
        ("https://api.acme.co.test", "https://api.acme.co.test@other.test/new", False),
        ("https://api.acme.co.test", "https://other.test\\@api.acme.co.test/new", False),
        ("https://api.acme.co.test", "https://unlisted.test/new", False),
        ("https://api.acme.co.test", "http://www.listed.test/new", False),
        ("https://api.acme.co.test", "https://api.acme.co.test:port/new", False),
        ("https://api.acme.co.test", "https://[/new", False),
    ],
)
def test_which_redirects_are_followed(url, location, followed):
    sent = []

    def send(method, address):
        """Stands in for the network, so nothing is reached."""
        sent.append(address)
        return (200, {}, b"") if address.endswith("/new") else (307, {"Location": location}, b"")

    with Provider("Acme", "ACME", url) as acme, contextlib.nullcontext() if followed else pytest.raises(ToolError):
        acme.redirect_domains = ("listed.test",)
        acme.request(send, "POST", f"{url}/old")
    assert len(sent) == 1 + followed


async def test_silence_is_unavailable(replay):
    replay.stall("/slow")
    with Provider("Acme", "ACME", replay.url, timeout=0.05) as acme:
        error = await failure(acme, "/slow")
    assert (error.code, "did not answer" in error.message) == ("unavailable", True)


@pytest.mark.usefixtures("fresh_yfinance")
@pytest.mark.parametrize(
    ("key", "tool", "field"),
    [
        ("YAHOO", "stock-quote", "symbol"),
        ("DUCKDUCKGO", "duckduckgo-search", "query"),
        ("GITHUB", "github-search", "query"),
    ],
)
async def test_a_refused_connection_is_unavailable_with_each_client(tools, monkeypatch, key, tool, field):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(f"TASKYARD_{key}_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        error = await tools.error(tool, **{field: "AAPL"})
    assert (error.code, "cannot be reached" in error.message) == ("unavailable", True)


@pytest.mark.usefixtures("fresh_yfinance")
@pytest.mark.parametrize(
    ("kind", "path", "ask"),
    [
        (YahooApi, "/v7/finance/quote", lambda yahoo: yahoo.listing("KO")),
        (DuckDuckGo, "/html/", lambda engine: engine.search("python", news=False)),
    ],
)
async def test_silence_is_unavailable_with_the_other_clients(replay, kind, path, ask):
    replay.stall(path)
    with kind() as provider:
        provider.timeout = 0.3
        with pytest.raises(ToolError, match="did not answer") as raised:
            await ask(provider)
    assert raised.value.code == "unavailable"


async def test_a_library_that_ignores_its_timeout_is_left_behind(replay):
    release = threading.Event()
    with Provider("Acme", "ACME", replay.url, timeout=0.05) as acme, pytest.raises(ToolError, match="did not answer"):
        await acme.run(release.wait)
    release.set()


def test_a_replacement_that_is_no_address_is_refused(monkeypatch):
    monkeypatch.setenv("TASKYARD_ACME_URL", "localhost:8080")
    with pytest.raises(ToolError, match="TASKYARD_ACME_URL"):
        Provider("Acme", "ACME", "https://acme.invalid")


def test_retry_after_is_seconds_or_a_date():
    def wait(header):
        return Reply("Acme", "", 429, {"retry-after": header}, b"").retry_after

    assert [wait(header) for header in ("12", "-1", "nan", "soon", "")] == [12, 0, None, None, None]
    assert 3000 < wait(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) <= 3600


class Recorder:
    """Stands in for the exporter."""

    def __init__(self):
        self.spans = []

    @contextlib.contextmanager
    def span(self, name, kind, parent, details):
        self.spans.append((name, kind, parent, details))
        yield parent.at("c" * 16)


@pytest.mark.usefixtures("fresh_yfinance")
@pytest.mark.parametrize(
    ("tool", "field", "path", "name"),
    [
        ("company-news", "symbol", "/v1/finance/search", "GET Yahoo Finance"),
        ("duckduckgo-search", "query", "/html/", "POST DuckDuckGo"),
        ("wikipedia", "query", "/w/api.php", "GET Wikipedia"),
    ],
)
async def test_each_request_is_a_client_span_under_the_step(tools, replay, tool, field, path, name):
    replay.on(path, status=503)
    recorder, step = Recorder(), tracing.Trace("a" * 32, "b" * 16)
    tracing.exporter.set(recorder)
    tracing.current.set(step)
    await tools.error(tool, **{field: "HUSH"})
    assert [span[:3] for span in recorder.spans] == [(name, "client", step)] * len(replay.requests)
    last = recorder.spans[-1][3]
    assert (last.attributes["http.response.status_code"], last.error.code) == (503, "503")
    assert "HUSH" not in repr([span[3].attributes for span in recorder.spans])
