"""The signals that a task has been sent."""

from dataclasses import dataclass, field
from typing import Any

from taskyard.journal import facts


@dataclass(slots=True)
class Mailbox:
    """A signal is known by its name and its `signal_id` together."""

    seen: dict[tuple[str, str], int] = field(default_factory=dict)
    """Each signal's place in the order of arrival."""
    unread: dict[tuple[str, str], facts.Signal] = field(default_factory=dict)
    """Those that no step has taken, oldest first."""
    passed: dict[tuple[str, str], facts.Signal] = field(default_factory=dict)
    """Those that went on to a sub-task, by the ids of that task and of its step."""
    returned: set[tuple[str, str]] = field(default_factory=set)
    """Those that have come back from a sub-task, whose wait had ended first."""
    timed_out_below: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By name: the step whose sub-task last timed out in a wait for it, and the id of that wait's step."""
    taken: dict[str, facts.Signal] = field(default_factory=dict)
    """Those that a workflow's waits took, by step."""

    def add(self, signal: facts.Signal) -> None:
        self.seen[signal.name, signal.signal_id] = len(self.seen)
        self.unread[signal.name, signal.signal_id] = signal

    def pass_on(self, fact: facts.SignalPassed) -> None:
        self.passed[fact.to_task, fact.to_step] = self.unread.pop((fact.name, fact.signal_id))

    def take_back(self, wait: facts.EndedWait) -> None:
        """Put the signal that was passed on to a wait back in its place, unless that wait took it."""
        signal = self.passed.get((wait.task_id, wait.step))
        if signal and signal.signal_id != wait.signal_id:
            self.returned.add((signal.name, signal.signal_id))
            self.put_back(self.passed.pop((wait.task_id, wait.step)))

    def put_back(self, signal: facts.Signal) -> None:
        self.unread[signal.name, signal.signal_id] = signal
        self.unread = dict(sorted(self.unread.items(), key=lambda item: self.seen[item[0]]))


def real_data(signal: facts.Signal) -> Any:
    """Its data with no secret masked."""
    return signal.secrets["data"] if signal.secrets else signal.data
