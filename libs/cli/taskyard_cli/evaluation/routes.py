"""Which capabilities a label stands for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from taskyard.contract.spelling import normalize_name

NAMED_ROUTES = {
    "websearch": ("web-search", "news-search", "wikipedia", "company-news"),
    "github": ("github-search",),
}
"""Routes that are not simply a capability or an agent. They win over an agent of the same name."""


class Routes:
    def __init__(self, catalog: Iterable[Mapping[str, Any]]) -> None:
        self._offered: dict[str, set[str]] = {}
        for tool in catalog:
            agent = tool["agent"].casefold().removesuffix("-agent")
            for capability in tool["capabilities"]:
                for label in (capability.casefold(), agent, f"{agent}-agent"):
                    self._offered.setdefault(_key(label), set()).add(normalize_name(capability))
        self._offered |= {label: set(map(normalize_name, capabilities)) for label, capabilities in NAMED_ROUTES.items()}

    def knows(self, label: str) -> bool:
        return bool(self._capabilities(label))

    def covers(self, label: str, capability: str) -> bool:
        return normalize_name(capability) in self._capabilities(label)

    def agree(self, labels: Sequence[str], capabilities: Sequence[str]) -> bool:
        """Whether each label covers some capability, and each capability has some label."""
        return all(any(self.covers(label, each) for each in capabilities) for label in labels) and all(
            any(self.covers(label, each) for label in labels) for each in capabilities
        )

    def named(self, capability: str, *choices: Iterable[str]) -> str:
        """The narrowest label that covers a capability, from the first of `choices` that has one, or else its name."""
        for labels in choices:
            if fitting := [label for label in labels if self.covers(label, capability)]:
                return min(fitting, key=lambda label: (label in NAMED_ROUTES, len(self._capabilities(label)), label))
        return capability

    def _capabilities(self, label: str) -> set[str]:
        return self._offered.get(_key(label), set())


def _key(label: str) -> str:
    """A label in any spelling. The space at its end keeps the capability `web-search` from the route `websearch`."""
    if label in NAMED_ROUTES:
        return label
    return f"{normalize_name(label)} "
