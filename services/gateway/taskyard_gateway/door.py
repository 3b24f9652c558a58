"""What every request passes first: Host, Origin, the login, and the limits on rates and bodies."""

import asyncio
import math
from collections import Counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskyard.errors import TaskyardError
from taskyard_gateway.login import Login
from taskyard_gateway.oidc import StrangerError
from taskyard_gateway.problems import problem
from taskyard_gateway.rates import Rates
from taskyard_gateway.settings import LOOPBACK_HOSTS, GatewaySettings, host_name

_PROBES = ("/health", "/readiness", "/v1/health")
_OPEN = ("/", "/console", "/openapi.json", "/v1/capabilities", *_PROBES)
_OPEN_FOLDERS = ("/console/", "/.well-known/")
_MOST_OPEN = 2_000
_BODY_SECONDS = 30


class Door:
    """Sets `request.state.caller` on every route that is not open."""

    def __init__(self, app: ASGIApp, settings: GatewaySettings, login: Login) -> None:
        self._app = app
        self._settings = settings
        self._login = login
        self._hosts = {*LOOPBACK_HOSTS, host_name(settings.public_url), *settings.allowed_hosts} - {""}
        self._public = urlsplit(settings.public_url).netloc.lower()
        self._rates = Rates(settings.http_rate)
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            name = await self._admit(scope, headers)
        except StrangerError as error:
            return await problem(error, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        except TaskyardError as error:
            return await problem(error)(scope, receive, send)
        if name and (refusal := self._over_limit(name)):
            return await refusal(scope, receive, send)
        self._open[name] += 1
        try:
            body = await self._read(headers, receive)
            if isinstance(body, Response):
                return await body(scope, receive, send)
            unread = [body]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            if body["type"] == "http.request":
                await self._app(scope, replay, send)
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                del self._open[name]

    async def _admit(self, scope: Scope, headers: Headers) -> str:
        """The name that the request counts against. A probe has none."""
        path, reads = scope["path"], scope["method"] in ("GET", "HEAD")
        needed = self._login.is_needed()
        scope["state"]["login_needed"] = needed
        if reads and path in _PROBES and needed:
            return ""  # A kubelet names the pod's address as the Host.
        host = headers.get("host", "").lower()
        if (self._settings.allowed_hosts or not needed) and host_name(host) not in self._hosts:
            raise TaskyardError("denied", f"The Host {host[:100]!r} is not in TASKYARD_ALLOWED_HOSTS.")
        if (origin := headers.get("origin")) is not None and not self._is_ours(origin.lower(), host):
            raise TaskyardError("denied", f"A page from {origin[:100]!r} may not call this gateway.")
        address = scope["client"][0] if scope.get("client") else ""
        if reads and (path in _OPEN or path.startswith(_OPEN_FOLDERS)):
            return "" if path in _PROBES else f"address {address}"  # No caller's name holds a space.
        caller = scope["state"]["caller"] = await self._login.caller(headers, address)
        return caller

    def _is_ours(self, origin: str, host: str) -> bool:
        place = origin.partition("://")[2]
        return bool(place) and (place in (host, self._public) or host_name(origin) in self._settings.allowed_hosts)

    def _over_limit(self, name: str) -> Response | None:
        if self._open[name] >= _MOST_OPEN:
            return problem(TaskyardError("rate_limited", f"One caller may have {_MOST_OPEN:,} requests open at once."))
        if wait := self._rates.take(name):
            message = f"One caller may send {self._rates.rate:g} requests a second (TASKYARD_HTTP_RATE)."
            return problem(TaskyardError("rate_limited", message), headers={"Retry-After": str(math.ceil(wait))})
        return None

    async def _read(self, headers: Headers, receive: Receive) -> Message | Response:
        """The whole body as one message, so that no adapter can be made to read more."""
        limit, body = self._settings.max_body_bytes, bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while max(int(headers.get("content-length", 0)), len(body)) <= limit:
                    message = await receive()
                    body += message.get("body", b"")
                    if not message.get("more_body") and len(body) <= limit:
                        return {"type": message["type"], "body": bytes(body), "more_body": False}
        except TimeoutError:
            late = TaskyardError("timeout", f"The body did not arrive within {_BODY_SECONDS} s.")
            return problem(late, 408, {"Connection": "close"})
        return problem(TaskyardError("too_large", f"A body may have {limit:,} bytes (TASKYARD_MAX_BODY_BYTES)."))
