"""What a host's keys forbid: a server, or some of its tools. They hold here too.

A tool that a rule denies is left out, even if a later rule allows it.

An entry is off with `"disabled": true` or `"enabled": false`. `disabledTools`, `excludeTools` and `blockedTools` leave
tools out, and `includeTools`, `enabled_tools` and `allowedTools` keep only those named. A name may have `*`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from taskyard.providers import normalize_name
from taskyard_bridge.config.keys import Unread, names_in, switch

RESTRICTS = re.compile(
    r"allow|den(y|ied)|block|exclu|inclu|disab|enabl|restrict|permi|sandbox|only|filter|polic|forbid|whitelist|blacklist"
    r"|hidden|ignore|roots"
)
"""Finds the normalized keys that may forbid something."""
_LEFT_OUT = ("disabledTools", "excludeTools", "excludedTools", "blockedTools", "deniedTools", "disallowedTools")
_KEPT = ("includeTools", "includedTools", "enabledTools", "allowedTools")
_SERVERS_LEFT_OUT = (
    "mcp.excluded",
    "excludeMCPServers",
    "disabledMcpjsonServers",
    "disabledMcpServers",
    "disabledServers",
    "deniedMcpServers",
)
_SERVERS_KEPT = ("mcp.allowed", "allowMCPServers", "allowedMcpServers")
_TOOLS_LEFT_OUT = ("excludeTools", "tools.exclude", "disabledTools", "disallowedTools", "permissions.deny")
_QUALIFIED = ("{1}", "{0}_{1}", "{0}__{1}", "mcp_{0}_{1}", "mcp__{0}__{1}", "mcp__{0}", "@{0}/{1}", "Mcp({0}:{1})")
"""How hosts name a server's tool."""


@dataclass
class ToolFilter:
    """Names, which may have `*`. A tool must be in every list of `kept`, and not in `left_out`."""

    left_out: list[str] = field(default_factory=list)
    kept: list[list[str]] = field(default_factory=list)
    qualified: list[str] = field(default_factory=list)
    """The whole file's rules, which leave out a tool by its server's name and its own."""

    def admits(self, server: str, tool: str) -> bool:
        forms = [form.format(server, tool) for form in _QUALIFIED]
        return (
            not any(matches(tool, name) for name in self.left_out)
            and not any(fnmatchcase(form, rule) for rule in self.qualified for form in forms)
            and all(any(fnmatchcase(tool, name) for name in names) for names in self.kept)
        )


def matches(name: str, pattern: str) -> bool:
    """Whether a rule that forbids is about a name. In doubt it is, so case and separators do not count."""
    return fnmatchcase(name, pattern) or ("*" not in pattern and normalize_name(name) == normalize_name(pattern))


def is_off(keys: Unread) -> bool:
    states = [switch(value, "disabled") for value in keys.take_all("disabled", "disable", "isDisabled")]
    states += [not switch(value, "enabled") for value in keys.take_all("enabled", "enable", "active", "isActive")]
    return any(states)


def tool_filter(keys: Unread) -> ToolFilter:
    found = ToolFilter()
    for key in _LEFT_OUT:
        found.left_out += [name for value in keys.take_all(key) for name in _tool_names(value, key)]
    for key in _KEPT:
        found.kept += [_tool_names(value, key) for value in keys.take_all(key)]
    if available := keys.take("availableTools"):  # In Goose, an empty one means all.
        found.kept.append(_tool_names(available, "available_tools"))
    for tools in keys.take_all("tools"):
        if not isinstance(tools, dict):
            found.kept.append(_tool_names(tools, "tools"))
            continue
        for name, value in tools.items():
            if not isinstance(value, dict):
                is_left_out = not switch(value, f"tools.{name[:80]}")
            else:
                is_left_out = is_off(own := Unread(value))
                keys.left |= {f"tools.{name}.{key}": given for key, given in own.left.items()}
            found.left_out += [name] * is_left_out
    return found


def _tool_names(value: Any, key: str) -> list[str]:
    return [name.partition("(")[0] for name in names_in(value, key)]  # Gemini allows `name(arguments)`.


class FileRules:
    """What the keys outside the entries forbid. Raises ValueError for one that cannot be read."""

    def __init__(self, document: Any, names: set[str], warn: Callable[[str], None]) -> None:
        """`names` are the entries', which may stand at the top of the file."""
        keys = Unread(dict(_flattened(document, names)))
        self._left_out = [(key, _server_names(value, key)) for key in _SERVERS_LEFT_OUT for value in keys.take_all(key)]
        self._kept = [(key, _server_names(value, key)) for key in _SERVERS_KEPT for value in keys.take_all(key)]
        self.tools = [rule for key in _TOOLS_LEFT_OUT for value in keys.take_all(key) for rule in names_in(value, key)]
        for key, value in keys.left.items():
            section, _, rule = key.partition(".")
            if (section, value) in (("tools", False), ("permission", "deny")):  # opencode
                self.tools.append(rule.removesuffix(".*") or "*")
            elif value not in ([], {}, "") and _may_restrict(key, value):
                warn(f"{key[:200]} has no effect here. To keep a caller from a tool, use the policy.")

    def forbidding(self, server: str) -> str | None:
        """The key that turns a server off, if one does."""
        against = [key for key, names in self._left_out if any(matches(server, name) for name in names)]
        against += [key for key, names in self._kept if not any(fnmatchcase(server, name) for name in names)]
        return next(iter(against), None)


def _flattened(document: Any, names: set[str], above: str = "", depth: int = 8) -> Iterator[tuple[str, Any]]:
    for key, value in document.items() if isinstance(document, dict) else ():
        is_section = normalize_name(above).endswith(("servers", "a2aagents", "natstools"))
        is_section |= above in ("", "mcp.", "extensions.")
        if key in names and is_section and above.count(".") < 5 and "profiles" not in above:
            continue
        if isinstance(value, dict) and depth:
            yield from _flattened(value, names, f"{above}{key}.", depth - 1)
        else:
            yield above + key, value


def _may_restrict(key: str, value: Any) -> bool:
    """Whether a key that is not read may forbid something. An editor's settings have hundreds on other things."""
    name = normalize_name(key)
    if name.endswith(("mcpservers", "contextservers", "a2aagents", "natstools")) and not RESTRICTS.search(name):
        return False
    is_about_tools = re.search("mcp|tool|server|permission|sandbox", name) or "." not in key
    is_limit = RESTRICTS.search(name) or value is False or name in ("tools", "toolscore", "coretools", "chatmcpaccess")
    return bool(is_about_tools and is_limit and (value is not False or re.search("mcp|tool|server", name)))


def _server_names(value: Any, key: str) -> list[str]:
    if isinstance(value, list):
        value = [each.get("serverName", each) if isinstance(each, dict) else each for each in value]
    return names_in(value, key)
