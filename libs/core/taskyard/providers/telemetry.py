"""Tracing and masking, for an agent that calls another service with a client of its own."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from taskyard.telemetry import logs, tracing
from taskyard.telemetry.masking import conceal


@contextlib.contextmanager
def span(name: str, attributes: tracing.Attributes) -> Iterator[dict[str, Any]]:
    """A client span under the running step's. It yields its attributes, which the block may add to."""
    with tracing.span(name, attributes, kind="client") as opened:
        yield opened.attributes


def traceparent() -> str | None:
    """The W3C `traceparent` header that continues the running step's trace, or None outside one."""
    return trace.header if (trace := tracing.current.get()) else None


def mask(value: Any, secrets: Collection[str] = (), *, environment: bool = False) -> Any:
    """Text or a JSON value, with `[secret]` in place of each secret, also where it is quoted or percent-encoded.

    With `environment`, the values of variables whose names end in KEY, TOKEN, SECRET or PASSWORD are secrets too.
    """
    return conceal(value, (), {*secrets, *(logs.provider_keys() if environment else ())})
