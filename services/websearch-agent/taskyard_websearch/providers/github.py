"""GitHub's repository search."""

import math
import re
import time

from msgspec import Struct, convert, to_builtins

from taskyard import ToolError
from taskyard.providers import Provider, Reply, api_key
from taskyard_websearch.outputs import MAX_ITEMS, Repositories, Repository
from taskyard_websearch.widening import found_nothing

_MAX_QUERY = 1_000
_NOT_PUBLIC = re.compile(r"""(?i)\b(?:is|visibility):\S*(?:private|internal)|-(?:is|visibility):["']?public""")
_RULES = "It takes up to 256 characters and five of AND, OR and NOT, and only users and repositories that it can see."


class _Repository(Struct, kw_only=True):
    name: str
    full_name: str
    description: str | None = None
    stargazers_count: int
    html_url: str
    language: str | None = None
    private: bool = False


class _Found(Struct):
    total_count: int
    items: list[_Repository]
    incomplete_results: bool = False


class GitHub(Provider):
    def __init__(self) -> None:
        headers = {"Accept": "application/vnd.github+json"}
        if token := api_key("TASKYARD_GITHUB_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        self._has_token = bool(token)
        super().__init__(
            "GitHub", "GITHUB", "https://api.github.com", headers=headers, limit="30/min" if token else "10/min"
        )

    async def repositories(self, query: str) -> Repositories:
        if len(query) > _MAX_QUERY:
            raise ToolError("invalid_input", f"The query is too long for GitHub. {_RULES}")
        # The token is the operator's, and must not show a caller the private repositories that it can see.
        if self._has_token and _NOT_PUBLIC.search(query):
            raise ToolError("invalid_input", "Only public repositories are searched. Leave out the visibility.")
        asked = f"is:public {query}" if self._has_token else query
        params: dict[str, str | int] = {"q": asked, "sort": "stars", "order": "desc", "per_page": MAX_ITEMS}
        reply = await self.get("/search/repositories", params)
        if (wait := _limit_wait(reply)) is not None:
            message = (
                f"GitHub has rate limited us. Try again in {math.ceil(wait)} s. TASKYARD_GITHUB_TOKEN allows more."
            )
            raise ToolError("rate_limited", message, retry_after=wait)
        if reply.status == 401:
            raise ToolError("tool_failed", "GitHub refused the token (HTTP 401). Check TASKYARD_GITHUB_TOKEN.")
        if reply.status == 422:
            raise ToolError("invalid_input", f"GitHub refused the query. {_RULES}")
        found = reply.json(_Found)
        found.items = [item for item in found.items if not item.private]
        if not found.items and found.incomplete_results:
            raise ToolError("unavailable", "GitHub's search ran out of time. Try again later.")
        if not found.items:
            raise found_nothing(f"GitHub has no repository that matches {query!r}.", query)
        return {
            "query": query,
            "total_count": found.total_count,
            "incomplete_results": found.incomplete_results,
            "items": convert(to_builtins(found.items[:MAX_ITEMS]), list[Repository]),
            "source": self.name,
        }


def _limit_wait(reply: Reply) -> float | None:
    """Seconds to wait, if the reply is a rate limit. GitHub sends those as 403 too."""
    if reply.status not in (403, 429):
        return None
    if reply.retry_after is not None:
        return reply.retry_after
    spent, reset = reply.headers.get("x-ratelimit-remaining") == "0", reply.headers.get("x-ratelimit-reset", "")
    if spent and reset.isdecimal():
        return max(int(reset) - time.time(), 1.0)
    says_so = any(words in reply.body.lower() for words in (b"rate limit", b"abuse"))
    return 60.0 if spent or says_so or reply.status == 429 else None
