"""The HTTP client for one server or agent, with its credentials and the step's trace."""

import asyncio
import base64
import re
import time
from collections import deque
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import httpx2

from taskyard import ErrorCode, TaskyardError
from taskyard.providers import read_text, trace_headers
from taskyard_bridge import wire
from taskyard_bridge.config.entries import CREDENTIAL_CHARS, Auth, Entry

_CONNECT_SECONDS = 10
_TOKEN = re.compile(r"[!-~]+")
_TOKENS_HIDDEN = 50


class RefusedError(httpx2.RequestError):
    """A request that had no effect. Being a RequestError, it makes both SDKs fail it and keep the connection."""

    def __init__(self, code: ErrorCode, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


def _is_same_server(own: httpx2.URL, asked: httpx2.URL) -> bool:
    """Whether it has the same scheme, host and port, or only moves to HTTPS. A scheme's usual port reads as None."""
    is_upgrade = asked.scheme == "https" and asked.port is None
    return (own.host, own.port) == (asked.host, asked.port) and (own.scheme == asked.scheme or is_upgrade)


async def _mend(response: httpx2.Response) -> None:
    wire.rewrite(response)


class Credentials(httpx2.Auth):
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._token = ""
        self._renew_at = 0.0
        self._renewal = asyncio.Lock()
        self._issued: deque[str] = deque()

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(**self.client_options())

    def client_options(self) -> dict[str, Any]:
        """The arguments of an `httpx2.AsyncClient`."""
        # Only the step's own timeout limits a read: a tool may be silent for long.
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        return {"headers": self._entry.headers, "auth": self, "timeout": timeout, "event_hooks": {"response": [_mend]}}

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        # Every request carries the entry's headers and token, whether a redirect or the server's reply named it.
        if not _is_same_server(httpx2.URL(self._entry.url), request.url):
            raise RefusedError("denied", "it named another host, port or scheme, which must not get its credentials")
        auth, token = self._entry.options.auth, ""
        request.headers.update(trace_headers())
        if auth:
            token = await self._bearer(auth)
            request.headers["Authorization"] = f"Bearer {token}"
        elif request.url.password:
            request.headers["Authorization"] = self._basic(request.url.username, request.url.password)
        response = yield request
        if response.status_code == 401 and auth and (fresh := await self._bearer(auth, refused=token)) != token:
            request.headers["Authorization"] = f"Bearer {fresh}"
            response = yield request
        status = response.status_code
        if status in (401, 403):
            raise RefusedError("denied", f"it refused the bridge's credentials (HTTP {status})")
        if status == 429:
            wait = response.headers.get("Retry-After", "")
            seconds = float(wait) if re.fullmatch(r"[0-9]{1,5}", wait) else None
            raise RefusedError("rate_limited", "it has too many requests (HTTP 429)", seconds)
        if status in (502, 503, 504):
            raise httpx2.RequestError(f"HTTP {status}")

    async def _bearer(self, auth: Auth, refused: str | None = None) -> str:
        if not auth.token_url:
            return self._accept(auth.token, "auth.token") if auth.token else self._from_file(auth)
        async with self._renewal:
            if time.monotonic() >= self._renew_at or self._token == refused:
                await self._renew(auth)
            return self._token

    def _from_file(self, auth: Auth) -> str:
        """The token in `tokenFile`. It is read for each request, since the platform replaces it."""
        try:
            return self._accept(read_text(Path(auth.token_file)), auth.token_file)
        except TaskyardError as error:
            raise RefusedError("unavailable", error.message.rstrip(".")) from None

    async def _renew(self, auth: Auth) -> None:
        asked = {"grant_type": "client_credentials", "scope": auth.scope, "audience": auth.audience}
        form = {name: value for name, value in asked.items() if value}
        if auth.token_file:
            kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            proof = {"client_assertion_type": kind, "client_assertion": self._from_file(auth)}
        else:
            proof = {"client_secret": auth.client_secret}
        began = time.monotonic()
        try:
            async with httpx2.AsyncClient(timeout=_CONNECT_SECONDS, headers={"Accept": "application/json"}) as http:
                response = await http.post(auth.token_url, data=form | proof | {"client_id": auth.client_id})
                if response.status_code in (400, 401) and auth.client_secret:  # Some issuers take only Basic.
                    basic = self._basic(quote_plus(auth.client_id), quote_plus(auth.client_secret))
                    response = await http.post(auth.token_url, data=form, headers={"Authorization": basic})
        except httpx2.RequestError as error:
            raise RefusedError("unavailable", f"its tokenUrl did not answer ({type(error).__name__})") from None
        try:
            grant = response.json()
            token, seconds = grant["access_token"], float(grant.get("expires_in") or 300)
        except (ValueError, KeyError, TypeError):
            reason = re.search(r'"error"\s*:\s*"([a-z_]{1,40})"', response.text)
            code: ErrorCode = "denied" if response.status_code in (400, 401, 403) else "unavailable"
            cause = f"HTTP {response.status_code}{', ' + reason[1] if reason else ''}"
            raise RefusedError(code, f"its tokenUrl gave no token ({cause})") from None
        self._token = self._accept(str(token), "what tokenUrl gave")
        self._renew_at = began + seconds - min(60, seconds / 2)

    def _basic(self, user: str, password: str) -> str:
        return "Basic " + self._accept(base64.b64encode(f"{user}:{password}".encode()).decode(), "the password")

    def _accept(self, token: str, source: str) -> str:
        """Check a token's form, and add it to the entry's secrets."""
        token = token.strip().removeprefix("Bearer ")
        if not _TOKEN.fullmatch(token):
            raise RefusedError("denied", f"{source} is not a token: it must be one word of ASCII")
        if token not in self._entry.secrets:
            self._entry.secrets.add(token)
            if len(token) >= CREDENTIAL_CHARS:
                self._entry.credentials.add(token)
            self._issued.append(token)
            if len(self._issued) > _TOKENS_HIDDEN:
                oldest = self._issued.popleft()
                self._entry.secrets.discard(oldest)
                self._entry.credentials.discard(oldest)
        return token
