"""The ids of responses and of their function calls. They hold what the journal lacks, so any replica reads them."""

import hashlib
import re
import secrets
import time
from typing import NamedTuple

from taskyard import TaskyardError

_TASK = r"(?P<task>(?P<background>[bf])(?P<calls>[ps]?)(?P<created>[0-9a-f]{8})[0-9a-f]{24}|(?P<given>g)[0-9a-f]{32})"
_RESPONSE = re.compile(rf"resp_{_TASK}(_(?P<later>[bf])(?P<round>[1-9][0-9]{{0,5}}))?")
_CALL = re.compile(rf"call_{_TASK}_(?P<round>[0-9]{{1,6}})_[0-9]{{1,12}}")


class ResponseId(NamedTuple):
    """A task has one response, with the task's own id, and one more each time that its function calls are answered."""

    task_id: str
    round: int
    """How many of the task's responses came before this one."""
    in_background: bool
    has_tools: bool
    has_parallel_calls: bool
    created_at: int
    """When the task was."""
    given: str = ""
    """The id that Foundry chose for it, which is shown in place of ours."""
    thread_id: str = ""
    session: str = ""
    """The `agent_session_id`, if its request had one."""
    agent: tuple[str, str] | None = None
    """The name and version in its request's `agent_reference`."""

    def __str__(self) -> str:
        return self.given or self.own

    @property
    def own(self) -> str:
        return f"{self.task_id}_{'b' if self.in_background else 'f'}{self.round}" if self.round else self.task_id

    def call_id(self, seq: int) -> str:
        """The id of a call that this response lists. `seq` is that of the event which made it."""
        return f"call_{self.task_id.removeprefix('resp_')}_{self.round}_{seq}"

    def next(self, *, background: bool) -> "ResponseId":
        return self._replace(round=self.round + 1, in_background=background, given="")


def new_id(*, background: bool, has_tools: bool = False, has_parallel_calls: bool = True) -> ResponseId:
    calls = "" if not has_tools else "p" if has_parallel_calls else "s"
    return read_id(f"resp_{'b' if background else 'f'}{calls}{int(time.time()):08x}{secrets.token_hex(12)}")


def is_own(text: str) -> bool:
    return bool(_RESPONSE.fullmatch(text))


def task_named_after(given: str) -> str:
    """The task that stands for an id which Foundry chose. What our own ids hold is in its `start` event."""
    return f"resp_g{hashlib.sha256(ascii(given).encode()).hexdigest()[:32]}"


def read_id(text: str) -> ResponseId:
    if not (found := _RESPONSE.fullmatch(text)) or (found["round"] and not (found["calls"] or found["given"])):
        raise TaskyardError("not_found", f"There is no response {text[:140]!r}.")
    return _response_id(found, found["later"] or found["background"])


def response_of_call(call_id: str) -> ResponseId | None:
    """The response that lists a call, if the id is one of ours."""
    found = _CALL.fullmatch(call_id)
    return _response_id(found, found["background"]) if found and (found["calls"] or found["given"]) else None


def _response_id(found: re.Match[str], background: str | None) -> ResponseId:
    calls, created_at = found["calls"], int(found["created"] or "0", 16)
    task_id, number = f"resp_{found['task']}", int(found["round"] or 0)
    return ResponseId(task_id, number, background == "b", bool(calls), calls != "s", created_at)
