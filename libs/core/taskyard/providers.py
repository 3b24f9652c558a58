"""Requests to outside data providers, for any agent.

A request ends in one of four ways: data, `no_data`, `rate_limited`, or a failure, which is `unavailable` if it may
pass and `tool_failed` if a retry cannot mend it.
"""

import asyncio
import contextvars
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, NotRequired, Self, TypeVar
from urllib.parse import quote, urlencode, urljoin, urlsplit, urlunsplit

import msgspec
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from taskyard import tracing
from taskyard.errors import Error, ToolError

if TYPE_CHECKING:
    import httpx

__all__ = ["SAMPLE", "Provider", "Reply", "Sourced", "demo_mode"]

T = TypeVar("T")
_Send = Callable[[str, str], tuple[int, Mapping[str, str], bytes]]
_MAX_REDIRECTS = 8


class Sourced(TypedDict):
    """What every output made from outside data holds."""

    source: str
    sample: NotRequired[bool]


SAMPLE: Sourced = {"source": "sample data", "sample": True}
"""Marks an output as a sample. The planner marks the Result and the answer from it."""


def demo_mode() -> bool:
    """Whether `DEMO_MODE` asks for samples in place of providers."""
    return os.environ.get("DEMO_MODE", "").strip().lower() in ("1", "true", "t", "yes", "y", "on")


@dataclass(frozen=True, slots=True)
class Reply:
    """A provider's answer, whatever its status."""

    provider: str
    url: str
    """Where redirects led, on the provider's own host."""
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes

    @property
    def retry_after(self) -> float | None:
        """Seconds to wait, from a `Retry-After` that holds either seconds or a date."""
        header = self.headers.get("retry-after", "")
        try:
            seconds = float(header)
        except ValueError:
            try:
                seconds = parsedate_to_datetime(header).timestamp() - time.time()
            except (ValueError, OverflowError):
                return None
        return max(seconds, 0.0) if math.isfinite(seconds) else None

    def check(self) -> None:
        """Raise the ToolError that the status stands for, unless it is a success."""
        said, wait = f"(HTTP {self.status})", self.retry_after
        if self.status == 404:
            raise ToolError("no_data", f"{self.provider} has nothing for this request {said}.")
        if self.status == 429:
            when = "later" if wait is None else f"in {math.ceil(wait)} s"
            message = f"{self.provider} has rate limited us {said}. Try again {when}."
            raise ToolError("rate_limited", message, retry_after=wait)
        if self.status >= 500 or self.status == 408:
            raise ToolError("unavailable", f"{self.provider} failed {said}. Try again later.", retry_after=wait)
        if not 200 <= self.status < 300:
            raise ToolError("tool_failed", f"{self.provider} refused the request {said}.")

    def json(self, shape: type[T]) -> T:
        """Check the status, then read the body as `shape`, which is any type that msgspec can decode."""
        self.check()
        try:
            return msgspec.json.decode(self.body, type=shape)
        except msgspec.ValidationError as error:
            raise ToolError("tool_failed", f"{self.provider} sent a reply of an unknown shape: {error}.") from None
        except (ValueError, RecursionError):
            raise ToolError("unavailable", f"{self.provider} sent a reply that is not JSON. Try again later.") from None


class Provider:
    """One outside service. Open it with `with`, in the agent's lifespan.

    Args:
        name: As people know it, for messages and spans.
        key: `TASKYARD_<key>_URL` replaces the scheme and host of every request, redirects included.
        url: Its own scheme and host.
        headers: Sent with every `get`.
        timeout: Seconds for one request.
        max_bytes: The largest reply that is read.
    """

    def __init__(
        self,
        name: str,
        key: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float = 10.0,
        max_bytes: int = 5_000_000,
    ) -> None:
        self.name = name
        self.timeout = timeout
        self.max_bytes = max_bytes
        self._url = url
        self._headers = dict(headers or {})
        variable = f"TASKYARD_{key}_URL"
        self._replacement = os.environ.get(variable, "").strip().rstrip("/")
        parts = urlsplit(self._replacement)
        if self._replacement and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ToolError("invalid_input", f"{variable} must be an address such as http://localhost:8080.")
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

    async def get(self, path: str, params: Mapping[str, str | int | float] | None = None) -> Reply:
        """Ask for `path`, which the caller has percent-encoded."""
        query = "?" + urlencode(params, quote_via=quote, safe=",", errors="replace") if params else ""
        return await self.run(lambda: self.request(self._send, "GET", self._url + path + query))

    async def run(self, blocking: Callable[[], T]) -> T:
        """Call a library that blocks, in a thread that stays in the step's trace."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, contextvars.copy_context().run, blocking)

    def request(self, send: _Send, method: str, url: str) -> Reply:
        """Make a request with another HTTP client, from inside `run`.

        `send(method, url)` gives the status, headers and body of one exchange. It follows no redirect, and
        raises OSError if the connection fails.
        """
        for _ in range(_MAX_REDIRECTS):
            reply = self._exchange(send, method, url)
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            target = urljoin(self._address(url), reply.headers["location"])
            # Headers may hold a key, which must not follow a redirect to someone else.
            if not self._replacement and _site(target) != _site(url):
                raise ToolError("tool_failed", f"{self.name} redirected the request to another site.")
            method, url = method if reply.status >= 307 else "GET", target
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
                span.error = Error(str(status), f"{self.name} answered HTTP {status}.")
        return Reply(self.name, url, status, {name.lower(): value for name, value in headers.items()}, body)

    def _address(self, url: str) -> str:
        if not self._replacement or url.startswith(self._replacement + "/"):
            return url
        parts = urlsplit(url)
        return self._replacement + urlunsplit(("", "", "/" + parts.path.lstrip("/"), parts.query, ""))

    def _send(self, method: str, url: str) -> tuple[int, Mapping[str, str], bytes]:
        import httpx

        with self._lock:
            if self._client is None:
                logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs whole URLs.
                headers = {"User-Agent": _user_agent(), **self._headers}
                self._client = httpx.Client(headers=headers, timeout=self.timeout)
        try:
            with self._client.stream(method, url) as response:
                return response.status_code, response.headers, self.read(response.iter_bytes())
        except httpx.TimeoutException:
            raise TimeoutError from None
        except httpx.HTTPError:
            raise ConnectionError from None


def _site(url: str) -> tuple[str, list[str]]:
    parts = urlsplit(url)
    return parts.scheme, (parts.hostname or "").split(".")[-2:]


def _user_agent() -> str:
    contact = os.environ.get("TASKYARD_CONTACT", "").strip() or "self-hosted"
    return f"Taskyard/{version('taskyard')} ({quote(contact, safe=' @:/+;,=?&%')})"
