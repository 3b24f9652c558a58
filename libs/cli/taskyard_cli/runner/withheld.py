"""Keeps keys out of the environment of a local mesh's processes that have no use for them."""

import re
from collections.abc import Collection, Iterable

_KEYS = {
    "finance-agent": r"(TASKYARD_)?FINNHUB_API_KEY",
    "websearch-agent": r"(TASKYARD_)?((TAVILY|BRAVE|BRAVE_SEARCH)_API_KEY|GITHUB_TOKEN)",
    "model-agent": r"(TASKYARD_\w*MODEL\w*|OPENAI|AZURE_OPENAI|ANTHROPIC|GEMINI|GOOGLE|GROQ|OPENROUTER)_API_KEY",
}
_KNOWN = {"planner", "router", "scoper", "auditor", "utility-agent", "knowledge-agent", "gateway", *_KEYS}
"""Any other agent may need any key. So may bridge-agent, whose configuration can name any variable."""


def withheld(services: Collection[str], variables: Iterable[str]) -> dict[str, str]:
    """Empty values for a process that serves these. An empty variable also hides what `.env` says."""
    # That URL holds a password, which no tool has any use for.
    hidden = [] if "auditor" in services else ["TASKYARD_AUDIT_DATABASE"]
    if "gateway" not in services:
        hidden += (name for name in variables if name == "TASKYARD_OIDC_CLIENT_SECRET")
    if _KNOWN.issuperset(services):
        others = [pattern for owner, pattern in _KEYS.items() if owner not in services]
        hidden += (name for name in variables if any(re.fullmatch(pattern, name) for pattern in others))
    return dict.fromkeys(hidden, "")
