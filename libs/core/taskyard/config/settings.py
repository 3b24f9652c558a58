"""Settings, from `TASKYARD_*` variables and `.env`."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from taskyard.config.files import read_text
from taskyard.contract.errors import TaskyardError

S = TypeVar("S", bound="Settings")

KIB = 1024
MIB = 1024 * KIB
NO_DOTENV = "TASKYARD_NO_DOTENV"
"""Set for a local mesh's processes, which would otherwise read in `.env` what was kept from them."""
_DOTENV_NAME = re.compile(r"\s*(?:export\s+)?'?(\w+)")
_CLIENT_FIELDS = ("nats_url", "nats_creds", "nats_ca", "nats_cert", "nats_key", "caller")


class _UnreadableError(TaskyardError):
    """`.env` cannot be opened, or is not text."""


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "taskyard"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    nats_url: str = Field("nats://127.0.0.1:4222", repr=False)
    """It may hold a token or a password."""
    nats_creds: Path | None = None
    nats_ca: Path | None = None
    nats_cert: Path | None = None
    nats_key: Path | None = None
    secure: bool | None = None
    demo: bool = False
    caller: str = "local"
    data: Path = Path(".taskyard")
    cache: Path = Field(default_factory=_cache_folder)
    nats_server: str | None = None
    embeddings: str | None = None
    """A folder that holds the embedding model, or `off` to match words."""
    policy: Path | None = None
    context_tools: tuple[str, ...] = ()
    audit_database: str | None = Field(None, repr=False)
    """A PostgreSQL URL. Without one, the audit is SQLite under `data`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    trace_content: bool = False
    monitor_address: str | None = None
    """Where a process serves its health checks and metrics, as `host:port`."""
    jaeger_url: str | None = Field(None, pattern=r"^https?://")

    lease_seconds: PositiveFloat = 10
    claim_seconds: PositiveFloat = 15
    drain_seconds: PositiveFloat = 25
    retry_wait_seconds: float = Field(30, ge=0)
    cool_seconds: float = Field(5, ge=0)
    model_wait_seconds: PositiveFloat = 120
    approval_seconds: PositiveFloat = 24 * 3600
    retention_seconds: PositiveFloat = 7 * 24 * 3600
    max_crashes: int = Field(4, ge=3)
    stream_replicas: int = Field(1, ge=1, le=5)

    max_task_bytes: PositiveInt = 512 * KIB
    max_text_chars: PositiveInt = 16_000
    max_steps: PositiveInt = 1_000
    max_json_depth: int = Field(64, ge=8, le=200)
    max_subtask_depth: int = Field(8, ge=0)
    max_value_bytes: PositiveInt = 16 * MIB
    max_outputs_bytes: PositiveInt = 128 * MIB
    max_inputs_bytes: PositiveInt = 1024 * MIB
    max_queued_tasks: PositiveInt = 20_000
    max_held_tasks: PositiveInt = 30_000
    max_sent_steps: PositiveInt = 64
    max_model_rounds: PositiveInt = 8

    @property
    def is_secure(self) -> bool:
        """Whether callers' names are vouched for by NATS. A service that has credentials takes it that they are."""
        return self.nats_creds is not None if self.secure is None else self.secure

    @field_validator("context_tools", mode="before")
    @classmethod
    def _split(cls, names: object) -> object:
        return tuple(dict.fromkeys(names.replace(",", " ").split())) if isinstance(names, str) else names

    @field_validator("nats_creds", "nats_ca", "nats_cert", "nats_key", "data", "cache", "policy")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        return path and path.expanduser()  # No shell has seen a value from `.env`.


def variable(field: str) -> str:
    """The name of the variable that sets a field."""
    if field in ("nats_url", "nats_creds", "nats_ca", "nats_cert", "nats_key"):
        return field.upper()
    return "DEMO_MODE" if field == "demo" else f"TASKYARD_{field.upper()}"


def read_dotenv(path: Path = Path(".env"), only: Collection[str] | None = None) -> dict[str, str]:
    """The file's variables. With `only`, a line that is not about one of those names may hold anything."""
    if os.environ.get(NO_DOTENV) or not path.is_file():
        return {}
    from dotenv.parser import parse_stream

    try:
        content = read_text(path)
    except TaskyardError as error:
        raise _UnreadableError(error.code, error.message) from None
    values = {}
    for line in parse_stream(io.StringIO(content)):
        if only is not None and not ((name := _DOTENV_NAME.match(line.original.string)) and name[1].upper() in only):
            continue
        if line.error or (line.key and line.value is None):
            # The parser counts blank lines as the start of the next entry.
            text = line.original.string
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise TaskyardError("invalid_input", f"{path}, line {number}: expected NAME=value.")
        if line.key and line.value is not None:
            ours = line.key.upper().startswith(("TASKYARD_", "NATS_", "OTEL_", "DEMO_MODE"))
            values[line.key.upper() if ours else line.key] = line.value
    return values


def load_settings(environment: Mapping[str, str] | None = None) -> Settings:
    """Read the settings. A variable beats `.env`, and an empty one counts as not set."""
    if environment is None:
        environment = {**read_dotenv(), **os.environ}
    return read_settings(Settings, environment)


def load_client_settings(url: str | None) -> Settings:
    """Read only what a Client needs. The rest of the environment and of `.env` belongs to the program it runs in."""
    names = set(map(variable, _CLIENT_FIELDS))
    given = {name: os.environ[name] for name in names if name in os.environ} | ({"NATS_URL": url} if url else {})
    try:
        given |= read_dotenv(only=names - given.keys())
    except _UnreadableError:
        if "NATS_URL" not in given:  # If the mesh is known without it, the file may be none of ours.
            raise
    return read_settings(Settings, given)


def read_settings(kind: type[S], environment: Mapping[str, str], known: Settings | None = None) -> S:
    """A service with settings of its own passes the common ones as `known`, and only the rest are read."""
    fields = [field for field in kind.model_fields if known is None or field not in Settings.model_fields]
    values = {field: text for field in fields if (text := environment.get(variable(field), "").strip())}
    values |= {field: values[field].lower() for field in ("log_level", "log_format") if field in values}
    try:
        return kind.model_validate((known.model_dump(exclude_unset=True) if known else {}) | values)
    except ValidationError as error:
        problems = (
            f"{variable(str(e['loc'][0]))} is {e['input']!r}: "
            f"{'Give a URL such as https://example.org' if e['type'] == 'string_pattern_mismatch' else e['msg']}."
            for e in error.errors()
        )
        raise TaskyardError("invalid_input", " ".join(problems)) from None


def host_and_port(address: str, name: str, usual_port: int) -> tuple[str, int]:
    """From `host:port` or `[IPv6]:port`, which the variable `name` holds."""
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", address, re.ASCII)
    if not found or int(found[3]) > 65535:
        advice = f"Give host:port, such as 127.0.0.1:{usual_port}."
        raise TaskyardError("invalid_input", f"{name} is {address[:100]!r}. {advice}")
    return found[1] or found[2], int(found[3])
