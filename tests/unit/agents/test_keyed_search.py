import logging

import pytest

from taskyard import ToolError

BRAVE = "/res/v1/web/search"
KEY = "made-up-key"


@pytest.fixture
def keys(replay, monkeypatch):
    for name in ("TASKYARD_TAVILY_API_KEY", "TASKYARD_BRAVE_API_KEY"):
        monkeypatch.setenv(name, KEY)


@pytest.mark.parametrize(
    ("variable", "tool"),
    [
        ("TASKYARD_FINNHUB_API_KEY", "finnhub-quote"),
        ("TAVILY_API_KEY", "tavily-news"),
        ("BRAVE_API_KEY", "brave-search"),
        ("BRAVE_SEARCH_API_KEY", "brave-news"),
    ],
)
def test_a_provider_is_offered_with_its_key_and_never_in_demo_mode(tools, monkeypatch, variable, tool):
    def offered():
        return tool in [manifest.name for manifest in tools.manifests()]

    monkeypatch.setenv(variable, " ")
    assert not offered()
    monkeypatch.setenv(variable, KEY)
    assert offered()
    monkeypatch.setenv("DEMO_MODE", "1")
    assert not offered()


def test_a_key_that_cannot_be_a_header_is_refused_unquoted(tools, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", f"{KEY}\né")
    with pytest.raises(ToolError, match="BRAVE_API_KEY") as raised:
        tools.manifests()
    assert KEY not in raised.value.message


def test_only_the_last_engine_is_retried(tools, keys):
    order = [(manifest.name.removesuffix("-search"), manifest.retries) for manifest in tools.offering("web-search")]
    assert order == [("searxng", 0), ("tavily", 0), ("brave", 0), ("duckduckgo", 1)]


@pytest.mark.parametrize(("tool", "topic"), [("tavily-search", "general"), ("tavily-news", "news")])
async def test_tavily_gives_pages(tools, keys, replay, replies, caplog, tool, topic):
    caplog.set_level(logging.DEBUG)
    replay.on("/search", replies["tavily/search-basic.json"], query="What is Pydantic AI?", topic=topic)
    output = await tools.call(tool, query="What is Pydantic AI?")
    assert (len(output["items"]), output["items"][0]["title"]) == replies.pick(
        (3, "Page 1"), (5, "Pydantic AI: Agent Framework")
    )
    (request,) = replay.requests
    assert (request.method, request.headers["authorization"]) == ("POST", f"Bearer {KEY}")
    assert KEY not in f"{request.fields}{caplog.text}"


async def test_brave_gives_pages_and_news_as_text(tools, keys, replay, replies):
    replay.on(BRAVE, replies["brave/search-python.json"], q="python")
    pages = (await tools.call("brave-search", query="python"))["items"]
    assert (len(pages), pages[0]["snippet"]) == replies.pick(
        (4, "A bold claim"), (20, "The official home of the Python Programming Language")
    )
    story = {"title": "A story", "url": "https://news.example/1", "description": "For &lt; 5 kg"}
    replay.on("/res/v1/news/search", {"type": "news", "results": [story]}, q="python")
    news = (await tools.call("brave-news", query="python"))["items"]
    assert news == [{"title": "A story", "url": "https://news.example/1", "snippet": "For < 5 kg"}]
    assert all(r.headers["x-subscription-token"] == KEY and KEY not in str(r.fields) for r in replay.requests)


@pytest.mark.parametrize(
    ("tool", "status", "body", "code"),
    [
        ("tavily-search", 200, {"results": []}, "no_data"),
        *[("tavily-search", status, {"detail": {"error": KEY}}, "tool_failed") for status in (200, 401, 432)],
        ("tavily-search", 429, {}, "rate_limited"),
        ("brave-search", 200, {"type": "search"}, "no_data"),
        ("brave-search", 200, {"type": "ErrorResponse"}, "tool_failed"),
        ("brave-search", 422, {"error": {"code": "SUBSCRIPTION_TOKEN_INVALID", "detail": KEY}}, "tool_failed"),
        ("brave-search", 503, "", "unavailable"),
    ],
)
async def test_outcomes_are_kept_apart(tools, keys, replay, tool, status, body, code):
    replay.on(BRAVE if tool == "brave-search" else "/search", body, status=status)
    error = await tools.error(tool, query="python")
    assert (error.code, KEY in error.message) == (code, False)


@pytest.mark.parametrize(
    ("limit", "remaining", "wait"), [("1, 2000", "0, 7", 1), ("1, 2000", "1, 0", 9000), ("1, 0", "0, 0", 1)]
)
async def test_braves_second_and_month_are_kept_apart(tools, keys, replay, limit, remaining, wait):
    headers = {"X-RateLimit-Limit": limit, "X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": "1, 9000"}
    replay.on(BRAVE, {"type": "ErrorResponse"}, status=429, headers=headers)
    error = await tools.error("brave-search", query="python")
    assert (error.code, error.retry_after) == ("rate_limited", wait)


@pytest.mark.parametrize("tool", ["tavily-search", "brave-search"])
async def test_a_query_too_long_for_one_engine_is_left_to_the_next(tools, keys, replay, tool):
    assert ((await tools.error(tool, query="x" * 401)).code, replay.requests) == ("tool_failed", [])


@pytest.mark.parametrize(
    ("tool", "status", "body", "words"),
    [
        ("brave-search", 402, "", "spending limit is used up"),
        ("brave-search", 402, {"error": {"status": 402, "detail": "Usage limit exceeded."}}, "Usage limit exceeded."),
        ("brave-search", 422, {"error": {"code": "VALIDATION", "detail": "Bad freshness"}}, "Bad freshness"),
        ("tavily-search", 400, {"detail": {"error": f"Too short,\n{KEY}"}}, "(HTTP 400): Too short, [secret]"),
        ("tavily-search", 422, {"detail": [{"loc": ["query"], "msg": "Field required"}]}, "Field required"),
        ("tavily-search", 400, "<html>", "refused the request (HTTP 400)."),
        ("searxng-search", 400, {"error": "Invalid value"}, "Invalid value"),
    ],
)
async def test_a_refusal_gives_its_reason(tools, keys, replay, tool, status, body, words):
    replay.on(BRAVE if tool == "brave-search" else "/search", body, status=status)
    error = await tools.error(tool, query="python")
    assert (error.code, words in error.message) == ("tool_failed", True)


async def test_only_highlighting_is_taken_out_of_a_snippet(tools, keys, replay):
    text = "List<int> for < 5 kg and > 2 kg at ?a=1&copy=2"
    hit = {"url": "https://pages.example/", "title": text, "description": f"<strong>{text}</strong> &amp;"}
    replay.on(BRAVE, {"query": {"altered": "Python"}, "web": {"results": [hit]}})
    output = await tools.call("brave-search", query="python")
    assert (output["items"][0]["title"], output["items"][0]["snippet"]) == (text, f"{text} &")
    assert "notice" not in output
