"""The summary of the English Wikipedia's best article for a query."""

import contextlib
import re
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct, field

from taskyard import ToolError
from taskyard.providers import Provider, Reply
from taskyard_websearch.outputs import Article
from taskyard_websearch.text import strip_tags
from taskyard_websearch.widening import found_nothing

T = TypeVar("T")
_HOST = "https://en.wikipedia.org"
_MAX_QUERY = 300
_MAX_CHOICES = 8
_PASSING = re.compile("maxlag|readonly|internal_api_error|backend|too-busy|timeout|timed-out|concurrency")
"""In the code of an error that a retry may mend, such as `cirrussearch-backend-error`."""


class _Hit(Struct):
    title: str
    snippet: str = ""


class _Page(Struct):
    title: str = ""
    pageprops: dict[str, Any] = field(default_factory=dict)
    links: list[_Hit] = field(default_factory=list)


class _Query(Struct):
    search: list[_Hit] = field(default_factory=list)
    searchinfo: dict[str, Any] = field(default_factory=dict)
    pages: dict[str, _Page] = field(default_factory=dict)


class _Answer(Struct):
    query: _Query = field(default_factory=_Query)
    error: dict[str, Any] | None = None


class _Summary(Struct):
    title: str
    type: str = "standard"
    extract: str = ""
    content_urls: dict[str, dict[str, Any]] = field(default_factory=dict)


class Wikipedia(Provider):
    def __init__(self, *, identified: bool) -> None:
        self._identified = identified
        """Whether TASKYARD_CONTACT is set, for which Wikipedia allows more requests."""
        super().__init__("Wikipedia", "WIKIPEDIA", _HOST, limit="200/min" if self._identified else "10/min")

    async def article(self, query: str) -> Article:
        try:
            return await self._article(query)
        except ToolError as error:
            if error.code != "rate_limited" or self._identified:
                raise
            message = f"{error.message} With your URL or email in TASKYARD_CONTACT, Wikipedia allows 200 a minute."
            raise ToolError("rate_limited", message, retry_after=error.retry_after) from None

    async def _article(self, query: str) -> Article:
        if len(query) > _MAX_QUERY:
            raise ToolError("invalid_input", f"Wikipedia takes a query of up to {_MAX_QUERY} characters.")
        found = await self._query({"list": "search", "srsearch": query, "srlimit": 6})
        if not found.search:
            suggestion = found.searchinfo.get("suggestion")
            advice = f" Did you mean {suggestion!r}?" if suggestion else ""
            raise found_nothing(f"Wikipedia has no article for {query!r}.{advice}", query, suggestion)
        hit = next((hit for hit in found.search if hit.title == query), found.search[0])

        reply = await self.get(f"/api/rest_v1/page/summary/{quote(hit.title.replace(' ', '_'), safe='')}")
        summary = None if reply.status == 404 else self._read(reply, _Summary)
        if summary.type == "disambiguation" if summary else await self._is_ambiguous(hit.title):
            others = "; ".join([o.title for o in found.search if o is not hit] or await self._meanings(hit.title))
            choices = f"Ask for one of these: {others}. More are" if others else "Its meanings are"
            raise ToolError("no_data", f"{hit.title!r} is ambiguous. {choices} listed at {_address(hit.title)}")
        if summary and summary.extract:
            url = summary.content_urls.get("desktop", {}).get("page") or _address(summary.title)
            return {"title": summary.title, "summary": summary.extract, "url": url, "source": self.name}
        if excerpt := strip_tags(hit.snippet):
            return {"title": hit.title, "summary": f"{excerpt}…", "url": _address(hit.title), "source": self.name}
        raise ToolError("no_data", f"Wikipedia has no summary of {hit.title!r}. See {_address(hit.title)}")

    async def _is_ambiguous(self, title: str) -> bool:
        found = await self._query({"prop": "pageprops", "ppprop": "disambiguation", "titles": title})
        return any(page.title == title and "disambiguation" in page.pageprops for page in found.pages.values())

    async def _meanings(self, title: str) -> list[str]:
        """The articles that a disambiguation page links to, those that bear its title first."""
        links: list[str] = []
        with contextlib.suppress(ToolError):  # The title is ambiguous whether or not this works.
            found = await self._query({"prop": "links", "plnamespace": 0, "pllimit": 100, "titles": title})
            links = [link.title for page in found.pages.values() for link in page.links]
        return sorted(links, key=lambda link: title.casefold() not in link.casefold())[:_MAX_CHOICES]

    async def _query(self, params: dict[str, str | int]) -> _Query:
        reply = await self.get("/w/api.php", {"action": "query", "format": "json", **params})
        answer = _Answer() if reply.status == 404 else self._read(reply, _Answer)
        if answer.error is None:
            return answer.query
        # These come with HTTP 200.
        code = str(answer.error.get("code"))
        message = f"Wikipedia answered with an error: {str(answer.error.get('info', code))[:200]}"
        if code == "ratelimited":
            raise ToolError("rate_limited", message, retry_after=reply.retry_after)
        raise ToolError(
            "unavailable" if _PASSING.search(code) else "tool_failed", message, retry_after=reply.retry_after
        )

    def _read(self, reply: Reply, shape: type[T]) -> T:
        if reply.status == 403:
            raise ToolError("tool_failed", "Wikipedia refused (HTTP 403). Set TASKYARD_CONTACT to your URL or email.")
        return reply.json(shape)


def _address(title: str) -> str:
    return f"{_HOST}/wiki/{quote(title.replace(' ', '_'), safe='(),:/')}"
