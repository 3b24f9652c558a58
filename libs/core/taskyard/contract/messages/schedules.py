"""A schedule as a caller sets it, and as it is listed."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Overlap = Literal["skip", "allow"]
SkipReason = Literal["missed", "overlap", "paused", "refused", "removed", "restored"]

LABEL = "schedule"
"""The label that holds, on each run, the name of its schedule."""


class ScheduleSpec(Struct, kw_only=True, forbid_unknown_fields=True):
    """When to run, as `cron` or `every`, and what, as `task` or `template`."""

    cron: str | None = None
    """Five fields, such as `0 7 * * MON-FRI`."""
    zone: str | None = None
    """The time zone of `cron`, such as `Europe/London`. It defaults to UTC."""
    every: float | None = None
    """Whole seconds. The first tick comes one interval after the schedule was first set, and a late run moves no later
    tick.
    """
    task: str | dict[str, Any] | None = None
    """Words or steps, with no `task_id` or `retry_of`."""
    template: str | None = None
    parameters: dict[str, Any] = {}
    overlap: Overlap = "skip"
    """Whether a tick runs while an earlier run has not ended."""
    paused: bool | None = None
    """If it is left out, a schedule that exists stays as it is."""


class NamedSchedule(ScheduleSpec, kw_only=True):
    """A schedule to set, in place of any of that name."""

    name: str
    """Up to 64 letters, digits, `-` and `_`. It is put in lower case."""


class ScheduledRun(Struct, kw_only=True):
    task_id: str
    """The schedule's name and the tick's time in UTC, as in `brief-20270104T120000Z`. A manual run's has milliseconds
    too.
    """
    at: datetime
    """Its nominal time."""
    status: str
    """`running` until it ends, and then its Result's. It is `unknown` if the task was deleted before that was seen."""
    manual: bool = False
    """It was asked for, and is no tick."""


class Skip(Struct, kw_only=True):
    """Ticks in a row that did not run, for one reason."""

    reason: SkipReason
    message: str
    at: datetime
    """The nominal time of the first."""
    until: datetime
    """That of the last."""
    count: int
    manual: bool = False


class Schedule(Struct, kw_only=True):
    """A schedule as it is listed. Its times have the offset of its zone."""

    name: str
    owner: str
    cron: str | None = None
    zone: str | None = None
    every: int | None = None
    task: dict[str, Any] | None = None
    """If it may hold a secret, only an outline of its steps."""
    template: str | None = None
    parameters: dict[str, Any] = {}
    """If one may be a secret, all are masked."""
    overlap: Overlap = "skip"
    paused: bool = False
    next: list[datetime] = []
    """The next five ticks. A paused schedule has none."""
    runs: list[ScheduledRun] = []
    """The last 20, and any earlier one that has not ended, newest first."""
    skips: list[Skip] = []
    """The last 50 entries, newest first."""
    totals: dict[str, int] = {}
    """All its ticks so far, under `ran` or the reason for which they did not."""


class Schedules(Struct):
    schedules: list[Schedule]
