"""Takes a client's address from X-Forwarded-For, as far as trusted proxies have written that header."""

import asyncio
import ipaddress
import logging
import math
import socket
import time
from collections.abc import Sequence
from typing import Any, cast

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

log = logging.getLogger(__name__)

_NAME_SECONDS = 2
"""How long a name's addresses are trusted. A proxy that restarts gets a new one, and its old one goes to another."""
_LOOKUP_SECONDS = 1
_LOG_SECONDS = 600


class ProxiesMiddleware:
    """`proxies` are networks and host names. The client is the last address on a request's way that is none of them."""

    def __init__(self, app: ASGIApp, proxies: Sequence[str]) -> None:
        self._app = app
        self._networks = [each for each in proxies if "/" in each]
        self._names = [each for each in proxies if "/" not in each]
        self._forwarding = self._trusting([])
        self._looking_up = asyncio.Lock()
        self._looked_up_at = self._logged_at = -math.inf

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "x-forwarded-for" not in Headers(scope=scope):
            return await self._app(scope, receive, send)
        async with self._looking_up:
            if self._names and time.monotonic() - self._looked_up_at >= _NAME_SECONDS:
                found = await asyncio.gather(*map(_addresses_of, self._names))
                self._forwarding = self._trusting([address for addresses in found for address in addresses])
                self._looked_up_at = time.monotonic()
        return await self._forwarding(scope, receive, send)

    def _trusting(self, addresses: list[str]) -> ASGIApp:
        trusted = [*self._networks, *addresses]
        # A proxy that listens on IPv6 may write an IPv4 address as ::ffff:10.0.0.1.
        ipv4 = [network for network in map(ipaddress.ip_network, trusted) if network.version == 4]
        trusted += [f"::ffff:{network.network_address}/{96 + network.prefixlen}" for network in ipv4]
        return cast(ASGIApp, ProxyHeadersMiddleware(cast(Any, self._forwarded), trusted))

    async def _forwarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = str(scope["client"][0]) if scope.get("client") else ""
        first = Headers(scope=scope)["x-forwarded-for"].partition(",")[0]
        if client not in first and time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            advice = "If that is your proxy, add it to TASKYARD_TRUSTED_PROXIES, or its clients share one address."
            log.warning("The X-Forwarded-For from %r is ignored. %s", client[:64], advice)
        await self._app(scope, receive, send)


async def _addresses_of(name: str) -> list[str]:
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # It is not running, so nothing comes from it.
        return []
    return [str(place[0]) for *_, place in found]
