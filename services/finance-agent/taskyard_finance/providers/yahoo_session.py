"""An HTTP session in which yfinance gets Yahoo's cookie and crumb (its CSRF token), through a Provider.

Importing this loads yfinance and pandas, so it waits for the first request.
"""

import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from curl_cffi import requests
from curl_cffi.curl import CURL_WRITEFUNC_ERROR
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from taskyard import ToolError
from taskyard.providers import Provider, Reply

# Its debug lines hold the crumb, and what was asked.
logging.getLogger("yfinance").setLevel(logging.WARNING)


class YahooSession(requests.Session):  # type: ignore[type-arg]
    def __init__(self, provider: Provider) -> None:
        super().__init__(impersonate="chrome")
        self._provider = provider
        self._throttled: Reply | None = None
        self._yfinance = YfData(session=self)

    def fetch(self, url: str, params: Mapping[str, str | int]) -> Reply:
        """Blocks. yfinance adds the crumb, and renews it if Yahoo refuses."""
        try:
            reply: Reply = self._yfinance.get(url, dict(params), timeout=self._provider.timeout).reply
        except YFRateLimitError:
            # The exception leaves out Retry-After.
            return self._throttled or Reply(self._provider.name, url, 429, {}, b"")
        except OSError as error:
            raise ToolError("unavailable", str(error)) from None
        return reply

    def request(self, method: Any, url: str, params: Any = None, **options: Any) -> Any:  # type: ignore[override]
        responses = []

        def send(verb: Any, address: str) -> tuple[int, Mapping[str, str], bytes]:
            # A POST that a redirect turned into a GET leaves its form behind.
            response = self._exchange(verb, address, options if verb == method else {})
            responses.append(response)
            return response.status_code, dict(response.headers), response.content

        try:
            reply = self._provider.request(send, method, f"{url}?{urlencode(params)}" if params else url)
        except ToolError as error:
            # yfinance carries on without a cookie after an OSError, as it must where fc.yahoo.com is blocked.
            raise (ConnectionError(error.message) if error.code == "unavailable" else error) from None
        if reply.status == 429:
            self._throttled = reply
        response = responses[-1]
        # yfinance knows the consent page by its host.
        response.url, response.reply = reply.url, reply
        return response

    def _exchange(self, method: Any, url: str, options: Mapping[str, Any]) -> Any:
        body = bytearray()

        def keep(chunk: bytes) -> int:
            body.extend(chunk)
            return len(chunk) if len(body) <= self._provider.max_bytes else CURL_WRITEFUNC_ERROR

        fixed = {"allow_redirects": False, "timeout": self._provider.timeout, "content_callback": keep, "quote": False}
        try:
            response = super().request(method, url, **{**options, **fixed})
        except requests.exceptions.Timeout:
            raise TimeoutError from None
        except OSError:
            self._provider.read([bytes(body)])  # Raises if it was the size limit that ended the transfer.
            raise
        response.content = bytes(body)
        return response
