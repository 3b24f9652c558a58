"""Finds the entries in a file, wherever its host keeps them.

They may be under `mcpServers` (Claude, Cursor, Windsurf, Cline, Gemini CLI, Continue), `servers` or `mcp.servers`
(VS Code), `context_servers` (Zed), `mcp_servers` (Codex), `mcp` (opencode) or `extensions` (Goose), or at the top,
as in a plugin's .mcp.json. Each holds an object by name, or a list of entries with a `name`. One entry alone is
named after its file.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from taskyard.providers import did_you_mean, normalize_name
from taskyard_bridge.config.keys import is_comment

_SECTIONS = ("mcpservers", "contextservers", "modelcontextprotocolservers")
"""These mean the same at any depth, and after a prefix such as `amp.`."""
_PROTOCOLS = {"a2aagents": "a2a", "natstools": "nats"}
_WRAPPERS = ("mcp", "settings", "customizations", "vscode", "experimental", "augmentadvanced")
_ADDRESSES = {"command", "cmd", "url", "uri", "serverurl", "httpurl", "baseurl", "transport"}
_NESTED = {"command": "path", "transport": "type"}
_DEEPEST = 6


class Listed(NamedTuple):
    protocol: str
    name: str
    given: Any


def is_config(document: Any) -> bool:
    """Whether a document was meant to list servers or agents."""
    return bool(list(_sections(document, "", lambda _: None)))


def entries_in(document: Any, default_name: str, warn: Callable[[str], None]) -> list[Listed]:
    """Raises ValueError if the document has no place for any."""
    if not isinstance(document, dict | list):
        raise ValueError('it must hold an object, such as {"mcpServers": {}}')
    if not (sections := list(_sections(document, default_name, warn))) and document:
        known = ("mcpServers", "servers", "a2aAgents", "natsTools")
        hint = next(filter(None, (did_you_mean(str(key), known) for key in document)), "")
        raise ValueError(f"it has none of {', '.join(known)}, and no server at its top.{hint}")
    listed = []
    for protocol, place, section in sections:
        if isinstance(section, dict):
            listed += [Listed(protocol, name, given) for name, given in section.items() if not is_comment(name, given)]
        elif isinstance(section, list):
            listed += [_named(protocol, given, f"server-{number}") for number, given in enumerate(section, 1)]
        elif section:
            warn(f"{place} is not read, since it must be an object or a list.")
    return listed


def _sections(document: Any, default_name: str, warn: Callable[[str], None]) -> Iterator[tuple[str, str, Any]]:
    """Each object or list of entries, with its protocol and its place."""
    if isinstance(document, dict) and (wrapped := list(_wrapped(document, (), warn))):
        yield from wrapped
    elif _is_entry(document):
        yield "mcp", "", {str(document.get("name") or default_name): document}
    elif _has_entries(document):
        yield "mcp", "", document


def _wrapped(
    document: dict[str, Any], above: tuple[str, ...], warn: Callable[[str], None]
) -> Iterator[tuple[str, str, Any]]:
    for key, value in document.items():
        name, place = normalize_name(key), (*above, key)
        if is_comment(key, value) or key.startswith("_") or len(place) > _DEEPEST:
            continue
        in_mcp = not above or normalize_name(above[-1]) == "mcp"
        if name in (*_SECTIONS, *_PROTOCOLS) or normalize_name(key.partition(".")[2]) in _SECTIONS:
            # A snippet is often pasted, wrapper and all, into the section.
            inner = {each for each in value if normalize_name(each) in _SECTIONS} if isinstance(value, dict) else set()
            if inner:
                yield from _wrapped({each: value[each] for each in sorted(inner)}, place, warn)
                value = {each: given for each, given in value.items() if each not in inner}
            yield _PROTOCOLS.get(name, "mcp"), ".".join(place), value
        elif _is_entry(value) and not above:
            continue
        elif (name == "servers" and in_mcp) or (name in ("mcp", "extensions") and _has_entries(value)):
            yield "mcp", ".".join(place), value
        elif isinstance(value, dict) and name in _WRAPPERS:
            yield from _wrapped(value, place, warn) if value or name != "mcp" else [("mcp", key, {})]
        elif isinstance(value, dict):
            for _, inside, section in _wrapped(value, place, warn):
                if _has_entries(section):
                    warn(f"{inside[:200]} is not read. To use its servers, move them to mcpServers at the top.")


def _is_entry(value: Any) -> bool:
    # An object under `command` or `transport` may be Zed's or Continue's, or a server that only has that name.
    return isinstance(value, dict) and any(
        normalize_name(key) in _ADDRESSES and (not isinstance(given, dict) or _NESTED.get(key) in given)
        for key, given in value.items()
    )


def _has_entries(section: Any) -> bool:
    values = section.values() if isinstance(section, dict) else section if isinstance(section, list) else ()
    return any(map(_is_entry, values))


def _named(protocol: str, given: Any, default: str) -> Listed:
    if isinstance(given, dict) and len(given) == 1 and not _is_entry(given) and _has_entries(given):
        return Listed(protocol, *next(iter(given.items())))
    name = given.get("name") or given.get("id") if isinstance(given, dict) else None
    return Listed(protocol, str(name or default), given)
