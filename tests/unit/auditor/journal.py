"""Journal messages as a planner writes them, for the auditor's tests and its benchmark."""

import hashlib
from datetime import UTC, datetime, timedelta

from msgspec import Raw

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.result import Approval, PlanStep, Spent, Status
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.event import Event
from taskyard_auditor.chain.records import JournalMessage

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE_ID}-00f067aa0ba902b7-01"


class Run:
    """One run of a task. Each method adds facts, and gives their events."""

    def __init__(self, task_id: str, caller: str = "alice", *, minute: float = 0) -> None:
        self.task_id = task_id
        self.caller = caller
        self.time = NOON + timedelta(minutes=minute)
        self.run = hashlib.sha256(f"{caller} {task_id} {minute}".encode()).hexdigest()[:16]
        self.seq = 0

    def add(self, fact: facts.Fact) -> list[Event]:
        self.seq += 1
        event = Event(
            id=f"{self.run}-{self.seq}",
            source="taskyard/planner",
            type=facts.EVENT_TYPES[type(fact)],
            time=self.time + timedelta(milliseconds=self.seq),
            subject=self.task_id,
            caller=self.caller,
            seq=self.seq,
            data=Raw(encode(fact)),
        )
        return [event]

    def start(self, text: str | None = "Refund $20", steps: list[PlanStep] | None = None, **fields) -> list[Event]:
        start = facts.Start(
            run=self.run,
            text=text,
            digest="d" * 64,
            correlation_id=self.task_id,
            traceparent=TRACEPARENT,
            queued_at=self.time.timestamp(),
            driver="TASKYARD_TASKS:1:1772366400000000000",
            holder="1",
            budget=Budget(usd=5),
            **fields,
        )
        return self.add(start) + self.add(facts.Plan(steps=steps or [PlanStep("pay", "refund", {"amount": 20}, [])]))

    def step(self, step: str = "pay", tool: str = "refund") -> list[Event]:
        scope = "billing:write"
        return [
            *self.add(facts.Routed(step=step, capability=tool, tools=[tool], reason="named")),
            *self.add(
                facts.Grant(
                    step=step, attempt=1, tool=tool, agent="billing", scope=scope, policy="p1", approved_by="ops"
                )
            ),
            *self.add(facts.Dispatch(step=step, attempt=1, tool=tool, agent="billing", input={"amount": 20})),
            *self.add(facts.Observe(step=step, attempt=1, tool=tool, success=True, output={"paid": "20 €"})),
        ]

    def require(self, step: str) -> list[Event]:
        approval = Approval(self.task_id, step, "refund", "billing", "billing:write", "high", {"amount": 20}, 0)
        return self.add(facts.ApprovalRequired(step=step, approvals=[approval]))

    def decide(self, step: str) -> list[Event]:
        return self.add(facts.ApprovalDecided(step=step, approved=True, by="ops"))

    def finish(self, status: Status = "completed", error: Error | None = None) -> list[Event]:
        return self.add(facts.Finish(status=status, answer="Done.", error=error, spent=Spent()))

    def whole(self, tool: str = "refund") -> list[Event]:
        """Seven events."""
        return self.start() + self.step(tool=tool) + self.finish()


def message(events: list[Event] | bytes) -> JournalMessage:
    body = events if isinstance(events, bytes) else encode(events)
    return JournalMessage(f"JOURNAL:{hashlib.sha256(body).hexdigest()[:8]}", "alice", "t", NOON.timestamp(), body)
