"""Tells why a task is idle: it needs a person, sleeps, or waits for a signal or for code."""

import itertools
import time

from taskyard import Event
from taskyard.contract.limits import FIRST_CHECK_SECONDS, describe_queue
from taskyard.contract.result import Pause, ProgressNote, Result, StepNote
from taskyard.contract.steps.timing import rfc3339

_SHORT_SECONDS = 30
"""A call waits through a pause that ends this soon. Many clients give up on a call after a minute."""
_MOST_NAMED = 5


def needs_person(result: Result) -> bool:
    return result.status == "waiting"


def may_need_person(event: Event) -> bool:
    """Whether this event may have made a task's status `waiting`."""
    if event["type"] == "taskyard.subtask_paused":
        pauses = event["data"]["pauses"]
        return pauses is None or any("question" in pause for pause in pauses)
    if event["type"] == "taskyard.dispatch":
        return "expires_at" in event["data"]  # The caller is to run the tool.
    return event["type"] == "taskyard.approval_required" or (
        event["type"] == "taskyard.wait" and "question" in event["data"] | event["data"].get("refs", {})
    )


def is_long_pause(result: Result) -> bool:
    """Whether the task only sleeps, or waits for signals, code or turns, and none of that ends by itself soon."""
    is_idle = result.waiting_for in ("timer", "code", "queue") or (result.waiting_for or "").startswith("signal:")
    return is_idle and all(map(_is_long, result.pauses))


def _is_long(pause: Pause) -> bool:
    left = pause.expires_at - time.time()
    if pause.queue:  # Nobody knows when a turn will come, so this goes by how long the step has waited.
        return pause.queue == "paused" or abs(FIRST_CHECK_SECONDS - left) > _SHORT_SECONDS
    return left > _SHORT_SECONDS


def describe_pauses(result: Result) -> list[str]:
    """A sentence for each of the sleeps and waits that end first. Questions are left out."""
    pauses = sorted(
        (pause for pause in result.pauses if not pause.question), key=lambda pause: (not pause.code, pause.expires_at)
    )
    more = [f"{len(pauses) - _MOST_NAMED:,} more steps sleep or wait."] if len(pauses) > _MOST_NAMED else []
    return [*map(_describe, pauses[:_MOST_NAMED]), *more]


def describe_notes(result: Result) -> list[str]:
    """What the first few steps that are under way last said of their progress."""
    return [describe_note(*each) for each in itertools.islice(result.progress.items(), _MOST_NAMED)]


def describe_note(step: str, note: ProgressNote | StepNote) -> str:
    return f"{step}: {note.text}" + ("" if note.fraction is None else f" ({note.fraction:.0%})")


def _describe(pause: Pause) -> str:
    if pause.code:
        return f"The step {pause.step!r} waits for a replica whose code matches its history. {pause.code}"
    if pause.queue:
        return f"The step {pause.step!r} {describe_queue(pause.queue, pause.queued_for)}."
    what = f"waits for the signal {pause.signal!r}" if pause.signal else "sleeps"
    if pause.tool:
        what = f"waits for its caller to run {pause.tool}, and to send the signal {pause.signal!r},"
    return f"The step {pause.step!r} {what} until {rfc3339(pause.expires_at)}."
