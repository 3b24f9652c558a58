"""What is stored of a schedule, and how its ticks change that. Pure.

Each tick up to `handled` has become a run or a skip, in the same write that moved `handled` past it. So no tick is
decided twice, whatever has become of its run's journal.
"""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from taskyard.contract.messages.schedules import Overlap, SkipReason
from taskyard_planner.schedules.timing import Timing, next_tick

FORMAT = 1
MOST_UNFINISHED = 100
RESEND_SECONDS = 2.0
"""How long the planner that decided on a run has to queue it, before the others do."""
_RUNS_KEPT = 20
_SKIPS_KEPT = 50
_LEAST_CHECK_SECONDS = 60.0

_MISSED = "No planner came to it before the next tick was due."
_PAUSED = "The schedule was paused."
_RESTORED = "It fell between a backup and its restore, so it may have run on the mesh that was backed up."


class Job(Struct, kw_only=True, omit_defaults=True):
    """What a schedule runs: a task, or a template with parameters."""

    task: dict[str, Any] | None = None
    template: str | None = None
    parameters: dict[str, Any] = {}
    has_secrets: bool = False
    """It may hold one, going by the catalog at the time that it was set."""


class Run(Struct, kw_only=True, omit_defaults=True):
    task_id: str
    at: float
    decided_at: float
    manual: bool = False
    copy: str | None = None
    """Which of its messages in the task queue may start it. None until one is known to be stored."""
    status: str | None = None
    """None until it is seen to have ended."""


class Skipped(Struct, kw_only=True, omit_defaults=True):
    reason: SkipReason
    message: str
    first: float
    last: float
    count: int
    manual: bool = False


class Record(Struct, kw_only=True):
    format: int = FORMAT
    owner: str
    name: str
    timing: Timing
    job: Job
    overlap: Overlap
    paused: bool = False
    handled: float
    restored_at: float = 0
    """Set by `taskyard restore`."""
    runs: list[Run] = []
    skips: list[Skipped] = []
    totals: dict[str, int] = {}
    requests: dict[str, str] = {}
    """The task that each of the last requests to run now was given, by the request's id."""

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if run.status is None]

    @property
    def unqueued(self) -> list[Run]:
        return [run for run in self.runs if run.copy is None]

    def run(self, task_id: str) -> Run | None:
        return next((run for run in self.runs if run.task_id == task_id), None)

    def due_at(self, now: float) -> float:
        """When a planner must next look at it: to tick, to queue a run, or to see how one ended before it expires."""
        times = [run.decided_at + RESEND_SECONDS for run in self.unqueued]
        times += [now + max(_LEAST_CHECK_SECONDS, now - run.decided_at) for run in self.unfinished]
        return min([next_tick(self.timing, self.handled), *times])

    def obstacle(self) -> str | None:
        """Why the runs that have not ended leave no room for another."""
        if (unfinished := self.unfinished) and self.overlap == "skip":
            return f"The run {unfinished[-1].task_id} had not ended."
        if len(unfinished) >= MOST_UNFINISHED:
            return f"{MOST_UNFINISHED} runs had not ended, which is the limit."
        return None

    def pass_over(self, first: int, last: int, count: int) -> None:
        """Skip ticks that are due and are not the latest. They all lie on one side of `restored_at`."""
        if self.paused:
            self._skip("paused", _PAUSED, first, last, count)
        elif last <= self.restored_at:
            self._skip("restored", _RESTORED, first, last, count)
        else:
            self._skip("missed", _MISSED, first, last, count)
        self.handled = last

    def tick(self, at: int, now: float) -> None:
        """Decide the latest tick that is due."""
        if self.paused or at <= self.restored_at:
            return self.pass_over(at, at, 1)
        if obstacle := self.obstacle():
            self._skip("overlap", obstacle, at, at, 1)
        else:
            self._add(Run(task_id=f"{self.name}-{_utc(at):%Y%m%dT%H%M%S}Z", at=at, decided_at=now))
        self.handled = at
        return None

    def run_now(self, request_id: str, now: float) -> None:
        """Its id has milliseconds, which no tick's has."""
        at = int(now * 1000)
        while self.run(task_id := f"{self.name}-{_utc(at // 1000):%Y%m%dT%H%M%S}.{at % 1000:03}Z"):
            at += 1
        self._add(Run(task_id=task_id, at=at / 1000, decided_at=now, manual=True))
        self.requests = dict([*self.requests.items(), (request_id, task_id)][-_RUNS_KEPT:])

    def drop_stale_runs(self, now: float) -> None:
        """Skip the runs that were never queued, if a restore or a later tick has come between."""
        for run in self.unqueued:
            if run.decided_at <= self.restored_at:
                self.withdraw_restored(run)
            elif not run.manual and max(run.decided_at + RESEND_SECONDS, next_tick(self.timing, self.handled)) <= now:
                self.withdraw(run, "missed", _MISSED)

    def choose_copy(self, run: Run, copy: str) -> None:
        run.copy = copy
        if not run.manual:
            self._count("ran", 1)

    def withdraw(self, run: Run, reason: SkipReason, message: str) -> None:
        """Make a skip of a run that has not started. Any message of it that is queued is then dropped."""
        if run.copy and not run.manual:
            self._count("ran", -1)
        self.runs.remove(run)
        self.requests = {request: task_id for request, task_id in self.requests.items() if task_id != run.task_id}
        self._skip(reason, message, run.at, run.at, 1, manual=run.manual)

    def withdraw_restored(self, run: Run) -> None:
        self.withdraw(run, "restored", _RESTORED)

    def _add(self, run: Run) -> None:
        self.runs.append(run)
        self.runs[:-_RUNS_KEPT] = [each for each in self.runs[:-_RUNS_KEPT] if each.status is None]

    def _skip(
        self, reason: SkipReason, message: str, first: float, last: float, count: int, *, manual: bool = False
    ) -> None:
        before = self.skips[-1] if self.skips and not manual else None
        is_alike = before and (before.reason, before.message, before.manual) == (reason, message, False)
        if before and is_alike and next_tick(self.timing, before.last) == first:
            before.last, before.count = last, before.count + count
        else:
            skipped = Skipped(reason=reason, message=message, first=first, last=last, count=count, manual=manual)
            self.skips = [*self.skips, skipped][-_SKIPS_KEPT:]
        if not manual:
            self._count(reason, count)

    def _count(self, outcome: str, count: int) -> None:
        self.totals[outcome] = self.totals.get(outcome, 0) + count


def _utc(moment: int) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
