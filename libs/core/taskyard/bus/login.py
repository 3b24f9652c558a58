"""How a process proves who it is to NATS, and how it knows the server."""

import ssl
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from taskyard.bus import local
from taskyard.bus.connection import in_process
from taskyard.config.files import read_text
from taskyard.config.settings import ConnectionSettings, Settings
from taskyard.contract.errors import TaskyardError
from taskyard.contract.subjects import MESH_SERVICES

CREDENTIALS_FORMAT = 1
GATEWAY = "gateway"
"""The gateway is neither an agent nor in the mesh's account. Its own account may speak as any caller."""
serving_as: ContextVar[tuple[str, Settings] | None] = ContextVar("serving_as", default=None)
"""In an agent's lifespan and its tools: its name, and the settings of the mesh that it serves."""


class Credentials(msgspec.Struct, kw_only=True):
    """What `init`, `caller add` and `agent add` issue."""

    format: int = CREDENTIALS_FORMAT
    user: str
    password: str
    inbox_prefix: str = ""


@dataclass(frozen=True)
class Login:
    """What a process connects with."""

    credentials: Credentials | None = None
    creds_file: str | None = None
    """The text of a NATS `.creds` file."""
    tls: ssl.SSLContext | None = None
    token: Callable[[], str] | None = None
    """Gives a local mesh's token. It is asked at each connection, since the mesh may start or stop in between."""

    def options(self) -> dict[str, Any]:
        """Options for `nats.connect`."""
        from nats.aio.client import RawCredentials

        options: dict[str, Any] = {"tls": self.tls}
        if self.credentials:
            options |= {"user": self.credentials.user, "password": self.credentials.password}
        if self.creds_file:
            options["user_credentials"] = RawCredentials(self.creds_file)
        if self.token:
            options["token"] = self.token
        return options


def caller_identity(caller: str) -> str:
    """Names a caller's account, and its file in a folder of credentials."""
    return f"caller-{caller}"


def is_agent(service: str) -> bool:
    return service not in (*MESH_SERVICES, GATEWAY)


def service_identity(service: str) -> str:
    return f"agent-{service}" if is_agent(service) else service


def credentials_file(settings: ConnectionSettings, identity: str) -> Path | None:
    """The file that `NATS_CREDS` names, or `<identity>.json` or `<identity>.creds` in the folder that it names."""
    path = settings.nats_creds
    if path is not None and path.is_dir():
        found = [file for file in path.iterdir() if file.name in (f"{identity}.json", f"{identity}.creds")]
        if not found:
            kind, _, name = identity.partition("-")
            command = f"{kind} add {name}" if name else "init"
            message = f"NATS_CREDS: {path} has no {identity}.json or {identity}.creds. `taskyard {command}` issues one."
            raise TaskyardError("denied", message)
        return found[0]
    return path


def load_login(settings: ConnectionSettings, identity: str) -> Login:
    if settings.nats_url in in_process:
        return Login()
    tls = _tls(settings)
    if (path := credentials_file(settings, identity)) is None:
        url = local.direct_url(settings.nats_url)
        return Login(tls=tls, token=(lambda: local.local_token(url) or "") if local.may_need_token(url) else None)
    text = read_text(path)
    if "BEGIN NATS USER JWT" in text and "BEGIN USER NKEY SEED" in text:
        return Login(creds_file=text.rstrip() + "\n", tls=tls)
    return Login(credentials=parse_credentials(text, path), tls=tls)


def parse_credentials(text: str, path: Path) -> Credentials:
    try:
        return msgspec.json.decode(text, type=Credentials)
    except msgspec.DecodeError:
        message = f"{path} is neither a NATS .creds file, nor JSON with `user` and `password`."
        raise TaskyardError("invalid_input", message) from None


def _tls(settings: ConnectionSettings) -> ssl.SSLContext | None:
    if settings.nats_ca is None and settings.nats_cert is None:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.nats_ca)
        if settings.nats_cert:
            context.load_cert_chain(settings.nats_cert, settings.nats_key)
    except OSError as error:
        raise TaskyardError("invalid_input", f"Cannot use NATS_CA, NATS_CERT or NATS_KEY: {error}") from None
    return context
