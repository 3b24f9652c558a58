"""One server or agent, as the bridge uses it, with our own keys under `taskyard`."""

import os
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import pydantic
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from taskyard import Tool
from taskyard.providers import did_you_mean
from taskyard_bridge.config.restrictions import ToolFilter

Risk = Literal["low", "medium", "high"]

INHERITED = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")
"""All that a child gets of the bridge's environment, unless its entry names more."""

_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
SECRET_CHARS = 6
CREDENTIAL_CHARS = 12
"""A shorter one, such as the password `postgres`, may be an ordinary word of an output."""
_NAMES_A_CREDENTIAL = re.compile(r"(?i)(?:key|token|secret|password|[_-]pass|[_-]pat|authorization|cookie)$")


class Strict(BaseModel):
    """A part of the file under `taskyard`, where an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, given: Any) -> Any:
        known = [to_camel(name) for name in cls.model_fields]
        given = cls._respelled(given) if isinstance(given, dict) else given
        if isinstance(given, dict) and (unknown := [key for key in given if key not in known]):
            hint = did_you_mean(unknown[0], known) or f" The keys are: {', '.join(known)}."
            raise ValueError(f"{unknown[0]!r} is not a key.{hint}")
        return given

    @classmethod
    def _respelled(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given


class Auth(Strict):
    """How to log in: with a bearer token, a workload identity's token in a file, or OAuth2's client credentials.

    With `tokenUrl`, a `tokenFile` is the client's assertion, and the token is kept until a minute before it expires
    or until it is refused.
    """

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


class _CommonOptions(Strict):
    """The options that the operator may set for one tool, or for all of a server's."""

    risk: Annotated[
        Risk | None, pydantic.BeforeValidator(lambda risk: risk.lower() if isinstance(risk, str) else risk)
    ] = None
    idempotent: bool | None = None
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    text: Literal["match", "never", "default", "model"] | None = None
    rate: str | None = None
    exclusive: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _rate_is_readable(self) -> Self:
        if self.rate is not None:
            check_tool(rate=self.rate)
        return self


class ToolOptions(_CommonOptions):
    examples: Annotated[list[str], Field(max_length=50)] = []


class Options(_CommonOptions):
    trust_annotations: bool = False
    """Where the operator sets nothing, a read-only tool is low risk and idempotent, one that is not destructive is
    medium risk, and `idempotentHint` counts.
    """
    expect: list[str] = []
    """Tools that must exist at start, as must those in `tools`."""
    tools: dict[str, ToolOptions] = {}
    auth: Auth | None = None
    skills: bool = False
    """Offer each `skill://NAME/SKILL.md` that the server lists, as the skill `<server>-<name>`. It is never
    advertised, and other files in its folder are not read.
    """


class Entry(BaseModel):
    """One server or agent."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    name: str
    protocol: Literal["mcp", "a2a", "nats"]
    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str | bool | None] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    tool_filter: ToolFilter = Field(default_factory=ToolFilter)
    options: Options = Field(Options(), alias="taskyard")
    _secrets: set[str] = pydantic.PrivateAttr(default_factory=set)
    _credentials: set[str] = pydantic.PrivateAttr(default_factory=set)

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        self._check_address()
        return self

    def _check_address(self) -> None:
        if self.protocol == "a2a" and (not self.url or self.options.skills or self.options.trust_annotations):
            raise ValueError("an A2A agent needs a url, and takes neither skills nor trustAnnotations")
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url" if self.url else "it has neither a command nor a url")
        if self.command and self.options.auth:
            raise ValueError("auth is for a url. A command takes its keys in env")
        if self.url:
            _check_url(self.url)
        self.headers = {name: value.strip() for name, value in self.headers.items()}
        if bad := [name for name, value in self.headers.items() if not re.fullmatch(r"[ -~]*", name + value)]:
            raise ValueError(f"the header {bad[0]!r} has a line break, or a character that is not ASCII")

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


def check_tool(**options: Any) -> None:
    """Raise ValueError if no tool could have these options."""
    try:
        Tool(lambda given: given, relay=True, **{"name": "it", "scope": "any", **options})
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if place.startswith(("name", "capabilities")):
            raise ValueError("its name is a capability's, so it has only letters, digits, -, _ and .") from None
        raise ValueError(
            "a scope has up to 128 characters, and no space or *" if "scope" in place else problem
        ) from None


def find_secrets(entry: Entry, secrets: set[str]) -> None:
    """Fill in the entry's secrets and credentials. `secrets` are the values that `${...}` put into it."""
    auth = entry.options.auth
    url = urlsplit(entry.url)
    secrets.update(value for name, value in entry.env.items() if isinstance(value, str) and name not in INHERITED)
    secrets.update(value.rpartition(" ")[2] for value in entry.headers.values())
    secrets.update((auth.token.strip(), auth.client_secret) if auth else ())
    secrets.update([url.query, unquote(url.password or ""), *(value for _, value in parse_qsl(url.query))])
    secrets.update(_URL_PASSWORD.findall(" ".join([entry.url, *entry.args, *secrets])))
    entry.secrets.update(secret for secret in secrets if len(secret) >= SECRET_CHARS)
    named = [*entry.env.items(), *parse_qsl(url.query)]
    named += ((name, value.rpartition(" ")[2]) for name, value in entry.headers.items())
    credentials = {value for name, value in named if isinstance(value, str) and _NAMES_A_CREDENTIAL.search(name)}
    credentials.update(_URL_PASSWORD.findall(" ".join([entry.url, *entry.args, *secrets])))
    credentials.update((auth.token.strip(), auth.client_secret) if auth else ())
    entry.credentials.update(each for each in credentials if len(each) >= CREDENTIAL_CHARS)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    raise ValueError("a url must be of the form https://host/path, or the same with http")
