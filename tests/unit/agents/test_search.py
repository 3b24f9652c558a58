import json
import time

import pytest

WIKI = "/w/api.php"
SUMMARY = "/api/rest_v1/page/summary/"
GITHUB = "/search/repositories"


def hand_made_hits(*titles):
    return {"query": {"search": [{"title": title} for title in titles]}}


def test_searxng_comes_first_and_only_when_it_is_set(tools, monkeypatch):
    def engines():
        found = [manifest for manifest in tools.manifests() if manifest.capabilities == ["web-search"]]
        return [manifest.name for manifest in sorted(found, key=lambda manifest: -manifest.priority)]

    assert engines() == ["searxng-search", "duckduckgo-search"]
    monkeypatch.delenv("TASKYARD_SEARXNG_URL")
    assert engines() == ["duckduckgo-search"]


async def test_searxng_gives_pages_and_keeps_the_query_as_text(tools, replay, replies):
    replay.on("/search", replies["searxng/search-python.json"], format="json")
    output = await tools.call("news-search", query="!!g c# & format=csv")
    first = replies.pick("https://pages.example/1", "https://www.python.org/")
    assert (output["items"][0]["url"], output["source"]) == (first, "SearXNG")
    assert replay.requests[0].fields == {"q": "g c# & format=csv", "format": "json", "categories": "news"}


@pytest.mark.parametrize(
    ("status", "body", "code", "words"),
    [
        (200, {"results": [], "unresponsive_engines": [["brave", "Suspended"]]}, "unavailable", "did not answer"),
        (200, {"results": [], "unresponsive_engines": []}, "no_data", "found nothing"),
        (403, "<html>Forbidden</html>", "tool_failed", "json to search.formats"),
        (429, "", "rate_limited", "rate limited"),
    ],
)
async def test_searxngs_outcomes_are_kept_apart(tools, replay, status, body, code, words):
    replay.on("/search", body, status=status)
    error = await tools.error("searxng-search", query="python")
    assert (error.code, words in error.message) == (code, True)


async def test_duckduckgo_gives_pages_after_a_redirect_to_the_replaced_address(tools, replay, replies):
    replay.on("/html/", status=307, headers={"Location": "https://elsewhere.invalid/moved"})
    replay.on("/moved", replies["duckduckgo/html-results.html"], q="irc bot & more")
    output = await tools.call("duckduckgo-search", query="irc bot & more")
    snippet = replies.pick("It chats all day", "Sopel is a simple, easy-to-use, open-source IRC utility bot")
    link = replies.pick("[A bot](https://bots.example/)", "[Sopel - The Python IRC Bot - Sopel](https://sopel.chat/)")
    assert len(output["items"]) == replies.pick(2, 10)
    assert output["items"][0]["snippet"].startswith(snippet)
    assert f"- {link}" in tools.render("web-search", output)


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (202, '<div class="anomaly-modal__title">', "unavailable"),
        (202, "", "unavailable"),
        (200, "<html></html>", "unavailable"),
        (200, '<div class="no-results">No results.</div>', "no_data"),
        (429, "", "rate_limited"),
        pytest.param(200, "x" * 6_000_000, "tool_failed", id="too-large"),
    ],
)
async def test_duckduckgo_finds_nothing_only_when_its_page_says_so(tools, replay, status, body, code):
    replay.on("/html/", body, status=status)
    assert (await tools.error("duckduckgo-search", query="python")).code == code


async def test_wikipedia_summarizes_the_top_hit_and_says_who_asks(tools, replay, replies, monkeypatch):
    monkeypatch.setenv("TASKYARD_CONTACT", "ops@example.com")
    replay.on(WIKI, hand_made_hits("Fermat's Last Theorem"))
    replay.on(SUMMARY + "Fermat's_Last_Theorem", replies["wikipedia/summary-Fermat.json"])
    article = await tools.call("wikipedia", query="fermat theorem")
    assert article["summary"].startswith(replies.pick("Its proof", "In number theory, Fermat's Last Theorem states"))
    assert article["url"] == replies.pick(
        "https://wiki.example/Fermat", "https://en.wikipedia.org/wiki/Fermat's_Last_Theorem"
    )
    agent = replay.requests[0].headers["user-agent"]
    assert (agent.startswith("Taskyard/"), agent.endswith(" (ops@example.com)")) == (True, True)


async def test_a_title_stays_one_part_of_the_path(tools, replay):
    replay.on(WIKI, hand_made_hits("AC/DC?"))
    replay.on(SUMMARY + "AC/DC?", {"title": "AC/DC?", "extract": "A band."})
    assert (await tools.call("wikipedia", query="acdc"))["summary"] == "A band."
    assert replay.requests[1].path == SUMMARY + "AC%2FDC%3F"


async def test_a_page_with_no_summary_gives_its_excerpt_as_text(tools, replay, replies):
    replay.on(WIKI, replies["wikipedia/search-python-programming.json"], list="search")
    article = await tools.call("wikipedia", query="Python programming")
    assert article["title"] == replies.pick("Python (made up)", "Python (programming language)")
    assert article["summary"].startswith(
        replies.pick("Python has lists & sets", "Python is a high-level, general-purpose programming language")
    )


async def test_a_disambiguation_page_is_not_the_answer(tools, replay, replies):
    replay.on(WIKI, replies["wikipedia/search-bush.json"], list="search")
    replay.on(WIKI, replies["wikipedia/pageprops-Bush-disambiguation.json"], titles="Bush")
    error = await tools.error("wikipedia", query="bush")
    assert error.message == "'Bush' is ambiguous. Its meanings are listed at https://en.wikipedia.org/wiki/Bush"

    links = [{"title": title} for title in ("Shrub", "Bush (band)", "George W. Bush")]
    replay.on(WIKI, {"query": {"pages": {"62343": {"title": "Bush", "links": links}}}}, prop="links", titles="Bush")
    error = await tools.error("wikipedia", query="bush")
    assert ("one of these: Bush (band); George W. Bush; Shrub." in error.message, error.instead) == (True, None)

    replay.on(WIKI, hand_made_hits("Bush", "Shrub", "Bush (band)"), list="search")
    replay.on(SUMMARY + "Bush", {"title": "Bush", "type": "disambiguation", "extract": "Bush may refer to:"})
    error = await tools.error("wikipedia", query="bush")
    assert (error.code, "one of these: Shrub; Bush (band)." in error.message) == ("no_data", True)


async def test_wikipedias_failures_are_not_empty_searches(tools, replay, replies):
    replay.on(WIKI, replies["wikipedia/search-empty.json"])
    assert (await tools.error("wikipedia", query="gobbilygook")).code == "no_data"
    replay.on(WIKI, replies["wikipedia/error-with-200.json"])
    assert (await tools.error("wikipedia", query="python")).code == "tool_failed"
    replay.on(WIKI, status=429, headers={"Retry-After": "9"})
    limited = await tools.error("wikipedia", query="python")
    assert (limited.code, limited.retry_after, "TASKYARD_CONTACT" in limited.message) == ("rate_limited", 9, True)
    replay.on(WIKI, "Please set a user agent", status=403)
    assert "TASKYARD_CONTACT" in (await tools.error("wikipedia", query="python")).message


async def test_github_gives_repositories_and_sends_its_token_as_a_header(tools, replay, replies, monkeypatch):
    monkeypatch.setenv("TASKYARD_GITHUB_TOKEN", "made-up-token")
    replay.on(GITHUB, replies["github/search-tetris.json"], q="is:public tetris language:assembly", sort="stars")
    output = await tools.call("github-search", query="tetris language:assembly")
    sent = json.loads(replies["github/search-tetris.json"])
    assert output["total_count"] == sent["total_count"]
    assert output["items"] == [{key: item[key] for key in output["items"][0]} for item in sent["items"]]
    assert replay.requests[0].headers["authorization"] == "Bearer made-up-token"


async def test_githubs_token_shows_no_caller_a_private_repository(tools, replay, monkeypatch):
    monkeypatch.setenv("TASKYARD_GITHUB_TOKEN", "made-up-token")
    about = {"full_name": "acme/x", "html_url": "https://github.invalid/acme/x", "stargazers_count": 1}
    items = [about | {"name": "payroll", "private": True}, about | {"name": "site", "private": False}]
    replay.on(GITHUB, {"total_count": 2, "items": items}, q="is:public org:acme")

    assert [item["name"] for item in (await tools.call("github-search", query="org:acme"))["items"]] == ["site"]
    assert (await tools.error("github-search", query="org:acme is:private")).code == "invalid_input"
    assert len(replay.requests) == 1


async def test_githubs_403_is_a_rate_limit_with_its_wait(tools, replay, replies):
    replay.on(GITHUB, replies["github/secondary-limit-403.json"], status=403, headers={"Retry-After": "45"})
    error = await tools.error("github-search", query="x")
    assert (error.code, error.retry_after) == ("rate_limited", 45)

    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 3000)}
    replay.on(GITHUB, replies["github/primary-limit-403.json"], status=403, headers=spent)
    assert 60 < (await tools.error("github-search", query="x")).retry_after <= 3000


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (200, {"total_count": 0, "items": []}, "no_data"),
        (200, {"total_count": 0, "items": [], "incomplete_results": True}, "unavailable"),
        (422, {"message": "Validation Failed"}, "invalid_input"),
        (401, {"message": "Bad credentials"}, "tool_failed"),
        (403, {"message": "Forbidden"}, "tool_failed"),
    ],
)
async def test_githubs_other_outcomes_are_kept_apart(tools, replay, status, body, code):
    replay.on(GITHUB, body, status=status)
    assert (await tools.error("github-search", query="x")).code == code


async def test_duckduckgos_results_are_as_on_the_page(tools, replay):
    links = [
        "https://a.example/Annual%20Report.pdf?q=c%23+x",
        "//duckduckgo.com/l/?uddg=https%3A%2F%2Fb.example%2Fc%2523",
    ]
    snippets = ['<a class="result__snippet">for &lt; 5 <b>kg</b> and &gt; 2 kg, &amp;amp;</a>', ""]
    results = (
        f'<div class="result__body"><h2><a class="result__a" href="{link}">List&lt;T&gt;</a></h2>{snippet}</div>'
        for link, snippet in zip(links, snippets, strict=True)
    )
    replay.on("/html/", f"<html><body>{''.join(results)}")
    assert (await tools.call("duckduckgo-search", query="x"))["items"] == [
        {"title": "List<T>", "url": links[0], "snippet": "for < 5 kg and > 2 kg, &amp;"},
        {"title": "List<T>", "url": "https://b.example/c%23", "snippet": ""},
    ]


async def test_searxng_is_not_given_a_timeout_by_the_query(tools, replay):
    replay.on("/search", {"results": [{"url": "https://pages.example/"}]})
    await tools.call("searxng-search", query="<3 laptops <500 a<5 <5kg")
    assert replay.requests[0].fields["q"] == "< 3 laptops < 500 a<5 <5kg"


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ("cirrussearch-backend-error", "unavailable"),
        ("cirrussearch-regex-too-busy-error", "unavailable"),
        ("cirrussearch-query-too-long", "tool_failed"),
    ],
)
async def test_wikipedias_passing_errors_are_retried(tools, replay, said, code):
    replay.on(WIKI, {"error": {"code": said}})
    assert (await tools.error("wikipedia", query="x")).code == code
