"""Log lines that name their service and their trace."""

import logging
import os
import re
from contextvars import ContextVar

from taskyard import tracing
from taskyard.secrets import scrub

service: ContextVar[str] = ContextVar("service", default="taskyard")
hidden: ContextVar[frozenset[str]] = ContextVar("hidden", default=frozenset())
"""The secrets of the step that is running."""

# These log whole URLs, which hold what users typed.
_CHATTY = ("httpx", "httpx2", "httpcore", "primp", "ddgs", "alembic", "huggingface_hub")
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)\Z")


def provider_keys() -> set[str]:
    """Values of variables that are named like keys. A library's error may quote one, in a URL for example."""
    return {value for name, value in os.environ.items() if _KEY_VARIABLE.search(name) and len(value) >= 8}


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(service)s: %(message)s%(trace)s", "%H:%M:%S")
        self._keys = provider_keys()

    def format(self, record: logging.LogRecord) -> str:
        trace = tracing.current.get()
        record.service = service.get()
        record.trace = f" trace_id={trace.trace_id}" if trace else ""
        return scrub(super().format(record), self._keys | hidden.get())


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
