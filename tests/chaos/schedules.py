"""Schedules that tick all through a chaos run, and the rules for them."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from taskyard import TaskyardError
from tests.chaos.check import Violation

_SCHEDULES = {
    # Its interval, how long its tool takes, and its overlap.
    "steady": (1, 0, "allow"),
    "slow": (1, 1.5, "skip"),
    "fitful": (2, 0, "skip"),
}
_PAUSED_IN_TURN = "fitful"


@dataclass
class Seen:
    """What the listings of one schedule have shown. A listing has only the last skips, so each is kept here."""

    name: str
    every: int
    first: int
    last: int = 0
    """The last tick that was decided."""
    skips: dict[int, set[str]] = field(default_factory=dict)
    """The reasons that were given for each tick."""
    totals: dict[str, int] = field(default_factory=dict)
    is_settled: bool = False

    def note(self, schedule):
        self.totals, self.is_settled = schedule.totals, all(run.status != "running" for run in schedule.runs)
        self.last = int(max((each.timestamp() for each in _times(schedule)), default=0))
        for skip in schedule.skips:
            for tick in range(int(skip.at.timestamp()), int(skip.until.timestamp()) + 1, self.every):
                self.skips.setdefault(tick, set()).add(skip.reason)

    def task_id(self, tick):
        return f"{self.name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(tick))}"


def _times(schedule):
    return [*(run.at for run in schedule.runs), *(skip.until for skip in schedule.skips)]


class Ticking:
    """Sets the schedules again and again, as a deploy script would, and pauses and resumes one."""

    def __init__(self, client):
        self.seen = {}
        self._client = client
        self._stopping = asyncio.Event()

    async def start(self):
        for name, (every, *_) in _SCHEDULES.items():
            self.seen[name] = Seen(name, every, int((await self._set(name)).next[0].timestamp()))
        self._meddling = asyncio.create_task(self._meddle())

    def tally(self):
        return sum((Counter(seen.totals) for seen in self.seen.values()), Counter()).elements()

    def cancel(self):
        self._meddling.cancel()

    async def finish(self, patience):
        """Pause them all, and wait for their runs."""
        self._stopping.set()
        await self._meddling
        give_up = time.monotonic() + patience
        while True:
            with contextlib.suppress(TaskyardError):
                for name, seen in self.seen.items():
                    seen.is_settled = False
                    seen.note(await self._client.pause_schedule(name))
            if all(seen.is_settled for seen in self.seen.values()) or time.monotonic() > give_up:
                return
            await asyncio.sleep(0.2)

    async def _meddle(self):
        turn = 0
        while not self._stopping.is_set():
            turn += 1
            for name, seen in self.seen.items():
                with contextlib.suppress(TaskyardError):
                    seen.note(await self._set(name, turn % 6 > 3 if name == _PAUSED_IN_TURN else None))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 1)

    async def _set(self, name, paused=None):
        every, seconds, overlap = _SCHEDULES[name]
        task = {"steps": [{"capability": "chime", "input": {"seconds": seconds}}]}
        return await self._client.set_schedule(name, task, every=every, overlap=overlap, paused=paused)


def check_schedules(schedules, ledger, journal, struck_agents, *, disk_fills=False):
    """Each tick ran once or is a recorded skip, and nothing else ran."""
    chimes = Counter(line["task"] for line in ledger if line["what"] == "chimed")
    starts = [each for each in journal if each["type"] == "taskyard.start" and "schedule" in _labels(each)]
    place = {(each["subject"], each["type"]): (n, each["data"]) for n, each in enumerate(journal)}
    for seen in schedules:
        started = Counter(each["subject"] for each in starts if _labels(each)["schedule"] == seen.name)
        ticks = {seen.task_id(tick): tick for tick in range(seen.first, seen.last + 1, seen.every)}
        if not seen.is_settled or not started:
            yield Violation("schedule", f"{seen.name} {'has a run that never ended' if started else 'never ran'}")
        for task_id in started.keys() - ticks.keys():
            yield Violation("tick moved", f"{task_id} ran, and is no tick of its schedule")
        for task_id, tick in ticks.items():
            reasons = seen.skips.get(tick, set())
            if started[task_id] + len(reasons) > 1 or (chimes[task_id] and not started[task_id]):
                detail = f"started {started[task_id]} times, chimed {chimes[task_id]}, and has the skips {reasons}"
                yield Violation("tick twice", f"{task_id} {detail}")
            elif chimes[task_id] > 1:
                yield Violation("effect twice", f"{task_id} chimed {chimes[task_id]} times")
            elif not started[task_id] and not reasons:
                yield Violation("tick lost", f"{task_id} neither ran nor is a recorded skip")
            _, finish = place.get((task_id, "taskyard.finish"), (0, None))
            if finish and not _is_explained(finish, chimes[task_id], struck_agents):
                yield Violation("failure", f"{task_id} chimed {chimes[task_id]} times, and ended as {finish}")
        if seen.totals.get("ran", 0) != len(started) or sum(seen.totals.values()) != len(ticks):
            yield Violation("schedule", f"{seen.name} counts {seen.totals}, and {len(started)} of {len(ticks)} ran")
        if unexpected := seen.totals.keys() - {"ran", "paused", "missed", "overlap", *["refused"] * disk_fills}:
            yield Violation("schedule", f"{seen.name} skipped ticks as {unexpected}")
        if _SCHEDULES[seen.name][2] == "skip":
            for earlier, later in pairwise(started):
                if place.get((earlier, "taskyard.finish"), (inf,))[0] > place[later, "taskyard.start"][0]:
                    yield Violation("overlap", f"{later} started before {earlier} had ended")


def _labels(start):
    return start["data"].get("labels", {})


def _is_explained(finish, chimes, struck_agents):
    if finish["status"] == "completed":
        return chimes > 0
    return bool(struck_agents) and finish["error"]["code"] == "outcome_unknown"
