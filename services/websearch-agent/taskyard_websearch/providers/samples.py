"""Demo mode's web. The pages and star counts are made up, and every output says so."""

import difflib
import re
from collections.abc import Collection
from urllib.parse import quote

from taskyard.providers import SAMPLE
from taskyard_websearch.outputs import Article, Page, Pages, Repositories, Repository
from taskyard_websearch.widening import FILLER, OPERATOR, VAGUE, found_nothing

_ARTICLES = {
    "Python (programming language)": "Python is a general-purpose programming language, first released in 1991. "
    "It marks blocks by indentation, checks types as it runs, and comes with a large standard library.",
    "Rust (programming language)": "Rust is a compiled programming language whose ownership rules keep memory safe "
    "with no garbage collector. Version 1.0 came out in 2015.",
    "London": "London is the capital of England and of the United Kingdom. It grew from a Roman town on the Thames.",
    "Alan Turing": "Alan Turing (1912 to 1954) was an English mathematician who gave computation a formal model, "
    "and helped to break German ciphers in the Second World War.",
    "Artificial intelligence": "Artificial intelligence is the study and building of computer systems that do "
    "tasks such as reasoning, perceiving and using language.",
    "Message broker": "A message broker is a program that takes messages from senders and passes them to receivers, "
    "so that neither has to know the other.",
}
# The full name, language, stars and description.
_REPOSITORIES = {
    "pydantic": [
        ("pydantic/pydantic", "Python", 25_000, "Checks data against Python type hints"),
        ("pydantic/pydantic-ai", "Python", 12_000, "A framework for agents, built on Pydantic"),
        ("pydantic/pydantic-settings", "Python", 1_000, "Reads settings into Pydantic models"),
    ],
    "nats": [
        ("nats-io/nats-server", "Go", 18_000, "The NATS message server"),
        ("nats-io/nats.py", "Python", 1_000, "A NATS client for asyncio"),
    ],
    "fastapi": [("fastapi/fastapi", "Python", 90_000, "A web framework that builds APIs from type hints")],
}
_TOPICS = {
    "NATS": "NATS is a message server. Its JetStream layer stores messages, so that work survives a restart.",
    "Python": "Python's asyncio runs many waiting tasks on one thread, which suits network services.",
    "OpenTelemetry": "OpenTelemetry is a standard for traces, metrics and logs that works across languages.",
    "Kubernetes": "Kubernetes runs containers across a cluster, and replaces those that fail.",
    "AI": "An AI agent plans steps, calls tools, and looks at what they return before it answers.",
    "artificial intelligence": "Most of today's artificial intelligence is learned from data, not written as rules.",
    "electric vehicles": "Electric vehicles run on batteries, and charge at home or at public stations.",
    "climate change": "Climate change is the long-term shift in temperatures, driven mainly by burning fossil fuels.",
}
_REQUEST_WORD = re.compile(rf"{FILLER.pattern}|wiki(pedia)?|article|page|summary|summari[sz]e")
# These have other meanings, which the word before them selects: Monty Python, a ball python.
_HOMONYMS = ("python", "nats")
_NEUTRAL_WORD = re.compile(
    rf"{_REQUEST_WORD.pattern}|{VAGUE.pattern}|learn(ing)?|us(e|ing)|install(ing)?|run(ning)?|explain|compare|vs|versus"
    "|modern|advanced|async|popular|beginner|web|google|github|online"
)


class Samples:
    async def search(self, query: str, *, news: bool) -> Pages:
        topic = _match(query, _TOPICS, "search")
        if news:
            kind, titles = "news", [f"Sample headline: this week in {topic}", f"Sample headline: what next for {topic}"]
        else:
            kind, titles = "pages", [f"Sample page: an introduction to {topic}", f"Sample page: {topic} in practice"]
        snippets = [f"Sample text. {_TOPICS[topic]}", f"Sample text, standing in for a real page about {topic}."]
        items = [
            Page(title=title, url=f"https://example.com/{kind}/{'-'.join(_words(topic))}/{n}", snippet=snippet)
            for n, (title, snippet) in enumerate(zip(titles, snippets, strict=True), 1)
        ]
        return {"query": query, "items": items, "source": SAMPLE["source"], "sample": True}

    async def article(self, query: str) -> Article:
        title = _match(query, _ARTICLES, "Wikipedia article", exactly=True)
        url = f"https://en.wikipedia.org/wiki/{quote(title.replace(' ', '_'), safe='()')}"
        return {"title": title, "summary": _ARTICLES[title], "url": url, **SAMPLE}

    async def repositories(self, query: str) -> Repositories:
        items = [
            Repository(
                name=full_name.partition("/")[2],
                full_name=full_name,
                description=description,
                stargazers_count=stars,
                html_url=f"https://github.com/{full_name}",
                language=language,
            )
            for full_name, language, stars, description in _REPOSITORIES[_match(query, _REPOSITORIES, "GitHub search")]
        ]
        return {"query": query, "total_count": len(items), "incomplete_results": False, "items": items, **SAMPLE}


def _match(query: str, names: Collection[str], what: str, *, exactly: bool = False) -> str:
    """The first name that the query is about. With `exactly`, the query names nothing else."""
    asked = {word for word in _words(query) if not _REQUEST_WORD.fullmatch(word)}
    # As on a real engine, an operator or a quoted phrase rules out what does not satisfy it.
    phrases = [set(_words(phrase)) for phrase in re.findall('["“](.*?)["”]', query)]
    for name in () if OPERATOR.search(query) else names:
        own = set(_words(name))
        if _mentions(query, name) and all(phrase <= own for phrase in phrases) and (not exactly or asked <= own):
            return name
    message = f"The sample data has no {what} for {query[:100]!r}. It has: {', '.join(names)}."
    # Only Wikipedia suggests a spelling.
    titles = {_subject(name).casefold(): name for name in names} if exactly else {}
    close = difflib.get_close_matches(query[:100].casefold(), titles, n=1, cutoff=0.85)
    raise found_nothing(message, query, titles[close[0]] if close else None)


def _mentions(query: str, name: str) -> bool:
    asked, subject = _words(query), _words(_subject(name))
    if not set(subject) <= set(asked):
        return False
    place = asked.index(subject[0])
    return subject[0] not in _HOMONYMS or place == 0 or bool(_NEUTRAL_WORD.fullmatch(asked[place - 1]))


def _subject(name: str) -> str:
    """Without a part in brackets, which a query may leave out."""
    return name.partition(" (")[0]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
