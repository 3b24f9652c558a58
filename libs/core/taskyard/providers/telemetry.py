"""Tracing and masking, for an agent that calls another service with a client of its own."""

import contextlib
import json
from collections.abc import Collection, Iterator
from typing import Any

from taskyard.contract.errors import Error, TaskyardError
from taskyard.telemetry import logs, propagation, tracing
from taskyard.telemetry.masking import conceal, scrub, scrub_pieces


@contextlib.contextmanager
def span(name: str, attributes: tracing.Attributes) -> Iterator[dict[str, Any]]:
    """A client span under the running step's. It yields its attributes, which the block may add to.

    The step's secrets and the environment's keys are masked in its name, its attributes and its error.
    Libraries find none of the caller's baggage inside it, so they cannot send that on.
    """
    secrets = {*(logs.hidden.get() or ()), *logs.provider_keys()}
    with tracing.span(scrub(name, secrets), attributes, kind="client") as opened:
        try:
            yield opened.attributes
        except TaskyardError as error:
            opened.error = Error(error.code, scrub_pieces(error.message, secrets))
            raise
        finally:
            opened.attributes = conceal(opened.attributes, (), secrets)


def traceparent() -> str | None:
    """The W3C `traceparent` header that continues the running step's trace, or None outside one."""
    return trace.header if (trace := tracing.innermost()) else None


def trace_headers() -> dict[str, str]:
    """The headers that continue the running step's trace in another service, as `OTEL_PROPAGATORS` formats them.

    The caller's baggage is among them only with `TASKYARD_FORWARD_BAGGAGE`.
    """
    return propagation.outgoing_headers()


def mask(value: Any, secrets: str | Collection[str] = (), *, environment: bool = False) -> Any:
    """Text or a JSON value, with `[secret]` in place of each secret, also where it is quoted or percent-encoded.

    With `environment`, the values of variables whose names end in KEY, TOKEN, SECRET or PASSWORD are secrets too.

    Such a value counts only if it has 8 characters or more. Mask a text before you cut it short.
    """
    secrets = [secrets] if isinstance(secrets, str) else secrets
    # This raises for a value that is not JSON, in which a secret would be passed over.
    return conceal(json.loads(json.dumps(value)), (), {*secrets, *(logs.provider_keys() if environment else ())})
