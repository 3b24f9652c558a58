"""An index of some of the catalog, or of an earlier one, and whether it will do for a text."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import RouteReply
from taskyard_router.catalog.index import Index
from taskyard_router.text.sentence import Sentence, name_words, stem

_MOST_PHRASES = 600
"""An agent with more takes seconds to index."""
_READ_CHARS = 4000


def without_large_agents(tools: Sequence[Manifest]) -> Sequence[Manifest]:
    """The tools of the smallest agents, which are quick to index. If that is all of them, it is the same object."""
    phrases: Counter[str] = Counter()
    for tool in tools:
        phrases[tool.agent] += 0 if tool.text == "never" else 2 + len(tool.examples)
    small, total = set(), 0
    for agent, count in reversed(phrases.most_common()):
        if count <= _MOST_PHRASES and (total := total + count) <= 2 * _MOST_PHRASES:
            small.add(agent)
    return tools if len(small) == len(phrases) else [tool for tool in tools if tool.agent in small]


class _Missing(NamedTuple):
    tool: Manifest
    titles: list[set[str]]
    """The stems in the name of each of its capabilities."""
    words: set[str]


class Snapshot:
    def __init__(self, tools: Sequence[Manifest], index: Index) -> None:
        self.tools = tools
        self.index = index
        self._compared_to = tools
        self._missing: list[_Missing] = []
        self._outdated: set[tuple[str, str]] = set()

    def stands_in(self, catalog: Sequence[Manifest], text: str, reply: RouteReply) -> bool:
        """Whether its reply to a text will do, since nothing suggests that the whole catalog would give another."""
        if catalog is not self._compared_to:
            self._compare(catalog)
        routed = {(tool.agent, tool.name) for route in reply.routes.values() for tool in route.tools}
        if routed & self._outdated or (reply.error and self._missing):
            return False
        content = (word.text for word in Sentence(text[:_READ_CHARS]).words if word.is_content)
        words = _stems(" ".join(content))
        for missing in self._missing:
            is_named = any(2 * len(words & title) > len(title) for title in missing.titles)
            if is_named or (not reply.sure and len(words & missing.words) > 1):
                return False
        if agents := ", ".join(sorted({missing.tool.agent for missing in self._missing})[:5]):
            reply.warnings.append(f"The router is still indexing tools of {agents}, so it did not consider them.")
        return True

    def _compare(self, catalog: Sequence[Manifest]) -> None:
        own, current = ({(tool.agent, tool.name): tool for tool in each} for each in (self.tools, catalog))
        self._outdated = {key for key, tool in own.items() if current.get(key) != tool}
        self._missing = [
            _Missing(
                tool,
                [_stems(name) for name in tool.capabilities],
                _stems(" ".join([*tool.capabilities, tool.description[:_READ_CHARS], *tool.examples])),
            )
            for key, tool in current.items()
            if tool.text != "never" and own.get(key) != tool
        ]
        self._compared_to = catalog


def _stems(text: str) -> set[str]:
    return set(map(stem, name_words(text)))
