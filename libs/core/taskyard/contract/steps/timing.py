"""Reads when a sleep or a wait ends, and checks a signal's name."""

import contextlib
import re
from datetime import UTC, datetime

MAX_WAIT_SECONDS = 366 * 24 * 3600
DEFAULT_WAIT_SECONDS = 7 * 24 * 3600
RESULT_SIGNAL = "tool-result"
"""The signal with which a caller gives a step the result of a tool that it ran."""

_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")
_TIME = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)? ?(Z|[+-][0-9]{2}:?[0-9]{2})"
)
_SIGNAL_NAME = re.compile(r"[^\s/*]{1,128}")


def end_time(when: object, now: float | None) -> float:
    """The time that seconds from now, or an RFC 3339 time, stands for. With no `now` it only checks the form.

    Raises ValueError, with a cause that does not quote the value, which may have come from a secret.
    """
    text = when.strip().upper() if isinstance(when, str) else ""
    seconds = float(text) if _SECONDS.fullmatch(text) else when
    if _TIME.fullmatch(text):
        with contextlib.suppress(ValueError):
            at = datetime.fromisoformat(re.sub(r" (?=[Z+-])", "", text)).timestamp()
            seconds = 0.0 if now is None else max(at - now, 0.0)
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not seconds >= 0:
        raise ValueError("give seconds, such as 259200, or a time with its offset, as in YYYY-MM-DDThh:mm:ssZ.")
    if seconds > MAX_WAIT_SECONDS:
        raise ValueError(f"it may be up to a year from now ({MAX_WAIT_SECONDS:,} s), and this is later.")
    return (now or 0.0) + seconds


def rfc3339(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def signal_name(name: object) -> str:
    """The name as text. Raises ValueError if it cannot name a signal."""
    text = str(name) if type(name) in (str, int) else ""
    if not _SIGNAL_NAME.fullmatch(text) or not text.isprintable():
        raise ValueError("a signal's name is 1 to 128 characters, with no space, / or *.")
    return text


def awaited_signal(name: object) -> str:
    """As `signal_name`, for a `wait`."""
    if name == RESULT_SIGNAL:
        raise ValueError(f"{RESULT_SIGNAL} is kept for the results of tools that the caller runs. Use another name.")
    return signal_name(name)
