"""Capabilities by name: each one's tools in rank order, and the names near an unknown one."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Route
from taskyard.contract.spelling import normalize_name


@dataclass(frozen=True)
class Capability:
    name: str
    tools: tuple[Manifest, ...]
    """Highest priority first."""

    @property
    def is_default(self) -> bool:
        return any(tool.text == "default" for tool in self.tools)


def group(tools: Iterable[Manifest]) -> list[Capability]:
    """Group tools by capability. Ties go by agent and name, so that every replica gives the same order."""
    names: dict[str, str] = {}
    members: dict[str, list[Manifest]] = {}
    for tool in sorted(tools, key=lambda tool: (-tool.priority, tool.agent, tool.name)):
        for key, name in {normalize_name(name): name for name in tool.capabilities}.items():
            names.setdefault(key, name)
            members.setdefault(key, []).append(tool)
    return [Capability(names[key], tuple(members[key])) for key in sorted(names)]


def route_to(tools: Iterable[Manifest]) -> Route:
    return Route(tools=[tool.ref() for tool in tools])


class Directory:
    """One version of the catalog, arranged for look-up by name."""

    def __init__(self, tools: Sequence[Manifest]) -> None:
        self.tools = tools
        self.capabilities = group(tools)
        self._routes = {normalize_name(capability.name): route_to(capability.tools) for capability in self.capabilities}

    def find(self, name: str) -> Route | None:
        return self._routes.get(normalize_name(name))

    def by_spelling(self, name: str) -> list[tuple[float, Capability]]:
        """Every capability, nearest first, with a score from 0 to 1."""
        matcher = difflib.SequenceMatcher(b=normalize_name(name)[:64])
        words = set(re.findall(r"[^\W_]+", name.casefold()))
        scored = []
        for capability in self.capabilities:
            matcher.set_seq1(normalize_name(capability.name))
            theirs = set(re.findall(r"[^\W_]+", capability.name.casefold()))
            shared = len(words & theirs) / max(len(words | theirs), 1)
            scored.append((max(matcher.ratio(), shared), capability))
        return sorted(scored, key=lambda pair: -pair[0])
