"""Admits or refuses each request, by its Host, its Origin, its login, and the limits on rates and bodies.

While no login is needed, the Host must be loopback, the public URL's or an allowed one. An Origin must always be the
gateway's own, the public URL's or an allowed host's. `/metrics` needs a login, so Prometheus scrapes the monitor
address.
"""

import asyncio
import math
import re
from collections import Counter
from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.auth import resource_metadata
from taskyard_gateway.auth.login import Login
from taskyard_gateway.auth.oidc import UnauthenticatedError, WrongKeyError
from taskyard_gateway.auth.wrong_keys import WrongKeys
from taskyard_gateway.http.problems import problem
from taskyard_gateway.http.rate_limit import RateLimiter
from taskyard_gateway.middleware.revocation import until_revoked
from taskyard_gateway.settings import LOOPBACK_HOSTS, GatewaySettings, host_name

_PROBES = ("/health", "/readiness", "/v1/health")
_PUBLIC = ("/", "/console", "/openapi.json", "/v1/capabilities", *_PROBES)
_PUBLIC_FOLDERS = ("/console/", "/.well-known/")
_SIGN_IN = "/console/sign-in/token"
"""The one POST that needs no login, since it is how a browser gets one."""
_SIGNAL_PATH = re.compile(rb"/job/[^/]+/signal/[^/]+")
_MAX_OPEN = 2_000
_MAX_BODIES = 64
"""One caller's open requests may hold as many bytes as this many bodies of the largest size."""
_BODY_SECONDS = 30


class AdmissionMiddleware:
    """Sets `request.state.caller` and `request.state.api_key`, which may be None, on every route that is not public."""

    def __init__(self, app: ASGIApp, settings: GatewaySettings, login: Login) -> None:
        self._app = app
        self._settings = settings
        self._login = login
        self._hosts = {*LOOPBACK_HOSTS, host_name(settings.public_url), *settings.allowed_hosts} - {""}
        self._public = urlsplit(settings.public_url).netloc.lower()
        self._rates = RateLimiter(settings.http_rate)
        self._wrong_keys = WrongKeys(settings.http_wrong_key_rate)
        self._open_requests: Counter[str] = Counter()
        self._body_bytes: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            name = await self._admit(scope, headers)
        except UnauthenticatedError as error:
            return await self._refuse_login(error, scope, headers)(scope, receive, send)
        except TaskyardError as error:
            return await problem(error)(scope, receive, send)
        if name and (refusal := self._over_limit(name)):
            return await refusal(scope, receive, send)
        if key := scope["state"].get("api_key"):
            send = until_revoked(send, partial(self._login.is_revoked, key))
        self._open_requests[name] += 1
        body = bytearray()
        try:
            # Only a POST has a body that anything reads.
            if scope["method"] == "POST" and (refusal := await self._read_body(name, headers, receive, body)):
                return await refusal(scope, receive, send)
            unread: list[Message] = [{"type": "http.request", "body": bytes(body), "more_body": False}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        except ClientDisconnect:
            pass
        finally:
            self._open_requests[name] -= 1
            self._body_bytes[name] -= len(body)
            if not self._open_requests[name]:
                del self._open_requests[name], self._body_bytes[name]

    async def _admit(self, scope: Scope, headers: Headers) -> str:
        """Check the request, and give the name that its limits count against. A health probe has none."""
        path, reads = scope["path"], scope["method"] in ("GET", "HEAD")
        needed = self._login.is_needed()
        scope["state"]["login_needed"] = needed
        if reads and path in _PROBES and needed:
            return ""  # A kubelet names the pod's address as the Host.
        host = headers.get("host", "").lower()
        if (self._settings.allowed_hosts or not needed) and host_name(host) not in self._hosts:
            raise TaskyardError("denied", f"The Host {host[:100]!r} is not in TASKYARD_ALLOWED_HOSTS.")
        if (origin := headers.get("origin")) is not None and not self._is_allowed_origin(origin.lower(), host):
            raise TaskyardError("denied", f"A page from {origin[:100]!r} may not call this gateway.")
        address = _address(scope)
        if path == _SIGN_IN or (reads and (path in _PUBLIC or path.startswith(_PUBLIC_FOLDERS))):
            return "" if path in _PROBES else f"address {address}"  # No caller's name holds a space.
        is_signal = scope["method"] == "POST" and bool(_SIGNAL_PATH.fullmatch(scope["raw_path"]))
        key_in_url = QueryParams(scope["query_string"]).get("key", "") if is_signal else ""
        caller, key = await self._login.identify(headers, address, key_in_url)
        scope["state"].update(caller=caller, api_key=key)
        if key is None or not key.signals:
            return caller
        if not is_signal:
            raise TaskyardError("denied", "This key only sends signals, at POST /job/{id}/signal/{name}.")
        return f"key {key.id}"  # A busy sender must not use up its caller's own limits.

    def _refuse_login(self, error: UnauthenticatedError, scope: Scope, headers: Headers) -> Response:
        """A 401, or a 429 after many wrong keys. Only wrong keys are limited, so they cannot lock out a good one."""
        host, has_token = headers.get("host", ""), "authorization" in headers
        how = resource_metadata.challenge(self._settings, host, scope["path"], has_token=has_token)
        challenge = {"WWW-Authenticate": how}
        if isinstance(error, WrongKeyError) and (wait := self._wrong_keys.count(_address(scope))):
            limited = TaskyardError("rate_limited", f"Too many wrong keys have been sent. {error.message}")
            return problem(limited, headers=challenge | {"Retry-After": str(math.ceil(wait))})
        return problem(error, 401, challenge)

    def _is_allowed_origin(self, origin: str, host: str) -> bool:
        place = origin.partition("://")[2]
        return bool(place) and (place in (host, self._public) or host_name(origin) in self._settings.allowed_hosts)

    def _over_limit(self, name: str) -> Response | None:
        if self._open_requests[name] >= _MAX_OPEN:
            return problem(TaskyardError("rate_limited", f"One caller may have {_MAX_OPEN:,} requests open at once."))
        if wait := self._rates.take(name):
            message = f"One caller may send {self._rates.rate:g} requests a second (TASKYARD_HTTP_RATE)."
            return problem(TaskyardError("rate_limited", message), headers={"Retry-After": str(math.ceil(wait))})
        return None

    async def _read_body(self, name: str, headers: Headers, receive: Receive, body: bytearray) -> Response | None:
        """Read the whole request into `body`, or give a refusal. No route can then be made to read more."""
        limit, more = self._settings.max_body_bytes, True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while max(int(headers.get("content-length", 0)), len(body)) <= limit:
                    if not more:
                        return None
                    if (message := await receive())["type"] != "http.request":
                        raise ClientDisconnect
                    piece, more = message.get("body", b""), message.get("more_body", False)
                    if self._body_bytes[name] + len(piece) > limit * _MAX_BODIES and len(body) + len(piece) <= limit:
                        most = f"One caller's open requests may have {limit * _MAX_BODIES:,} bytes of bodies in all."
                        return problem(TaskyardError("rate_limited", most))
                    body += piece
                    self._body_bytes[name] += len(piece)
        except TimeoutError:
            late = TaskyardError("timeout", f"The body did not arrive within {_BODY_SECONDS} s.")
            return problem(late, 408, {"Connection": "close"})
        return problem(TaskyardError("too_large", f"A body may have {limit:,} bytes (TASKYARD_MAX_BODY_BYTES)."))


def _address(scope: Scope) -> str:
    """The client's address. It is cut short, since a trusted proxy may give any text for it."""
    return str(scope["client"][0])[:64] if scope.get("client") else ""
