"""A provider's reply, and the error that its status stands for."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TypeVar

import msgspec

from taskyard.contract.errors import ToolError
from taskyard.providers.telemetry import mask

T = TypeVar("T")
_REASON_FIELDS = ("reason", "detail", "message", "msg", "error")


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

    def reason(self) -> str:
        """Why the request was refused, in the words of a JSON body, or nothing. The environment's keys are masked."""
        try:
            said = json.loads(self.body)
        except (ValueError, RecursionError):
            return ""
        while isinstance(said, dict | list):
            inner = [said.get(name) for name in _REASON_FIELDS] if isinstance(said, dict) else said
            said = next((each for each in inner if each and isinstance(each, str | dict | list)), None)
        text = said.encode(errors="replace").decode() if isinstance(said, str) else ""
        return " ".join(mask(text, environment=True).split())[:300]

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
