"""Whether the mesh needs a login. If it does, so must the gateway, or it would be a way round that login."""

import re

from taskyard.bus import local
from taskyard_gateway.settings import GatewaySettings

_URL_LOGIN = re.compile(r"(?:^|[/,\s])([^/,\s@]+)@")


class MeshAccess:
    def __init__(self, settings: GatewaySettings) -> None:
        self._url = settings.nats_url
        in_url = found[1] if (found := _URL_LOGIN.search(self._url)) else None
        self._token = settings.gateway_token or (in_url if in_url and ":" not in in_url else None)
        has_login = bool(self._token or in_url or settings.nats_creds or settings.nats_cert)
        self._finds_token = not has_login and not settings.gateway_open
        self._is_open = not settings.is_secure and (
            not has_login if settings.gateway_open is None else settings.gateway_open
        )

    def token(self) -> str | None:
        """The mesh's token. A local mesh's is looked up each time, since it may restart with another."""
        return local.local_token(local.direct_url(self._url)) if self._finds_token else self._token

    def is_open(self) -> bool:
        """Whether no login is needed. Once false it stays false, so a private mesh that stops opens nothing."""
        if self._is_open and self._finds_token and self.token():
            self._is_open = False
        return self._is_open
