"""Fills in `${NAME}` and the other hosts' forms of it.

`${env:NAME}`, `{env:NAME}` and `${{ secrets.NAME }}` read the environment too, and `${input:api-key}` reads API_KEY,
or else that input's default. `{file:path}` is a file's text. `${userHome}` is the home folder, and
`${workspaceFolder}` is the file's folder, or the one above a folder such as .vscode. `$${` is a literal `${`.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from taskyard.providers import read_text
from taskyard_bridge.config.entries import INHERITED

_VARIABLE = re.compile(
    r"\$\$\{"
    r"|\$\{\{\s*secrets\.(?P<secret>\w+)\s*\}\}"
    r"|\$\{(?:(?P<kind>env|localEnv|input|config|command):)?(?P<name>[\w.-]+|/)(?::-(?P<default>[^}]*))?\}"
    r"|\{env:(?P<braced>\w+)\}|\$?\{file:(?P<file>[^}]+)\}"
    r"|(?<![^\s=:])(?:\$(?P<bare>[A-Z_][A-Z0-9_]*)(?![^\s/:@])|%(?P<windows>(?![0-9A-F]{2}%)[A-Z_][A-Z0-9_]*)%)"
)
_HOSTS_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".roo", ".kiro", ".amazonq", ".devcontainer")


class NotHereError(ValueError):
    """An entry needs a variable, a file or a program that this machine lacks. It may be right for another."""


class Variables:
    """Fills in the values of one entry."""

    def __init__(self, folder: Path, inputs: Any, warn: Callable[[str], None]) -> None:
        """`inputs` are those of a file of VS Code's, which would ask a person for them."""
        self.used: set[str] = set()
        """The values that were put in, which may be secrets."""
        self._folder = folder
        self._warn = warn
        listed = [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []
        self._defaults = {str(each.get("id")): str(each["default"]) for each in listed if "default" in each}
        workspace = folder.parent if folder.name in _HOSTS_FOLDERS else folder
        self._editors = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
        }
        self._unless_set = dict.fromkeys(("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "extensionPath"), str(workspace))

    def fill(self, value: Any, *, bare: bool = False) -> Any:
        """With `bare`, `$NAME` and `%NAME%` count too, where the variable is set."""
        if isinstance(value, dict):
            return {key: self.fill(item, bare=bare) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, bare=bare) for item in value]
        return _VARIABLE.sub(lambda found: self._value(found, bare), value) if isinstance(value, str) else value

    def _value(self, found: re.Match[str], bare: bool) -> str:
        if found["file"]:
            return self._use(read_text(self._folder / Path(found["file"]).expanduser()).strip())
        if name := found["bare"] or found["windows"]:
            if bare and name in os.environ:
                return self._variable(name)
            if bare:  # It may be a password, so it is not shown.
                self._warn("a value has $NAME or %NAME%, and is used as it stands, since no such variable is set.")
            return found[0]
        kind, name, default = found["kind"], found["name"] or found["braced"] or found["secret"], found["default"]
        if name is None:
            return "${"
        if kind in ("config", "command"):
            raise ValueError(f"only an editor can fill in {found[0][:80]}")
        if not kind and name in self._editors:
            return self._editors[name]
        if kind == "input":
            name, default = re.sub(r"\W", "_", name).upper(), self._defaults.get(name, default)
        default = self._unless_set.get(name) if default is None else default
        if default is not None and not os.environ.get(name):
            return default
        if name not in os.environ:
            raise NotHereError(f"{found[0]} needs the variable {name}, which is not set")
        return self._variable(name)

    def _variable(self, name: str) -> str:
        return os.environ[name] if name in INHERITED else self._use(os.environ[name])

    def _use(self, value: str) -> str:
        self.used.add(value.strip())
        return value
