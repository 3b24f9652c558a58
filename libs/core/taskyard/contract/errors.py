"""Errors: the form that travels in a Result, and the exceptions that carry one."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

ErrorCode = Literal[
    "invalid_task",
    "too_large",
    "conflict",
    "not_found",
    "overloaded",
    "no_tool",
    "invalid_input",
    "denied",
    "blocked",
    "over_budget",
    "timeout",
    "unavailable",
    "rate_limited",
    "no_data",
    "tool_failed",
    "outcome_unknown",
    "skipped",
]
CODES: tuple[str, ...] = get_args(ErrorCode)

if TYPE_CHECKING:
    ReceivedCode = ErrorCode
else:
    ReceivedCode = str  # Any text is decoded, so that a code from a newer mesh does not break an older reader.


class Error(msgspec.Struct, frozen=True):
    code: ReceivedCode
    message: str


class TaskyardError(Exception):
    """A failure with one of the contract's codes, and a message that names the cause."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code: ErrorCode = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def error(self) -> Error:
        return Error(self.code, self.message)


class ToolError(TaskyardError):
    """Raised by a tool to fail on purpose.

    `timeout`, `unavailable` and `rate_limited` are retried if the tool is idempotent,
    no sooner than `retry_after` seconds. With `no_data`, `instead` holds changes to the input that may find
    something, such as a wider query. The planner may revise the step with them, and then says so.
    `ran=False` says that the call had no effect at all, so that a tool that is not idempotent is retried too.

    The pause before a retry starts at 0.1 to 0.2 s, and doubles up to 10 s. Any other exception from a tool is
    `tool_failed`, and its traceback goes to the log.
    """

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        retry_after: float | None = None,
        instead: Mapping[str, Any] | None = None,
        ran: bool = True,
    ) -> None:
        if code not in CODES:
            raise ValueError(f"{code!r} is not an error code, so {message!r} was not sent. Use: {', '.join(CODES)}")
        super().__init__(code, str(message))
        self.retry_after = retry_after
        self.instead = dict(instead) if instead else None
        self.ran = ran


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed := word[:100].lower(), by_lower)
    close.sort(key=lambda name: sorted(name) != sorted(typed))  # difflib counts two swapped letters as a large change.
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
