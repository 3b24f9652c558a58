"""The settings that every process of a mesh shares. docs/settings.md describes each."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from taskyard.config.environment import (
    AnyCase,
    EnvironmentSettings,
    HomePath,
    Names,
    UnreadableDotenvError,
    read_dotenv,
)
from taskyard.contract.errors import TaskyardError

KIB = 1024
MIB = 1024 * KIB


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "taskyard"


class ConnectionSettings(EnvironmentSettings):
    """Where the mesh is, and how to log in to it. A Client needs no more."""

    nats_url: str = Field("nats://127.0.0.1:4222", validation_alias="NATS_URL", repr=False)
    """It may hold a token or a password."""
    nats_creds: HomePath | None = Field(None, validation_alias="NATS_CREDS")
    nats_ca: HomePath | None = Field(None, validation_alias="NATS_CA")
    nats_cert: HomePath | None = Field(None, validation_alias="NATS_CERT")
    nats_key: HomePath | None = Field(None, validation_alias="NATS_KEY")
    caller: str = "local"


class Settings(ConnectionSettings):
    """What the command and every service read. A service's own settings are a class in its own package."""

    secure: bool | None = None
    """Set it if `NATS_CREDS` does not tell whether the mesh is secure, as when the credentials are in the URL."""
    demo: bool = Field(False, validation_alias="DEMO_MODE")
    data: HomePath = Path(".taskyard")
    cache: HomePath = Field(default_factory=_cache_folder)
    """It is safe to delete, and holds no caller's text."""
    nats_server: str | None = None
    embeddings: str | None = None
    """A folder that holds the embedding model, or `off` to match words."""
    policy: HomePath | None = None
    context_tools: Names = ()
    removed_callers: Names = ()
    """For planners: callers whose schedules stop, beside those that are marked as removed under `data`."""
    audit_database: str | None = Field(None, repr=False)
    """A PostgreSQL URL. Without one, the audit is SQLite under `data`."""
    audit_retention_days: float = Field(0, ge=0, le=36500)
    """How long the audit keeps an event. With 0, for good."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    log_format: Annotated[Literal["auto", "json", "text"], AnyCase] = "auto"
    """`auto` gives JSON when standard error is a container's own log, and not a terminal."""
    trace_content: bool = False
    trace_live_seconds: Annotated[float, Field(ge=0, le=86400)] = 2
    """How long a span may be open before its start is sent. With 0, spans are sent only when they end."""
    forward_baggage: bool = False
    monitor_address: str | None = None
    """Where a process serves its health checks and metrics, as `host:port`."""
    jaeger_url: str | None = Field(None, pattern=r"^https?://")
    """For planners: Jaeger's address in a browser. A trace that was not sampled gets a link that finds nothing."""

    lease_seconds: PositiveFloat = 10
    """It is also how long an agent's version with no replica stays in the catalog."""
    claim_seconds: PositiveFloat = 15
    """How long the claim on a step that is not idempotent may go unrenewed, before the step is `outcome_unknown`."""
    drain_seconds: PositiveFloat = 25
    retry_wait_seconds: float = Field(30, ge=0)
    cool_seconds: float = Field(5, ge=0)
    """With 0, no tool cools off."""
    model_wait_seconds: PositiveFloat = 120
    """It covers the time in the queue too, and the task then goes on without that call."""
    approval_seconds: PositiveFloat = 24 * 3600
    undo_seconds: float = Field(3600, gt=0, le=24 * 3600)
    """It is apart from the task's own time budget."""
    retention_seconds: PositiveFloat = 7 * 24 * 3600
    max_crashes: int = Field(4, ge=3)
    """After this many the step fails with `tool_failed`, and is kept as a dead letter."""
    stream_replicas: int = Field(1, ge=1, le=5)
    """With 1, the step queue is made in memory, and it stays there until NATS restarts or the queue is deleted."""

    max_task_bytes: PositiveInt = 512 * KIB
    max_text_chars: PositiveInt = 16_000
    max_steps: PositiveInt = 1_000
    max_items: PositiveInt = 10_000
    """All of a task's loops together may have ten times as many."""
    max_json_depth: int = Field(64, ge=8, le=200)
    """It bounds what a caller sends. A tool's output may be nested 200 deep."""
    max_subtask_depth: int = Field(8, ge=0)
    max_value_bytes: PositiveInt = 16 * MIB
    """An input is measured once its references are filled in."""
    max_outputs_bytes: PositiveInt = 128 * MIB
    max_inputs_bytes: PositiveInt = 1024 * MIB
    """Only inputs over 64 KiB count. A sub-task or an approval keeps its copy, so `max_outputs_bytes` bounds those."""
    max_queued_tasks: PositiveInt = 20_000
    max_held_tasks: PositiveInt = 30_000
    """Further tasks wait in NATS. A planner takes as many more by their timers, and puts off the rest by a lease."""
    max_sent_steps: PositiveInt = 64
    """Further steps wait in the planner. It also bounds one caller's requests to the router."""
    max_model_rounds: PositiveInt = 8

    @property
    def is_secure(self) -> bool:
        """Whether NATS vouches for callers' names. Unless it is set, a service that has credentials assumes so."""
        return self.nats_creds is not None if self.secure is None else self.secure


def load_settings(environment: Mapping[str, str] | None = None) -> Settings:
    """Read the settings from `environment`, or else from `.env` and this process's variables, which win."""
    return Settings.load({**read_dotenv(), **os.environ} if environment is None else environment)


def load_client_settings(url: str | None) -> ConnectionSettings:
    """Read only what a Client needs. The rest of the environment and of `.env` belongs to the program it runs in."""
    given = {**os.environ, **({"NATS_URL": url} if url else {})}
    try:
        given |= read_dotenv(only=ConnectionSettings.variables() - given.keys())
    except UnreadableDotenvError:
        if "NATS_URL" not in given:  # If the mesh is known without it, the file may be another program's.
            raise
    return ConnectionSettings.load(given)


def host_and_port(address: str, name: str, usual_port: int) -> tuple[str, int]:
    """Split `host:port` or `[IPv6]:port`. `name` is the variable that holds it, for the error."""
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", address, re.ASCII)
    if not found or int(found[3]) > 65535:
        advice = f"Give host:port, such as 127.0.0.1:{usual_port}."
        raise TaskyardError("invalid_input", f"{name} is {address[:100]!r}. {advice}")
    return found[1] or found[2], int(found[3])
