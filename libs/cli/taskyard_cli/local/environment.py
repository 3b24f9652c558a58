"""The variables that each process of a local mesh gets. A built-in one gets only those that it reads."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from taskyard.config.environment import NO_DOTENV
from taskyard.config.files import read_text
from taskyard.config.settings import Settings
from taskyard.contract.errors import TaskyardError

_SYSTEM = r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|TZDIR|LANG|LANGUAGE|LC_\w+|(DY)?LD_\w+"
_SERVER = rf"{_SYSTEM}|GO(MAXPROCS|MEMLIMIT|GC|DEBUG)"
_PYTHON = r"PYTHON\w+|XDG_\w+_HOME|MALLOC_\w+|\w+_NUM_THREADS|COVERAGE_PROCESS_(START|CONFIG)"
# Any service may send spans, and so may need a proxy.
_NETWORK = r"OTEL_\w+|(?i:(http|https|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
_HUB = r"HF_(HOME|ENDPOINT|HUB_\w+)"


def _providers(names: str) -> str:
    return rf"TASKYARD_(({names})_\w+|CONTACT|PROVIDER_CACHE_SECONDS)"


_VARIABLES_OF: dict[str, list[str]] = {
    "planner": [],
    "scoper": [],
    "router": [_HUB],
    "auditor": [r"TASKYARD_AUDIT_\w+|PG[A-Z_]+|KRB5\w+"],
    "gateway": [
        r"TASKYARD_((GATEWAY|HTTP|OIDC)_\w+|PUBLIC_URL|ALLOWED_HOSTS|TRUSTED_PROXIES|MAX_BODY_BYTES|API_KEYS|ORKA)",
        "FOUNDRY_AGENT_SESSION_ID",
    ],
    "finance-agent": [_providers("YAHOO|FINNHUB|FRANKFURTER"), "FINNHUB_API_KEY"],
    "websearch-agent": [
        _providers("SEARXNG|TAVILY|BRAVE|DUCKDUCKGO|WIKIPEDIA|GITHUB"),
        "(TAVILY|BRAVE|BRAVE_SEARCH)_API_KEY|DDGS_PROXY",
    ],
    "utility-agent": [_providers("OPEN_METEO|GEOCODING")],
    "knowledge-agent": [r"TASKYARD_KNOWLEDGE\w*", _HUB],
    "model-agent": [
        r"TASKYARD_(MODEL\w*|SYSTEM_PROMPT|DOMAIN_CONTEXT|SKILLS)",
        _HUB,
        r"(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|GROQ|OPENROUTER|DEEPSEEK|OLLAMA)_\w+",
        # Azure's and Google's libraries find a workload's identity through these.
        r"(IDENTITY|MSI|IMDS|CLOUDSDK|GCE_METADATA)_\w+",
    ],
    "bridge-agent": [r"TASKYARD_MCP_\w+"],
}
BUILT_IN = frozenset(_VARIABLES_OF)
_MESH_SECRETS = (
    "TASKYARD_AUDIT_DATABASE",
    "TASKYARD_OIDC_CLIENT_SECRET",
    "TASKYARD_OIDC_CONSOLE_CLIENT_SECRET",
    "TASKYARD_GATEWAY_TOKEN",
)
"""No tool has any use for these, so not even an added agent gets them."""
_PLACEHOLDER = re.compile(r"(?:\$\{(?:(env|localEnv|input):)?|\{env:|\{\{\s*secrets\.)([\w.-]+)|[$%]([A-Z_][A-Z0-9_]*)")
# Codex and Goose name variables as values: one, a list, an inline table, or a table under a heading.
_NAMING_KEY = re.compile(
    r"""(?:env_?vars?|env_?keys|env_?http_?headers)["']?(?:\s*[=:]\s*(\[[^]]*|\{[^}]*|(?:-.*\s*)+|.*)|\]([^[]*))""",
    re.IGNORECASE,
)


def server_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if re.fullmatch(_SERVER, name)}


def service_environment(services: Collection[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The part of `variables` that a process with these services gets. They must already include `.env`."""
    patterns = [_SYSTEM, _PYTHON, _NETWORK, *(pattern for name in services for pattern in _VARIABLES_OF.get(name, ()))]
    # An agent from another package gets every variable, since we cannot know which it reads.
    named = Settings.variables() if BUILT_IN.issuperset(services) else set(variables)
    named -= set(_MESH_SECRETS)
    if "bridge-agent" in services:
        named |= _named_in(variables.get("TASKYARD_MCP_CONFIG", ""))
    read = re.compile("|".join(patterns)).fullmatch
    return {name: value for name, value in variables.items() if name in named or read(name)} | {NO_DOTENV: "1"}


def _named_in(bridge_file: str) -> set[str]:
    """The variables that the bridge's file names, as `${NAME}` or in another host's way."""
    try:
        text = read_text(Path(os.path.expanduser(bridge_file.strip())))  # noqa: PTH111 (Path's raises for an unknown user)
    except TaskyardError:
        return set()  # The bridge says what is wrong with its file.
    found = _PLACEHOLDER.findall(text)
    names = {re.sub(r"\W", "_", name).upper() if kind == "input" else name or bare for kind, name, bare in found}
    return names | {name for values in _NAMING_KEY.findall(text) for name in re.findall(r"\w+", " ".join(values))}
