"""Reads numbers and times in the forms that providers send."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(value: Any) -> float | None:
    """A number however it was written: bare, as `{raw, fmt}`, or missing as `{}`, null or "Infinity"."""
    raw = value.get("raw") if isinstance(value, dict) else value
    return raw if isinstance(raw, int | float) and not isinstance(raw, bool) and math.isfinite(raw) else None


def instant(value: Any) -> str | None:
    seconds = number(value)
    return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}" if seconds else None
