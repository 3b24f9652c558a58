"""Reads the file. An entry that cannot be used is skipped, and the rest are served."""

import io
import os
import re
import shutil
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic
from dotenv import dotenv_values

from taskyard import TaskyardError
from taskyard.providers import normalize_name, parse_document, read_text
from taskyard_bridge.config.dialects import OwnKeyError, translated
from taskyard_bridge.config.entries import Entry, Options, find_secrets
from taskyard_bridge.config.keys import Unread, is_comment
from taskyard_bridge.config.layouts import Listed, entries_in
from taskyard_bridge.config.nats_entries import nats_entry
from taskyard_bridge.config.restrictions import FileRules, is_off
from taskyard_bridge.config.variables import NotHereError, Variables


@dataclass
class Skipped:
    name: str
    cause: ValueError
    is_needed: bool
    """Whether its `expect` names tools that must exist at start."""

    def __str__(self) -> str:
        return _sentence(f"{self.name[:80]} is skipped: {self.cause}")


@dataclass
class Config:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    off: list[str] = field(default_factory=list)
    """The names of the entries that the file itself turns off."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def read_config(path: Path) -> Config:
    config = Config()
    document = read_file(path, config.warn)
    try:
        listed = entries_in(document, path.name.lstrip(".").partition(".")[0], config.warn)
        rules = FileRules(document, {each.name for each in listed}, config.warn)
    except ValueError as error:
        raise TaskyardError("invalid_input", _sentence(" ".join([f"{path}: {error}", *config.warnings]))) from None
    if any(each.protocol == "nats" for each in listed):  # The numbers in their schemas must be numbers.
        exact = entries_in(read_file(path, as_written=False), "", lambda _: None)
        listed = [each for each in listed if each.protocol != "nats"] + [e for e in exact if e.protocol == "nats"]
    holders = [document, document.get("mcp")] if isinstance(document, dict) else []
    inputs = next((each["inputs"] for each in holders if isinstance(each, dict) and "inputs" in each), None)
    for each in listed:
        if each.given is not inputs or inputs is None:
            _add(config, each, rules, path.absolute().parent, inputs)
    return config


def read_file(path: Path, warn: Callable[[str], None] = lambda _: None, *, as_written: bool = True) -> Any:
    """The file's JSON, YAML or TOML. With `as_written`, a number such as 3.10 stays text, as most values are."""

    def repeated(key: str) -> None:
        if not is_comment(key, ""):
            warn(f"{key[:80]!r} is given twice in one object, and only the last counts.")

    text, suffix = read_text(path), path.suffix.lower()
    if suffix == ".toml":
        try:
            return tomllib.loads(text, parse_float=str if as_written else float)
        except (ValueError, RecursionError) as error:
            raise TaskyardError("invalid_input", f"{path} is not valid TOML: {error}.") from None
    name = str(path) if suffix in (".json", ".yaml", ".yml") else f"{path} as .json"
    if suffix not in (".yaml", ".yml") and re.match(r'\s*"[^"\n]*"\s*:\s*\{', text):
        text = f"{{{text}\n}}"  # A snippet from a README.
    return parse_document(text, name, respelled=str if as_written else float, repeated=repeated)


def _add(config: Config, listed: Listed, rules: FileRules, folder: Path, inputs: Any) -> None:
    name, given = listed.name, listed.given

    def warn(message: str) -> None:
        config.warn(f"{name[:80]}: {message}")

    try:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        if is_off(keys := Unread(given)) or rules.forbidding(name):
            config.off.append(name)
            return
        if not normalize_name(name) or len(name) > 60:
            raise ValueError("a name needs a letter or a digit, and has at most 60 characters")
        if twin := next(
            (other for other in config.entries if normalize_name(other.name) == normalize_name(name)), None
        ):
            raise ValueError(f"it is named like {twin.name}, since case and separators do not count")
        variables = Variables(folder, inputs, warn)
        if listed.protocol == "nats":
            entry = _nats_entry(name, keys, folder, variables)
        else:
            entry = _entry(listed, translated(keys, warn), folder, variables)
    except (ValueError, TypeError, RecursionError) as error:
        own = given.get("taskyard") if isinstance(given, dict) else None
        cause = _plain(error)
        if listed.protocol == "nats":  # All of its keys are our own.
            own, cause = own or given, cause if isinstance(cause, NotHereError) else OwnKeyError(str(cause))
        config.skipped.append(Skipped(name, cause, isinstance(own, dict) and bool(own.get("expect"))))
    else:
        entry.tool_filter.qualified = rules.tools
        config.entries.append(entry)


def _nats_entry(name: str, keys: Unread, folder: Path, variables: Variables) -> Entry:
    try:
        return nats_entry(name, keys, folder, variables)
    except (TaskyardError, OSError, RuntimeError) as error:
        raise NotHereError(str(error)) from None


def _entry(listed: Listed, fields: dict[str, Any], folder: Path, variables: Variables) -> Entry:
    own, args = fields.get("taskyard"), fields.get("args")
    try:
        # Before any variable is missed, so that a mistake here shows on every machine.
        if isinstance(own, dict):
            Options.model_validate({key: value for key, value in own.items() if "${" not in str(value)})
    except pydantic.ValidationError as error:
        raise _plain(error, "taskyard") from None
    is_script = isinstance(args, list) and any(re.fullmatch(r"-\w?c", str(arg)) for arg in args)
    bare = ("command", "cwd", "env", "headers", "url", *["args"] * (not is_script))  # A shell fills in its own.
    try:
        filled = {key: variables.fill(value, bare=key in bare) for key, value in fields.items()}
        entry = Entry.model_validate(filled | {"name": listed.name, "protocol": listed.protocol})
        auth = entry.options.auth
        if auth and auth.token_file:
            auth.token_file = str(folder / Path(auth.token_file).expanduser())
        if entry.command:
            _locate(entry, folder)
    except (TaskyardError, OSError, RuntimeError) as error:  # RuntimeError is for `~` with an unknown user.
        raise NotHereError(str(error)) from None
    find_secrets(entry, variables.used)
    return entry


def _locate(entry: Entry, folder: Path) -> None:
    """Read a command's `envFile`, and make its folder and its program absolute paths."""
    if entry.env_file:
        text = read_text(folder / Path(entry.env_file).expanduser())
        entry.env = {**dotenv_values(stream=io.StringIO(text), interpolate=False), **entry.env}
    cwd = folder / Path(entry.cwd).expanduser() if entry.cwd else Path.cwd()
    if not cwd.is_dir():
        raise NotHereError(f"cwd is {cwd}, which is not a folder")
    command = str(cwd / Path(entry.command).expanduser()) if os.sep in entry.command else entry.command
    if not (program := shutil.which(command, path=entry.environment.get("PATH"))):
        first, *rest = entry.command.split() or [""]
        raise NotHereError(
            f"cannot find the program {first!r}" + (" with its arguments. Put them in args" * bool(rest))
        )
    entry.cwd, entry.command = str(cwd), program


def _plain(error: Exception, *above: str) -> ValueError:
    """An error in our own words. pydantic's would quote the values."""
    if not isinstance(error, pydantic.ValidationError):
        return error if isinstance(error, ValueError) else ValueError(str(error))
    first = error.errors()[0]
    where, cause = ".".join(map(str, (*above, *first["loc"]))), first["msg"].removeprefix("Value error, ")
    return (OwnKeyError if where.startswith("taskyard") else ValueError)(f"{where}: {cause}" if where else cause)


def _sentence(text: str) -> str:
    return text if text[-1] in ".?" else f"{text}."
