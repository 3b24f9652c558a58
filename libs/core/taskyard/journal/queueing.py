"""A step's place in its tool's queue, from when it first queues until it ends."""

from dataclasses import dataclass

from taskyard.contract.result import Pause
from taskyard.journal import facts
from taskyard.journal.waits import Reason, Wait


@dataclass(slots=True, kw_only=True)
class Place:
    queued: facts.Queued
    """The latest."""
    arrived_at: float
    """Its place in line. A step keeps it when it is tried again, so that later calls do not overtake it."""
    began_at: float
    """When its current wait began."""
    number: int = 1
    """Counts the times that it has queued, so that a turn which comes late is not taken for the next."""
    is_waiting: bool = True
    """Whether it has had no turn since it last queued. That stays so if the step ends meanwhile."""
    has_turn: bool = False
    """It may be sent once."""
    holds_key: bool = False
    """It has had a turn at an exclusive tool, and keeps other calls with that value out until it ends."""

    def wait(self, task_id: str) -> Wait:
        fact = self.queued
        pause = Pause(
            task_id=task_id, step=fact.step, expires_at=fact.expires_at, queue=fact.reason, queued_for=fact.tool
        )
        return Wait(Reason.QUEUE, fact.expires_at, stops_clock=True, pauses=[pause])

    def give_up_turn(self) -> None:
        self.has_turn = self.holds_key = False
