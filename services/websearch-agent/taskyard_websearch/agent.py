"""The tools of websearch-agent."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from taskyard import Agent, Context
from taskyard.providers import EnvironmentSettings, Provider, api_key, demo_mode
from taskyard_websearch import examples, views
from taskyard_websearch.outputs import Article, Pages, Repositories

Query = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    Field(description="What to look for", json_schema_extra={"format": "query"}),
]


class WebSearchSettings(EnvironmentSettings):
    searxng_url: str = Field("", repr=False)
    contact: str = ""


def build() -> Agent:
    demo, settings = demo_mode(), WebSearchSettings.load()
    tavily_key = api_key("TASKYARD_TAVILY_API_KEY", "TAVILY_API_KEY")
    brave_key = api_key("TASKYARD_BRAVE_API_KEY", "BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY")
    has_searxng = not demo and settings.searxng_url
    # The operator's own SearXNG is free, so it comes before those that charge.
    offers = (("duckduckgo", 0, True), ("brave", 4, brave_key), ("tavily", 7, tavily_key), ("searxng", 10, has_searxng))
    engines = {engine: priority for engine, priority, offered in offers if offered}

    async def lifespan() -> AsyncIterator[dict[str, Any]]:
        if demo:
            from taskyard_websearch.providers.samples import Samples

            yield dict.fromkeys([*engines, "wikipedia", "github"], Samples())
            return
        from taskyard_websearch.providers.brave import Brave
        from taskyard_websearch.providers.duckduckgo import DuckDuckGo
        from taskyard_websearch.providers.github import GitHub
        from taskyard_websearch.providers.searxng import SearXNG
        from taskyard_websearch.providers.tavily import Tavily
        from taskyard_websearch.providers.wikipedia import Wikipedia

        wikipedia = Wikipedia(identified=bool(settings.contact))
        providers = {"duckduckgo": DuckDuckGo(), "searxng": SearXNG(), "wikipedia": wikipedia, "github": GitHub()}
        if tavily_key:
            providers["tavily"] = Tavily(tavily_key)
        if brave_key:
            providers["brave"] = Brave(brave_key)
        with contextlib.ExitStack() as stack:
            yield {name: stack.enter_context(provider) for name, provider in providers.items()}

    agent = Agent("websearch-agent", concurrency=16, lifespan=lifespan)
    tool = functools.partial(agent.tool, risk="low", idempotent=True, timeout=45)

    def offer_engine(engine: str, priority: int) -> None:
        # A throttled engine stays so for minutes, so the next one is a better bet than a retry.
        retries = 1 if priority == min(engines.values()) else 0
        search = functools.partial(
            tool, scope="web:read", priority=priority, retries=retries, view=views.PAGES, criteria=["items"]
        )

        @search(name=f"{engine}-search", capability="web-search", examples=examples.WEB, text="default")
        async def web(ctx: Context, query: Query) -> Pages:
            """Search the web for pages on any subject: general questions, how-to guides, advice, products, places."""
            return await _search(ctx, engine, query, news=False)

        @search(name=f"{engine}-news", capability="news-search", examples=examples.NEWS)
        async def news(ctx: Context, query: Query) -> Pages:
            """Search recent news and headlines on world events, politics, sport, science or any other topic."""
            return await _search(ctx, engine, query, news=True)

    for engine, priority in engines.items():
        offer_engine(engine, priority)

    @tool(
        capability="wikipedia", scope="wiki:read", examples=examples.WIKIPEDIA, view=views.ARTICLE, criteria=["summary"]
    )
    async def wikipedia_summary(ctx: Context, query: Query) -> Article:
        """Summarize the Wikipedia encyclopedia article on a person, place, event or idea."""
        output: Article = await _cached(ctx.state["wikipedia"], query, lambda it: it.article(query))
        return output

    @tool(scope="github:read", examples=examples.GITHUB, view=views.REPOSITORIES, criteria=["items"])
    async def github_search(ctx: Context, query: Query) -> Repositories:
        """Search GitHub for open-source code repositories, the most starred first."""
        output: Repositories = await _cached(ctx.state["github"], query, lambda it: it.repositories(query))
        return output

    return agent


async def _search(ctx: Context, engine: str, query: str, *, news: bool) -> Pages:
    output: Pages = await _cached(ctx.state[engine], (news, query), lambda it: it.search(query, news=news))
    if notice := output.get("notice"):
        ctx.warn(notice)
    return output


async def _cached(source: Any, key: object, ask: Callable[[Any], Awaitable[Any]]) -> Any:
    """Ask through the provider's cache. The samples have none."""
    return await (source.cached(key, lambda: ask(source)) if isinstance(source, Provider) else ask(source))
