"""Requests to one outside service, with its rate limit, cache, redirects and spans.

A request ends in one of four ways: data, `no_data`, `rate_limited`, or a failure, which is `unavailable` if it may
pass and `tool_failed` if a retry cannot mend it.
"""

import asyncio
import contextlib
import contextvars
import functools
import json
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote, urlencode, urljoin, urlsplit, urlunsplit

from taskyard.contract.errors import ToolError
from taskyard.providers.cache import Cache, Flights
from taskyard.providers.concurrency import ConcurrencyLimit
from taskyard.providers.environment import ProviderSettings, replaced_address
from taskyard.providers.origins import may_follow
from taskyard.providers.rate_limiter import RateLimiter
from taskyard.providers.reply import Reply
from taskyard.providers.sourced import Sourced
from taskyard.telemetry import tracing

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
Output = TypeVar("Output", bound=Sourced | None)
_Send = Callable[[str, str], tuple[int, Mapping[str, str], bytes]]
_Value = str | int | float
_MAX_REDIRECTS = 8


class Provider:
    """One outside service. Open it with `with`, in the agent's lifespan.

    Each request has a span, which holds no path, query or key. A redirect is followed only to the same scheme, host and
    port, from HTTP to HTTPS on that host, or within `redirect_domains`. Any other is `tool_failed`. For a library that
    has an HTTP client of its own, subclass this, and use `prepare`, `run`, `request` and `read`.

    A path in `TASKYARD_<key>_URL` goes before the provider's own. A limit counts the requests in a sliding window, so
    one for a minute or longer allows a burst. With its redirects, a request may take twice the `timeout`. Each replica
    caches up to 4 MB for a provider, and never serves a value that has expired.

    Args:
        name: As people know it, for messages and spans.
        key: `TASKYARD_<key>_URL` replaces the scheme and host of every request, redirects included.
        url: Its own scheme and host.
        headers: Sent with every `get` and `post`. A key belongs here.
        limit: Its rate limits, such as `30/s, 60/min`, for all replicas together. `TASKYARD_<key>_RATE_LIMIT` wins.
        concurrency: Its limit of requests in flight, which several providers may share.
        timeout: Seconds for one request, 10 by default.
    """

    max_bytes = 5_000_000
    """The largest reply that is read."""
    redirect_domains: tuple[str, ...] = ()
    """Domains whose hosts a redirect may lead to, over HTTPS. They get the request's headers and body, key and all."""

    def __init__(
        self,
        name: str,
        key: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        limit: str = "off",
        concurrency: ConcurrencyLimit | None = None,
        timeout: float = 10.0,
    ) -> None:
        self.name = name
        self.timeout = timeout
        self._url = url
        self._headers = dict(headers or {})
        self._replacement = replaced_address(key)
        self._limiter = RateLimiter(name, key, limit)
        self._slot = concurrency.slot if concurrency else contextlib.nullcontext
        self._cache = Cache()
        self._settings = ProviderSettings.load()
        self._flights: Flights[Reply] = Flights()
        self._prepared = False
        # Threads, because some providers' own libraries block. A pool each, so a slow one holds up no other.
        self._threads = ThreadPoolExecutor(16, thread_name_prefix=key.lower())
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._client:
            self._client.close()

    async def get(self, path: str, params: Mapping[str, _Value | list[_Value] | None] | None = None) -> Reply:
        """Ask for `path`, which the caller has percent-encoded. A list repeats its name, and None is left out."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if query := urlencode(given, doseq=True, quote_via=quote, safe=",", errors="replace"):
            path += ("&" if "?" in path else "?") + query
        return await self._merged("GET", path, None)

    async def post(self, path: str, body: Mapping[str, Any]) -> Reply:
        """Ask with a JSON body. It is for reading: identical requests in flight are sent once."""
        return await self._merged("POST", path, json.dumps(body).encode())

    async def cached(self, key: object, make: Callable[[], Awaitable[Output]], seconds: float = 60) -> Output:
        """What `make` gives, made once for all who ask with this key at once or within `seconds`.

        An output from the cache gains `cached_seconds`. An error or None is never kept. All callers share the cache.
        """
        output: Output = await self._cache.recall(key, make, min(seconds, self._settings.provider_cache_seconds))
        return output

    async def run(self, blocking: Callable[[], T]) -> T:
        """Wait until the limits allow one request, and call a blocking function in a thread."""
        # The client is loaded first. Loading is slow, and would bunch up requests that the limit had spaced out.
        if not self._prepared:
            await self._in_thread(self._prepare_once)
        try:
            async with self._slot():
                await self._limiter.wait()
                # A client's own timeout is for one read or exchange, and a call can make many.
                async with asyncio.timeout(2 * self.timeout):
                    return await self._in_thread(blocking)
        except TimeoutError:
            raise ToolError("unavailable", f"{self.name} did not answer in time. Try again later.") from None

    def prepare(self) -> None:
        """Load the HTTP client, in a thread, before the first request. Override it to load another."""
        import httpx

        for library in ("httpx", "httpcore"):
            logging.getLogger(library).setLevel(logging.WARNING)  # They log whole URLs, and headers.
        self._client = httpx.Client(
            headers={"User-Agent": self._settings.user_agent, **self._headers}, timeout=self.timeout
        )

    def request(self, send: _Send, method: str, url: str) -> Reply:
        """Make a request with another HTTP client, from inside `run`.

        `send(method, url)` gives the status, headers and body of one exchange. It follows no redirect, and
        raises OSError if the connection fails.
        """
        for _ in range(_MAX_REDIRECTS):
            reply = self._exchange(send, method, url)
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            method, url = method if reply.status >= 307 else "GET", self._redirected(url, reply.headers["location"])
        raise ToolError("tool_failed", f"{self.name} redirected the request {_MAX_REDIRECTS} times.")

    def read(self, chunks: Iterable[bytes]) -> bytes:
        """Join a body as it arrives, within the size cap and the timeout."""
        body, deadline = bytearray(), time.monotonic() + self.timeout
        for chunk in chunks:
            body += chunk
            if len(body) > self.max_bytes:
                raise ToolError("tool_failed", f"{self.name} sent more than {self.max_bytes:,} bytes.")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(body)

    def _redirected(self, url: str, location: str) -> str:
        """A redirect's target, if it is safe: the request may hold a key, which is for this server alone."""
        with contextlib.suppress(ValueError):
            target = urljoin(self._address(url), location)
            # With a replaced address, every request goes there, whatever host the redirect names.
            if self._replacement or may_follow(url, target, self.redirect_domains):
                return target
        # The address is left out, since it may repeat the key.
        message = f"{self.name} redirected the request to another host, port or scheme, so it was not followed."
        raise ToolError("tool_failed", message)

    async def _merged(self, method: str, target: str, body: bytes | None) -> Reply:
        if not urlsplit(self._url).path and not target.startswith("/"):
            target = f"/{target}"  # It would otherwise run on into the host's name, and send the key elsewhere.

        def request() -> Reply:
            return self.request(functools.partial(self._send, body), method, self._url + target)

        return await self._flights.join((target, body), lambda: self.run(request))

    async def _in_thread(self, blocking: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, contextvars.copy_context().run, blocking)

    def _prepare_once(self) -> None:
        with self._lock:
            if not self._prepared:
                self.prepare()
                self._prepared = True

    def _exchange(self, send: _Send, method: str, url: str) -> Reply:
        address = self._address(url)
        parts = urlsplit(address)
        # No path and no query: they hold what the user asked.
        attributes: tracing.Attributes = {
            "http.request.method": method,
            "server.address": parts.hostname or "",
            "server.port": parts.port or (443 if parts.scheme == "https" else 80),
            "taskyard.provider": self.name,
        }
        with tracing.span(f"{method} {self.name}", attributes, kind="client") as span:
            try:
                status, headers, body = send(method, address)
            except OSError as error:
                late = isinstance(error, TimeoutError)
                fault = f"did not answer in {self.timeout:g} s" if late else f"cannot be reached at {parts.hostname}"
                raise ToolError("unavailable", f"{self.name} {fault}. Try again later.") from None
            span.attributes["http.response.status_code"] = status
            if status >= 400 and status != 404:
                span.error = tracing.span_error(str(status), f"{self.name} answered HTTP {status}.")
        return Reply(self.name, url, status, {name.lower(): value for name, value in headers.items()}, body)

    def _address(self, url: str) -> str:
        if not self._replacement or url.startswith(self._replacement + "/"):
            return url
        parts = urlsplit(url)
        return self._replacement + urlunsplit(("", "", "/" + parts.path.lstrip("/"), parts.query, ""))

    def _send(self, body: bytes | None, method: str, url: str) -> tuple[int, Mapping[str, str], bytes]:
        import httpx

        assert self._client, "A provider that overrides `prepare` makes its requests with `run`."
        content, headers = (body, {"Content-Type": "application/json"}) if method == "POST" else (None, None)
        try:
            with self._client.stream(method, url, content=content, headers=headers) as response:
                return response.status_code, response.headers, self.read(response.iter_bytes())
        except httpx.TimeoutException:
            raise TimeoutError from None
        except httpx.HTTPError:
            raise ConnectionError from None
