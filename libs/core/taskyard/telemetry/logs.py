"""Log lines that name their service and their trace.

A JSON line has `time`, `level`, `service` and `message`. One about a task adds `trace_id`, and one about a crash adds
`exception`. Some lines are always plain text: `serving NAME` on standard output, an error in the settings, and those
of `taskyard up` itself and its nats-server.
"""

import json
import logging
import os
import re
import traceback
from collections import deque
from collections.abc import Collection
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from taskyard.telemetry import tracing
from taskyard.telemetry.masking import scrub, scrub_pieces, without_words

service: ContextVar[str] = ContextVar("service", default="taskyard")
hidden: ContextVar[frozenset[str] | None] = ContextVar("hidden", default=None)
"""The secrets of the step that is running: None if it has none, and empty if only its output will hold one."""
_recent: deque[frozenset[str]] = deque(maxlen=64)
"""The secrets of the latest steps, for lines from outside a step's context: a pool's thread, or an orphaned task."""

MONITOR_LINE = "Health checks and metrics are at http://"
"""`taskyard up` looks for this in its children's logs."""

# These log whole URLs, which hold what users typed.
_CHATTY = ("httpx", "httpx2", "httpcore", "primp", "ddgs", "alembic", "sse_starlette", "huggingface_hub")
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)\Z")
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))


def hide(secrets: Collection[str]) -> None:
    """Keep the secrets of the step that is running out of the log."""
    hidden.set(frozenset(secrets))
    if secrets and frozenset(secrets) not in _recent:
        _recent.append(frozenset(secrets))


def provider_keys() -> set[str]:
    """Values of variables that are named like keys. A library's error may quote one, in a URL for example."""
    return {value for name, value in os.environ.items() if _KEY_VARIABLE.search(name) and len(value) >= 8}


def traceback_of(error: BaseException) -> str:
    """An exception's traceback. Its message is left out if the step that is running holds a secret."""
    return (
        "".join(traceback.format_exception(error)).removesuffix("\n") if hidden.get() is None else without_words(error)
    )


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(service)s: %(message)s%(trace)s", "%H:%M:%S")
        self._keys = provider_keys()

    def format(self, record: logging.LogRecord) -> str:
        trace = tracing.current.get()
        record.service = service.get()
        record.trace = f" trace_id={trace.trace_id}" if trace else ""
        record.message = self._scrubbed(record.getMessage())
        record.asctime = self.formatTime(record, self.datefmt)
        return "\n".join(filter(None, [self.formatMessage(record), self._exception(record), record.stack_info]))

    def _scrubbed(self, text: str) -> str:
        secrets = hidden.get() or frozenset().union(*_recent.copy())
        return scrub(scrub_pieces(text, secrets) if secrets else text, self._keys)

    def _exception(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        return self._scrubbed(record.exc_text or "" if error is None else traceback_of(error))


class _JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Scrubbed before it is encoded, since an escape would hide a secret from the search.
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": service.get(),
            "message": self._scrubbed(record.getMessage()),
        }
        if trace := tracing.current.get():
            line["trace_id"] = trace.trace_id
        if exception := self._exception(record):
            line["exception"] = exception
        return json.dumps(line)


def is_json(format: str) -> bool:
    """Whether to log in JSON. `auto` does so only to a container's log."""
    if format != "auto":
        return format == "json"
    return not os.isatty(2) and is_container_log()


def is_container_log() -> bool:
    """Whether stderr is the container's own log, and not a file of someone who works inside the container."""
    contained = "KUBERNETES_SERVICE_HOST" in os.environ or any(mark.exists() for mark in _CONTAINER_MARKS)
    try:
        return contained and os.path.samestat(os.fstat(2), Path("/proc/1/fd/2").stat())
    except OSError:
        return False


def configure_logs(level: str, format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if is_json(format) else _Formatter())
    logging.captureWarnings(True)
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
