"""Puts one entry, as any host writes it, into the keys of `Entry`.

The address is `url`, `serverUrl` or `httpUrl`. With no `type`, it is tried as streamable HTTP, and then as the older
SSE. Headers come from `headers`, `http_headers`, `env_http_headers` and `bearer_token_env_var`. Variables come from
`env`, `environment` and `envFile`, and `env_vars` names those to pass on. A null takes one out. `command` may be a list
or a whole line. Case and separators do not count in a key.
"""

import difflib
import re
import shlex
import shutil
from collections.abc import Callable
from typing import Any

from taskyard.providers import normalize_name
from taskyard_bridge.config.keys import Unread, names_in
from taskyard_bridge.config.restrictions import RESTRICTS, tool_filter

_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "https", "streamablehttp", "streamable", "httpstream"), "http"),
    "sse": "sse",
    **dict.fromkeys(("", "remote", "url", "auto", "a2a"), ""),
}
_ONLY_DESCRIBE = (
    "name",
    "id",
    "description",
    "title",
    "displayName",
    "icon",
    "version",
    "gallery",
    "source",
    "bundled",
)
_ONLY_GRANT = ("autoApprove", "alwaysAllow", "autoApprovedTools", "trust")
_OURS = ("risk", "trustAnnotations", "expect", "idempotent")
_PLACEHOLDER = re.compile(
    r"(?i)<[\w .-]+>\Z|\byour[_ -]\w|[_ -]here\Z|\breplace[_ -]?(me|with)|\bchange[_-]?me\b|/path/to/"
)


class OwnKeyError(ValueError):
    """A mistake in one of Taskyard's own keys, which no other host would have caught."""


def translated(keys: Unread, warn: Callable[[str], None]) -> dict[str, Any]:
    """The entry's fields, with `${...}` still in them. Raises ValueError if it cannot be used."""
    if misplaced := [key for key in _OURS if key in keys.left]:
        raise OwnKeyError(f'put {misplaced[0]} inside "taskyard": {{...}}')
    for nested in ("transport", "command"):  # Continue and Zed
        if isinstance(keys.left.get(nested), dict):
            inner = keys.left.pop(nested)
            keys.left |= Unread({"command" if key == "path" else key: value for key, value in inner.items()}).left
    kind = keys.take("type", "transportType", "transport") or ""
    if (transport := _TRANSPORTS.get(normalize_name(str(kind)))) is None:
        raise ValueError(f"its type is {str(kind)[:40]!r}, and the bridge has stdio, http and sse")
    fields = {
        "type": transport,
        "url": keys.take("httpUrl", "url", "serverUrl", "uri", "baseUrl"),
        "headers": _headers(keys),
        "env": _environment(keys),
        "envFile": keys.take("envFile"),
        "cwd": keys.take("cwd", "workingDirectory", "workingDir"),
        "taskyard": keys.take("taskyard"),
        "toolFilter": tool_filter(keys),
        **_command(keys.take("command", "cmd"), keys.take("args", "arguments")),
    }
    if fields["url"] and fields.get("command") and transport:
        del fields["url" if transport == "stdio" else "command"]
    if isinstance(fields.get("url"), str):
        fields["url"] = fields["url"].strip()
    _check_rest(keys, warn)
    _check_placeholders(fields, warn)
    return {name: value for name, value in fields.items() if value is not None}


def _command(command: Any, args: Any) -> dict[str, Any]:
    if isinstance(args, str):
        args = _words(args)
    if isinstance(command, str) and not args and not shutil.which(command) and " " in command.strip():
        # Cursor takes a whole command line. A path with a space in it is not one.
        first, *rest = _words(command)
        command = [first, *rest] if "${" in first or "/" not in first or shutil.which(first) else command
    if not isinstance(args, list | None) or not isinstance(command, str | list):
        return {"command": command, "args": args}
    words = [*(command if isinstance(command, list) else [command.strip()]), *(args or [])]
    if len(words) > 2 and f"{words[0]} {words[1]}".lower() in ("cmd /c", "cmd.exe /c"):  # Only Windows needs it.
        return _command(words[2], words[3:])
    words = [str(word).lower() if isinstance(word, bool) else word for word in words]
    if re.fullmatch(r"(?i)[\w-]+\.(cmd|exe)", str(words[0])) and not shutil.which(words[0]):
        words[0] = words[0][:-4]
    return {"command": words[0], "args": words[1:]}


def _words(line: str) -> list[str]:
    if "\\" in line:
        return [line]  # A path of Windows, whose backslashes would be lost.
    return shlex.split(line)


def _environment(keys: Unread) -> Any:
    given = _mapping(keys.take("env", "environment", "envs"), "=")
    passed = [name for value in keys.take_all("envVars", "envKeys") for name in names_in(value, "env_vars")]
    return {name: f"${{{name}:-}}" for name in passed} | given if isinstance(given, dict) else given


def _headers(keys: Unread) -> Any:
    headers = _mapping(keys.take("headers", "httpHeaders"), ":")
    if not isinstance(headers, dict):
        return headers
    for options in keys.take_all("requestOptions", "requestInit"):
        inner = Unread(options if isinstance(options, dict) else {})
        headers |= _mapping(inner.take("headers"), ":")
        keys.left |= inner.left
    if isinstance(named := keys.take("envHttpHeaders"), dict):
        headers |= {header: f"${{{variable}}}" for header, variable in named.items()}
    variable = keys.take("bearerTokenEnvVar")
    if token := f"${{{variable}}}" if variable else keys.take("bearerToken", "authorizationToken"):
        headers["Authorization"] = f"Bearer {token}"
    return {name: str(v).lower() if isinstance(v, bool) else v for name, v in headers.items() if v not in (None, "")}


def _mapping(given: Any, separator: str) -> Any:
    """An object of names and values, which may be a list of `NAME=value` or of objects with a name and a value."""
    if isinstance(given, list) and all(isinstance(each, str) and separator in each for each in given):
        return dict(each.split(separator, 1) for each in given)
    if isinstance(given, list) and all(isinstance(each, dict) and {"name", "value"} <= each.keys() for each in given):
        return {str(each["name"]): each["value"] for each in given}
    return given or {}


def _check_rest(keys: Unread, warn: Callable[[str], None]) -> None:
    keys.take_all(*_ONLY_DESCRIBE, *_ONLY_GRANT)
    unread = [key for key, value in keys.left.items() if value not in ([], {}, "")]
    for key in unread:
        name = normalize_name(key.rpartition(".")[2])
        if _may_restrict(name, keys.left[key]):
            raise ValueError(
                f"{key[:80]} may restrict it, and the bridge cannot enforce that. To run it without, remove it"
            )
        if difflib.get_close_matches(name, ["taskyard"], cutoff=0.8):
            raise OwnKeyError(f"{key[:80]!r} is not a key. Did you mean 'taskyard'?")
    if unread:
        warn(f"these keys have no effect here: {', '.join(key[:80] for key in unread[:20])}.")


def _may_restrict(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        return bool(RESTRICTS.search(name)) and not name.startswith(("always", "auto")) and not name.endswith("reason")
    if re.search("sandbox|only|restrict|disab|block|deny", name):
        return value and not re.search("log|telemetry|cache", name)
    return not value and bool(re.search("allow|permi|enabl.*(tool|write)", name))


def _check_placeholders(fields: dict[str, Any], warn: Callable[[str], None]) -> None:
    if re.search(r"<[\w .-]+>", str(fields.get("url"))):
        raise ValueError("its url still has a placeholder")
    values = {"url": fields.get("url")}
    for part in ("env", "headers", "args"):
        given = fields.get(part)
        items = given.items() if isinstance(given, dict) else enumerate(given) if isinstance(given, list) else ()
        values |= {f"{part}.{name}": value for name, value in items}
    if places := [place[:80] for place, value in values.items() if _PLACEHOLDER.search(str(value)[:200])]:
        warn(f"what looks like a placeholder is used as it stands, in {', '.join(places)}.")
