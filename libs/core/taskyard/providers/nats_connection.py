"""A NATS connection of an agent's own, for services that are no part of the mesh."""

import re
from pathlib import Path
from typing import Any

from nats.aio.client import Client

from taskyard.bus import local, nats_internals
from taskyard.bus.connection import connect
from taskyard.bus.login import load_login, service_identity, serving_as
from taskyard.config.settings import ConnectionSettings, load_settings
from taskyard.contract.errors import TaskyardError

_LOGINS = ("token", "user", "user_credentials", "user_jwt_cb", "nkeys_seed", "nkeys_seed_str")


async def connect_nats(url: str | None = None, *, credentials: Path | None = None, **options: Any) -> Client:
    """Connect to the NATS at `url`, or else to the mesh's. The mesh's login is sent to no other server.

    It gives a nats-py client, which you must close.

    Args:
        url: One address, or several with commas.
        credentials: A `.creds` file, or JSON with `user` and `password`.
        options: Those of `nats.connect`, such as `token` or `tls`.

    Raises:
        TaskyardError: `denied`, for a secure mesh's server with no login of its own.
    """
    agent, mesh = serving_as.get() or ("", load_settings())
    has_login = credentials is not None or any(options.get(name) for name in _LOGINS)
    settings: ConnectionSettings = mesh
    if url:
        settings = ConnectionSettings.model_construct(nats_url=url, nats_creds=credentials)
    elif has_login:
        bare = re.sub(r"[^/,@]*@", "", mesh.nats_url)
        settings = mesh.model_copy(update={"nats_url": bare, "nats_creds": credentials})
    elif mesh.is_secure:
        message = "the mesh is secure, so an agent's account reaches no other service. Give a url or credentials"
        raise TaskyardError("denied", message)
    login = load_login(settings, service_identity(agent))
    found = login.options()
    if has_login:
        found.pop("token", None)
    if login.credentials and login.credentials.inbox_prefix:
        found["inbox_prefix"] = login.credentials.inbox_prefix
    servers = [server.strip() for server in local.direct_url(settings.nats_url).split(",")]
    connection = await connect(servers, **found | options)
    nats_internals.patch(connection)
    return connection
