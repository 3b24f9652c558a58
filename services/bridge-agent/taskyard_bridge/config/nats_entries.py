"""An entry of `natsTools`: one subject, or a micro service. No other host reads these, so every key is checked."""

import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from taskyard.providers import normalize_name
from taskyard_bridge.config.dialects import OwnKeyError
from taskyard_bridge.config.entries import CREDENTIAL_CHARS, SECRET_CHARS, Entry, Strict, ToolOptions, check_tool
from taskyard_bridge.config.keys import Unread, is_comment
from taskyard_bridge.config.restrictions import tool_filter
from taskyard_bridge.config.variables import NotHereError, Variables

_SUBJECT_BYTES = 1024
_RESERVED = ("taskyard", "_taskyard", "_inbox", "_r_", "_gr_")
_FILES = ("credentials", "ca", "cert", "key")
_ONLY_FOR_A_TOOL = ("description", "input_schema", "output_schema", "examples")

_Texts = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class _AnySpelling(Strict):
    @classmethod
    def _respelled(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = {normalize_name(name): to_camel(name) for name in cls.model_fields}
        keys = {key: known.get(normalize_name(key), key) for key in given if not is_comment(key, given[key])}
        if len(set(keys.values())) < len(keys):
            raise ValueError("a key is given twice, in two spellings")
        return {name: given[key] for key, name in keys.items() if given[key] is not None}


class Server(_AnySpelling):
    """Where a service is, and how to log in there. Entries for which it is the same share a connection."""

    model_config = ConfigDict(frozen=True)

    url: str = ""
    token: str = ""
    user: str = ""
    password: str = ""
    credentials: str = ""
    ca: str = ""
    cert: str = ""
    key: str = ""
    inbox_prefix: str = ""
    """In place of `_INBOX`, for a login that may take replies only under a prefix."""


class NatsToolOptions(ToolOptions, _AnySpelling):
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    examples: _Texts = Field(default=[], max_length=50)
    scope: str | None = None
    secret: _Texts = Field(default=[])
    retries: Annotated[int, Field(ge=0, le=100)] | None = None
    allow_empty: bool | None = None

    def declared(self) -> dict[str, Any]:
        """The options of `Tool` that only a NATS entry can set."""
        found = self.model_dump(include={"description", "input_schema", "output_schema", "scope", "secret", "retries"})
        return {name: value for name, value in found.items() if value not in (None, [])}


class _Keys(NatsToolOptions, Server):
    """All that an entry may hold."""

    subject: str = ""
    service: str = ""
    expect: _Texts = Field(default=[])
    tools: dict[str, NatsToolOptions] = Field(default={})

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.subject) == bool(self.service):
            raise ValueError("give either a subject, or the name of a micro service as service")
        if self.subject and (self.tools or self.expect):
            raise ValueError("tools and expect are for a service, and a subject is one tool")
        if self.service and (own := [name for name in _ONLY_FOR_A_TOOL if getattr(self, name)]):
            raise ValueError(f"{own[0]} is for one endpoint, so put it under tools, by that endpoint's name")
        if sum(map(bool, (self.token, self.user, self.credentials))) > 1 or bool(self.user) != bool(self.password):
            raise ValueError("give token, or user and password, or credentials")
        if self.key and not self.cert:
            raise ValueError("key needs cert")
        return self


class NatsEntry(Entry):
    subject: str
    service: str
    server: Server
    common: NatsToolOptions
    """The entry's own options. Each endpoint of a service has those that it does not set."""

    def _check_address(self) -> None:
        if self.subject:
            check_subject(self.subject)
        elif not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", self.service):
            raise ValueError("service: the name of a micro service has only letters, digits, - and _")
        if self.server.inbox_prefix and not _is_subject(self.server.inbox_prefix):
            raise ValueError("inboxPrefix must be a subject, with no space or wildcard")
        if self.server.url and not all(map(_is_address, self.server.url.split(","))):
            raise ValueError("a url must be of the form nats://host:4222, or the same with tls")

    def options_of(self, tool: str) -> NatsToolOptions:
        own = self.options.tools.get(tool, NatsToolOptions())
        given = own.model_dump(exclude_unset=True)
        return self.common.model_copy(update=given | {"secret": [*self.common.secret, *given.get("secret", ())]})


def nats_entry(name: str, keys: Unread, folder: Path, variables: Variables) -> NatsEntry:
    """Raises NotHereError for what this machine lacks, and another ValueError for a mistake."""
    if isinstance(keys.left.get("taskyard"), dict):  # As an MCP server's entry has them.
        nested = keys.left.pop("taskyard")
        if twice := nested.keys() & keys.left.keys():
            raise OwnKeyError(f'{min(twice)} is given both inside and outside "taskyard"')
        keys.left |= nested
    tools = keys.take("tools")  # Here it holds options, and is no filter.
    keys.take_all("name", "id")
    admitted = tool_filter(keys)
    given = _Keys.model_validate(keys.left | {"tools": tools})
    common = NatsToolOptions.model_construct(**{key: getattr(given, key) for key in NatsToolOptions.model_fields})
    # Before any variable is missed, so that a mistake here shows on every machine.
    if given.subject:
        check_tool(name=name, **with_exclusive_input(common.declared(), common.exclusive))
        if "{" not in given.subject:
            check_subject(given.subject)
    for each in (common, *given.tools.values()):
        check_tool(**each.declared())
    server = {}
    for key in Server.model_fields:
        server[key] = variables.fill(written := getattr(given, key), bare=True).strip()
        if written and not server[key]:  # An empty url would mean another server: the mesh's.
            raise NotHereError(f"its {key} is empty, once variables are filled in")
    for key in filter(server.get, _FILES):
        server[key] = str(folder / Path(server[key]).expanduser())
        if not Path(server[key]).is_file():
            raise NotHereError(f"{key} is {server[key]}, which is not a file")
    entry = NatsEntry.model_validate(
        {
            "name": name,
            "protocol": "nats",
            "subject": variables.fill(given.subject),
            "service": variables.fill(given.service),
            "server": Server.model_validate(server),
            "common": common,
            "toolFilter": admitted,
            "taskyard": given.model_dump(include={"risk", "idempotent", "timeout", "text", "rate", "exclusive"})
            | {"expect": given.expect, "tools": given.tools or ({name: common} if given.subject else {})},
        }
    )
    in_url = [unquote(login.rpartition(":")[2]) for login in re.findall(r"([^/,@\s]+)@", entry.server.url)]
    secrets = [entry.server.token, entry.server.password, *in_url]
    entry.secrets.update(each for each in secrets if len(each) >= SECRET_CHARS)
    entry.credentials.update(each for each in secrets if len(each) >= CREDENTIAL_CHARS)
    return entry


def with_exclusive_input(options: dict[str, Any], exclusive: str | None) -> dict[str, Any]:
    """A tool's options with `exclusive`. If it has no schema, it gets one that names that input."""
    if not exclusive:
        return options
    schema = options.get("input_schema") or {"type": "object", "properties": {exclusive: {}}, "required": [exclusive]}
    return options | {"exclusive": exclusive, "input_schema": schema}


def check_subject(subject: str) -> None:
    """Raise ValueError unless a caller's input may be sent there."""
    if not _is_subject(subject):
        raise ValueError(
            f"the subject {subject[:80]!r} must be words with dots between them, with no space and no wildcard, "
            f"in up to {_SUBJECT_BYTES:,} bytes"
        )
    if subject.startswith("$") or subject.partition(".")[0].lower() in _RESERVED:
        raise ValueError(f"the subject {subject[:80]!r} belongs to the mesh or to NATS itself")


def _is_subject(text: str) -> bool:
    is_plain = text.isprintable() and not re.search(r"[\s*>]", text)
    return is_plain and all(text.split(".")) and len(text.encode()) <= _SUBJECT_BYTES


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url.strip())
        return parts.scheme in ("nats", "tls") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
