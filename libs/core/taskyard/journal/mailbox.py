"""The signals that a task has been sent."""

from dataclasses import dataclass, field
from typing import Any

from taskyard.journal import facts


@dataclass(slots=True)
class Mailbox:
    """A signal is known by its name and its `signal_id` together."""

    seen: set[tuple[str, str]] = field(default_factory=set)
    unread: dict[tuple[str, str], facts.Signal] = field(default_factory=dict)
    """Those that no step has taken, oldest first."""
    passed: dict[tuple[str, str], facts.Signal] = field(default_factory=dict)
    """Those that went on to a sub-task, by the ids of that task and of its step."""

    def add(self, signal: facts.Signal) -> None:
        self.seen.add((signal.name, signal.signal_id))
        self.unread[signal.name, signal.signal_id] = signal

    def pass_on(self, fact: facts.SignalPassed) -> None:
        self.passed[fact.to_task, fact.to_step] = self.unread.pop((fact.name, fact.signal_id))


def real_data(signal: facts.Signal) -> Any:
    """Its data with no secret masked."""
    return signal.secrets["data"] if signal.secrets else signal.data
