"""The file that TASKYARD_MCP_CONFIG names: other programs' `mcpServers`, with our own keys under `taskyard`."""

import io
import os
import re
import shutil
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import pydantic
from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from taskyard import TaskyardError
from taskyard.providers import did_you_mean, normalize_name, parse_document, read_text

Risk = Literal["low", "medium", "high"]

INHERITED = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")
"""All that a child gets of the bridge's environment, unless its entry names more."""

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(env|input):)?([\w.-]+|/)(?::-([^}]*))?\}")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SECRET_CHARS = 6
CREDENTIAL_CHARS = 12
"""A shorter one, such as the password `postgres`, may be an ordinary word of an output."""
_NAMES_A_CREDENTIAL = re.compile(r"(?i)(?:key|token|secret|password|[_-]pass|[_-]pat|authorization|cookie)$")


class _Strict(BaseModel):
    """A part of the file under `taskyard`, where an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, given: Any) -> Any:
        known = [to_camel(name) for name in cls.model_fields]
        if isinstance(given, dict) and (unknown := [key for key in given if key not in known]):
            hint = did_you_mean(unknown[0], known) or f" The keys are: {', '.join(known)}."
            raise ValueError(f"{unknown[0]!r} is not a key.{hint}")
        return given


class Auth(_Strict):
    token: str = ""
    token_file: str = ""
    token_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    scope: str = ""
    audience: str = ""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = {name for name, value in self if value} - ({"scope", "audience"} if self.token_url else set())
        client = {"token_url", "client_id"}
        if given not in ({"token"}, {"token_file"}, client | {"client_secret"}, client | {"token_file"}):
            raise ValueError("give token, or tokenFile, or tokenUrl and clientId with clientSecret or tokenFile")
        if self.token_url:
            _check_url(self.token_url)
        return self


class _CommonOptions(_Strict):
    """The options that the operator may set for one tool, or for all of a server's."""

    risk: Annotated[
        Risk | None, pydantic.BeforeValidator(lambda risk: risk.lower() if isinstance(risk, str) else risk)
    ] = None
    idempotent: bool | None = None
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    text: Literal["match", "never", "default", "model"] | None = None


class ToolOptions(_CommonOptions):
    examples: Annotated[list[str], Field(max_length=50)] = []


class Options(_CommonOptions):
    trust_annotations: bool = False
    expect: list[str] = []
    tools: dict[str, ToolOptions] = {}
    auth: Auth | None = None
    skills: bool = False


class Entry(BaseModel):
    """One server or agent. Keys that we do not know are another program's."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    name: str
    protocol: Literal["mcp", "a2a"]
    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str | bool | None] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    disabled_tools: list[str] = []
    options: Options = Field(Options(), alias="taskyard")
    _secrets: set[str] = pydantic.PrivateAttr(default_factory=set)
    _credentials: set[str] = pydantic.PrivateAttr(default_factory=set)

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.protocol == "a2a" and (not self.url or self.options.skills or self.options.trust_annotations):
            raise ValueError("an A2A agent needs a url, and takes neither skills nor trustAnnotations")
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.command and self.options.auth:
            raise ValueError("auth is for a url. A command takes its keys in env")
        if self.url:
            _check_url(self.url)
        self.headers = {name: value.strip() for name, value in self.headers.items()}
        if bad := [name for name, value in self.headers.items() if not re.fullmatch(r"[ -~]*", name + value)]:
            raise ValueError(f"the header {bad[0]!r} has a line break, or a character that is not ASCII")
        return self

    @property
    def secrets(self) -> set[str]:
        """Text to keep out of logs and errors. Tokens join it as they are issued."""
        return self._secrets

    @property
    def credentials(self) -> set[str]:
        """The secrets to keep out of outputs too. The others may be plain settings, such as a path or a time zone."""
        return self._credentials

    @property
    def environment(self) -> dict[str, str]:
        given = {name: os.environ[name] for name in INHERITED if name in os.environ} | self.env
        return {name: str(v).lower() if isinstance(v, bool) else v for name, v in given.items() if v is not None}


def read_config(path: Path) -> list[Entry]:
    text = read_text(path)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    document = parse_document(text, str(path) if is_yaml or path.suffix.lower() == ".json" else f"{path} as .json")
    entries: dict[str, Entry] = {}
    place = ""
    try:
        for protocol, name, given in _listed(document):
            place = f", {name[:80]}"
            if not isinstance(given, dict):
                raise ValueError("it must be an object")
            if str(given.get("disabled")).lower() == "true" or str(given.get("enabled")).lower() == "false":
                continue
            if not normalize_name(name) or len(name) > 60:
                raise ValueError("a name needs a letter or a digit, and has at most 60 characters")
            if other := entries.get(normalize_name(name)):
                raise ValueError(f"it is named like {other.name}, since case and separators do not count")
            entries[normalize_name(name)] = _entry(protocol, name, given, path.absolute().parent)
    except pydantic.ValidationError as error:
        # Its own text would quote the values.
        first = error.errors()[0]
        where, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        problem = f"{where}: {cause}" if where else cause
    except ValueError as error:
        problem = str(error)
    else:
        return list(entries.values())
    raise TaskyardError("invalid_input", f"{path}{place}: {problem}{'' if problem[-1] in '.?' else '.'}")


def _listed(document: Any) -> list[tuple[str, str, Any]]:
    if not isinstance(document, dict):
        raise ValueError('it must hold an object, such as {"mcpServers": {}}')
    if isinstance(document.get("mcp"), dict):  # VS Code's settings.json
        document = document | document["mcp"]
    sections = {"mcpServers": "mcp", "servers": "mcp", "a2aAgents": "a2a"}
    if not sections.keys() & document.keys():
        hint = next(filter(None, (did_you_mean(key, sections) for key in document)), "")
        raise ValueError(f"it has none of {', '.join(sections)}.{hint}")
    listed = []
    for key, protocol in sections.items():
        section = document.get(key) or {}
        if isinstance(section, dict):
            listed += [(protocol, name, given) for name, given in section.items()]
        elif isinstance(section, list) and all(isinstance(each, dict) and "name" in each for each in section):
            listed += [(protocol, str(each["name"]), each) for each in section]
        else:
            raise ValueError(f"{key} must be an object, or a list of objects that each have a name")
    return listed


def _entry(protocol: str, name: str, given: dict[str, Any], folder: Path) -> Entry:
    secrets: set[str] = set()
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    editors = {"workspaceFolder": str(workspace), "userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}

    def expand_all(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expand_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(expand_all, value))
        return _VARIABLE.sub(expand, value) if isinstance(value, str) else value

    def expand(found: re.Match[str]) -> str:
        kind, variable, default = found.groups()
        if variable is None:
            return "${"
        if not kind and variable in editors:
            return editors[variable]
        if kind == "input":  # VS Code would ask a person.
            variable = re.sub(r"\W", "_", variable).upper()
        if default is not None and not os.environ.get(variable):
            return default
        if variable not in os.environ:
            raise ValueError(f"{found[0]} needs the variable {variable}, which is not set")
        if variable not in INHERITED:
            secrets.add(os.environ[variable].strip())
        return os.environ[variable]

    if misplaced := [key for key in ("risk", "trustAnnotations", "expect") if key in given]:
        raise ValueError(f'put {misplaced[0]} inside "taskyard": {{...}}')
    keys = {"serverUrl", "httpUrl", "url", *(field.alias for field in Entry.model_fields.values())}
    read = {key: value for key, value in given.items() if key in keys and value is not None}
    entry = Entry.model_validate(expand_all(read) | {"name": name, "protocol": protocol})
    auth = entry.options.auth
    if auth and auth.token_file:
        auth.token_file = str(folder / Path(auth.token_file).expanduser())
    if entry.command:
        _locate(entry, folder)
    _find_secrets(entry, secrets)
    return entry


def _find_secrets(entry: Entry, secrets: set[str]) -> None:
    """Fill in the entry's secrets and credentials. `secrets` are the values that `${...}` put into it."""
    auth = entry.options.auth
    url = urlsplit(entry.url)
    secrets.update(value for name, value in entry.env.items() if isinstance(value, str) and name not in INHERITED)
    secrets.update(value.rpartition(" ")[2] for value in entry.headers.values())
    secrets.update((auth.token.strip(), auth.client_secret) if auth else ())
    secrets.update([url.query, unquote(url.password or ""), *(value for _, value in parse_qsl(url.query))])
    secrets.update(_URL_PASSWORD.findall(" ".join([entry.url, *entry.args, *secrets])))
    entry.secrets.update(secret for secret in secrets if len(secret) >= _SECRET_CHARS)
    named = [*entry.env.items(), *parse_qsl(url.query)]
    named += ((name, value.rpartition(" ")[2]) for name, value in entry.headers.items())
    credentials = {value for name, value in named if isinstance(value, str) and _NAMES_A_CREDENTIAL.search(name)}
    credentials.update(_URL_PASSWORD.findall(" ".join([entry.url, *entry.args, *secrets])))
    credentials.update((auth.token.strip(), auth.client_secret) if auth else ())
    entry.credentials.update(each for each in credentials if len(each) >= CREDENTIAL_CHARS)


def _locate(entry: Entry, folder: Path) -> None:
    """Read a command's `envFile`, and make its folder and its program absolute paths."""
    if entry.env_file:
        text = read_text(folder / Path(entry.env_file).expanduser())
        entry.env = {**dotenv_values(stream=io.StringIO(text), interpolate=False), **entry.env}
    cwd = folder / Path(entry.cwd).expanduser() if entry.cwd else Path.cwd()
    if not cwd.is_dir():
        raise ValueError(f"cwd is {cwd}, which is not a folder")
    command = str(cwd / Path(entry.command).expanduser()) if os.sep in entry.command else entry.command
    if not (program := shutil.which(command, path=entry.environment.get("PATH"))):
        first, *rest = entry.command.split() or [""]
        raise ValueError(f"cannot find the program {first!r}" + (" with its arguments. Put them in args" * bool(rest)))
    entry.cwd, entry.command = str(cwd), program


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    raise ValueError("a url must be of the form https://host/path, or the same with http")
