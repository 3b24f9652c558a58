"""Web search on DuckDuckGo's HTML page.

ddgs builds the form and parses the page. Its own `search` is not used, because it reads throttling as no results.
Nor are its results: they decode an address, and drop all that lies between a < and a >.
"""

import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs, urlsplit

from taskyard import ToolError
from taskyard.providers import Provider
from taskyard_websearch.outputs import Pages
from taskyard_websearch.text import literal_query, web_pages
from taskyard_websearch.widening import found_nothing

_FIELDS = (".//h2//text()", "(.//h2//a/@href | ./a/@href)[1]", "./a//text()")
"""Where a result has its title, its link and its snippet, which it may lack."""


class DuckDuckGo(Provider):
    redirect_domains = ("duckduckgo.com",)

    def __init__(self) -> None:
        super().__init__("DuckDuckGo", "DUCKDUCKGO", "https://html.duckduckgo.com")

    def prepare(self) -> None:
        from ddgs.engines.duckduckgo import Duckduckgo

        self._engine = Duckduckgo

    async def search(self, query: str, *, news: bool) -> Pages:
        items = await self.run(lambda: web_pages(self._results(query, news)))
        return {"query": query, "items": items, "source": self.name}

    def _results(self, query: str, news: bool) -> list[tuple[str, str, str]]:
        engine = self._engine(timeout=math.ceil(self.timeout))
        # The page has no news section, so news is the past week's pages.
        form = engine.build_payload(literal_query(query), "us-en", "moderate", "w" if news else None)
        reply = self.request(
            lambda method, url: self._post(engine.http_client.client, method, url, form), "POST", engine.search_url
        )
        if reply.status in (202, 403) or b'class="anomaly-modal' in reply.body:
            raise ToolError("unavailable", "Search unavailable: DuckDuckGo is throttling us. Wait, or set up SearXNG.")
        if reply.status != 404:
            reply.check()
        page = reply.body.decode(errors="replace")
        results = engine.extract_tree(page).xpath(engine.items_xpath) if "result__a" in page else []
        texts = ([" ".join("".join(result.xpath(path)).split()) for path in _FIELDS] for result in results)
        found = [(title, url, snippet) for title, href, snippet in texts if (url := _target(href))]
        if not found and "no-results" in page:
            raise found_nothing(f"DuckDuckGo found nothing for {query!r}.", query)
        if not found:
            raise ToolError("unavailable", "Search unavailable: DuckDuckGo sent a page with no results to read.")
        return found

    def _post(self, client: Any, method: str, url: str, form: Mapping[str, str]) -> tuple[int, dict[str, str], bytes]:
        import primp

        client.follow_redirects = False
        try:
            with client.request(method, url, data=form if method == "POST" else None, stream=True) as response:
                return response.status_code, response.headers, self.read(response.iter_bytes())
        except primp.TimeoutError:
            raise TimeoutError from None
        except primp.PrimpError:
            raise ConnectionError from None


def _target(href: str) -> str:
    """The page itself, where the link is DuckDuckGo's redirect to it. Nothing for an advertisement."""
    if href.startswith(("//duckduckgo.com/l/?", "https://duckduckgo.com/l/?")):
        href = parse_qs(urlsplit(href).query.replace("+", "%2B")).get("uddg", [""])[0]
    is_page = href.startswith(("http://", "https://")) and not href.startswith("https://duckduckgo.com/y.js")
    return href if is_page else ""
