"""The `wake` queue: what must reach a task from outside, even if it is parked or no planner is up."""

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.task import Budget
from taskyard.journal.facts import Parent


class _Wake(msgspec.Struct, kw_only=True, tag_field="kind"):
    format: int = 1
    task_id: str


class Cancel(_Wake, kw_only=True, tag="cancel"):
    by: str


class ApprovalDecision(_Wake, kw_only=True, tag="decision"):
    step: str
    turn: int
    approved: bool
    by: str
    reason: str | None = None


class Timer(_Wake, kw_only=True, tag="timer"):
    at: float


class NewSubTask(_Wake, kw_only=True, tag="subtask"):
    """Sub-tasks come this way so that a planner that is full of their parents still takes them."""

    body: msgspec.Raw
    parent: Parent
    scopes: list[list[str]]
    budget: Budget
    """What the parent has left."""
    traceparent: str
    correlation_id: str
    secrets: list[str] = []
    retry_of: str | None = None
    force: bool = False


Wake = Cancel | ApprovalDecision | Timer | NewSubTask
decode = msgspec.json.Decoder(Wake).decode


async def send(bus: Bus, caller: str, wake: Wake) -> None:
    """Store it. Every wake is harmless if it is stored twice."""
    await retry(lambda: jetstream.store(bus, subjects.wake(caller), encode(wake)))
