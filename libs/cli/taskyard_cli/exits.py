"""Exit codes."""

SUCCESS = 0
USAGE = 1
"""A usage error, or an invalid task."""
FAILURE = 2
INTERRUPTED = FAILURE
"""Ctrl-C cancels the task, and `cancelled` is one more status that is not a success."""


def exit_code_of_error(code: str) -> int:
    return USAGE if code in ("invalid_task", "invalid_input", "too_large") else FAILURE


def exit_code_of_status(status: str, *, detached: bool = False) -> int:
    if detached and status in ("running", "waiting"):
        return SUCCESS
    return {"completed": SUCCESS, "planned": SUCCESS, "rejected": USAGE}.get(status, FAILURE)
