"""Which of a task's steps are workflows that have begun and not ended. Events come in any order."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from taskyard.journal import facts
from taskyard_auditor.chain.records import UNREADABLE_ERRORS, Record, storable

_NAME_CHARS = 128
"""Longer than any that a planner writes. It keeps a row within what PostgreSQL can index."""
_STOP = facts.EVENT_TYPES[facts.Stop]
_SUSPEND = facts.EVENT_TYPES[facts.Suspend]
_OPENS = (facts.EVENT_TYPES[facts.Execution], _SUSPEND)
_ENDS = (facts.EVENT_TYPES[facts.Observe], facts.EVENT_TYPES[facts.Fail])


class Run(Struct, array_like=True, frozen=True):
    agent: str
    workflow: str
    version: str
    differs: str | None


class Latest(Struct, array_like=True, frozen=True):
    """What the latest event about one step says. With no `run`, it ended an attempt or the step."""

    seq: int
    run: Run | None = None


class _Data(Struct):
    step: str = ""
    agent: str = ""
    tool: str | None = None
    run_version: int | str = ""
    reason: str = ""
    differs: str | None = None


class WorkflowRuns(Struct, omit_defaults=True):
    steps: dict[str, Latest] = {}
    stop: int = 0
    """The `seq` of the task's `stop`, which ends every run before it. An undo may be a run after it."""

    def add(self, record: Record, *, is_in_order: bool) -> None:
        """`is_in_order` says that no earlier event is still to come."""
        if record.type == _STOP:
            self.stop = max(self.stop, record.seq)
        elif record.type in _ENDS and (self.steps or not is_in_order) and (data := _read(record)):
            self._keep(data.step, Latest(record.seq))
        elif record.type in _OPENS and (data := _read(record)) and data.tool:
            differs = storable(data.differs or "") if record.type == _SUSPEND and data.reason == "code" else None
            run = Run(_name(data.agent), _name(data.tool), _name(str(data.run_version)), differs)
            self._keep(data.step, Latest(record.seq, run))

    def forget(self, through: int) -> None:
        """Drop what is over, if no event that it overrules can still come: all up to `through` have."""
        self.steps = {step: each for step, each in self.steps.items() if each.seq > through or self._is_open(each)}
        self.stop = self.stop if self.stop > through else 0

    def open(self) -> dict[str, Run]:
        return {step: each.run for step, each in self.steps.items() if each.run and self._is_open(each)}

    def _is_open(self, latest: Latest) -> bool:
        return latest.run is not None and latest.seq > self.stop

    def _keep(self, step: str, latest: Latest) -> None:
        if (step := _name(step)) not in self.steps or self.steps[step].seq < latest.seq:
            self.steps[step] = latest


def rows_of(run: str, caller: str, runs: dict[str, Run]) -> Iterator[dict[str, Any]]:
    """The rows of one task in the table `workflow_runs`."""
    for step, each in runs.items():
        own = {"run": run, "step": step, "caller": caller, "waits_for_code": each.differs is not None}
        yield own | msgspec.structs.asdict(each)


def _name(text: str) -> str:
    return storable(text)[:_NAME_CHARS]


def _read(record: Record) -> _Data | None:
    try:
        return msgspec.json.decode(record.data, type=_Data)
    except UNREADABLE_ERRORS:
        return None
