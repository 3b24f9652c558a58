"""Steps that queue for a rate and for keys all through a chaos run, and the rules for them."""

import asyncio
import random
from collections import defaultdict
from functools import partial
from itertools import count, pairwise

import msgspec

from taskyard import Result, TaskyardError
from tests.chaos.check import Violation
from tests.chaos.workload import persist

RATE = 4
"""That of the tool `metered`, a second."""
_KEYS = 3
_IN_FLIGHT = 12
_LATE_SECONDS = 1.0
"""A busy machine can hold a call up between its turn and its line in the ledger, so the rate gets this much slack."""


class Queueing:
    """Keeps a few tasks waiting for the tools `metered` and `tally`, and now and then pauses one of those."""

    def __init__(self, client, operator):
        self.results = {}
        self._client = client
        self._operator = operator
        self._numbers = count()
        self._is_stopping = False
        self._work = []

    def start(self):
        self._work = [asyncio.create_task(self._send(random.Random(n))) for n in range(_IN_FLIGHT)]
        self._work.append(asyncio.create_task(self._pause_now_and_then()))

    async def finish(self, patience):
        self._is_stopping = True
        done, _ = await asyncio.wait(self._work, timeout=patience)
        for work in done:
            work.result()
        self.cancel()

    def cancel(self):
        for work in self._work:
            work.cancel()

    async def _send(self, rng):
        while not self._is_stopping:
            mark = f"q{next(self._numbers)}"
            keyed = {"capability": "tally", "input": {"mark": mark, "account": rng.randrange(_KEYS)}}
            step = rng.choice([keyed, {"capability": "metered", "input": {"mark": mark}}])
            self.results[mark] = None
            task = {"task_id": mark, "priority": rng.randint(-1, 1), "steps": [step]}
            await persist(partial(self._client.submit, task))
            try:
                result = await persist(partial(self._client.wait, mark))
            except TaskyardError as error:  # The checker reports it, with all else that went wrong.
                result = Result(task_id=mark, status="failed", error=error.error)
            self.results[mark] = msgspec.to_builtins(result)
            if (
                result.status == "rejected" and result.error.code == "overloaded"
            ):  # The disk is full, so it never began.
                del self.results[mark]
            await asyncio.sleep(rng.random())

    async def _pause_now_and_then(self):
        while not self._is_stopping:
            await persist(partial(self._operator.pause, "tally"))
            await asyncio.sleep(0.5)
            await persist(partial(self._operator.resume, "tally"))
            await asyncio.sleep(3)


def check_limits(results, ledger, struck_agents):
    """The calls of a replica that was struck are left out, since one that thaws goes on after its lease has lapsed."""
    begun = defaultdict(list)
    for line in ledger:
        if line["what"] in ("metered", "tallying"):
            begun[line["mark"]].append(line)
    for mark, result in results.items():
        code = result and result["error"] and result["error"]["code"]
        if result is None:
            yield Violation("lost", f"{mark} never had its turn")
        elif len(begun[mark]) > 1:
            yield Violation("effect twice", f"{mark} was called {len(begun[mark])} times")
        elif result["status"] == "completed" and not begun[mark]:
            yield Violation("not in the ledger", f"{mark} completed, and was never called")
        elif result["status"] != "completed" and not (code == "outcome_unknown" and struck_agents):
            yield Violation("failure", f"{mark} failed in its queue: {result['error']}")
    sound = [line for lines in begun.values() for line in lines if line["pid"] not in struck_agents]
    yield from _too_fast(sorted(line["at"] for line in sound if line["what"] == "metered"))
    yield from _overlaps([line for line in sound if line["what"] == "tallying"], ledger)


def _too_fast(times):
    due = 0.0
    for at in times:
        if at < due - _LATE_SECONDS:
            yield Violation("over the rate", f"a call came {due - at:.2f} s before its turn")
        due = max(due, at) + 1 / RATE


def _overlaps(begun, ledger):
    ends = {line["mark"]: line["at"] for line in ledger if line["what"] == "tallied"}
    in_order = sorted(begun, key=lambda line: (line["account"], line["at"]))
    for first, second in pairwise(in_order):
        if first["account"] == second["account"] and second["at"] < ends.get(first["mark"], 0):
            yield Violation("key held twice", f"{second['mark']} began while {first['mark']} was running")
