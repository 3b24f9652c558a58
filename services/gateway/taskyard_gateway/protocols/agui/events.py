"""A task as the events of an AG-UI run."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from ag_ui import core

from taskyard.contract.messages import encode
from taskyard.contract.result import Approval, Result
from taskyard_gateway.protocols.agui.runs import digest, interrupt_id
from taskyard_gateway.protocols.steps import StepEvent

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 2000}},
    "required": ["approved"],
    "additionalProperties": False,
}
_TOO_LARGE = {"omitted": "It is too large for an event. The task's Result has it."}


class RunEvents:
    """Turns a task's updates into one run's events, leaving out the tool calls that the client already has."""

    def __init__(self, run: core.RunAgentInput, task_id: str) -> None:
        self._run = run
        self._task_id = task_id
        said = [message for message in run.messages if isinstance(message, core.AssistantMessage)]
        self._called = {call.id for message in said for call in message.tool_calls or ()}
        self._answered = {message.tool_call_id for message in run.messages if isinstance(message, core.ToolMessage)}
        self._attempts: dict[str, int] = {}
        self._open: list[str] = []
        self._message_id = f"{task_id}:{digest(run.run_id)}"
        self._written = ""

    def of(self, item: StepEvent | str | Result) -> Iterator[core.BaseEvent]:
        if isinstance(item, StepEvent):
            return self._step(item)
        return self._write(item) if isinstance(item, str) else self._close(item)

    def _step(self, change: StepEvent) -> Iterator[core.BaseEvent]:
        event, step = change.event, change.step.shown.id
        data, refs = event["data"], event["data"].get("refs", {})
        if step not in self._open:
            self._open.append(step)
            yield core.StepStartedEvent(step_name=step)
        if event["type"] == "taskyard.dispatch":
            self._attempts[step] = event["data"]["attempt"]
            if change.capability:
                given = _TOO_LARGE if "input" in refs else data.get("input") or {}
                yield from self._call(self._call_id(step), change.capability, given)
        else:
            # An error after the last attempt answers the call that was shown for an approval, if one was.
            call_id = self._call_id(step, ahead=event["type"] == "taskyard.error")
            if call_id in self._called and call_id not in self._answered:
                self._answered.add(call_id)
                output = _TOO_LARGE if "output" in refs else data.get("output")
                content = encode({"error": error} if (error := data.get("error")) else output).decode()
                yield core.ToolCallResultEvent(message_id=f"{call_id}:result", tool_call_id=call_id, content=content)
        if change.step.just_ended:
            self._open.remove(step)
            yield core.StepFinishedEvent(step_name=step)

    def _call_id(self, step: str, *, ahead: bool = False) -> str:
        return f"{self._task_id}:{step}:{self._attempts.get(step, 0) + ahead}"

    def _call(self, call_id: str, name: str, arguments: Any) -> Iterator[core.BaseEvent]:
        if call_id not in self._called:
            self._called.add(call_id)
            yield core.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name)
            yield core.ToolCallArgsEvent(tool_call_id=call_id, delta=encode(arguments).decode())
            yield core.ToolCallEndEvent(tool_call_id=call_id)

    def _write(self, text: str) -> Iterator[core.BaseEvent]:
        if text:
            if not self._written:
                yield core.TextMessageStartEvent(message_id=self._message_id, role="assistant")
            self._written += text
            yield core.TextMessageContentEvent(message_id=self._message_id, delta=text)

    def _close(self, result: Result) -> Iterator[core.BaseEvent]:
        if not result.answer.startswith(self._written):
            # The model broke off, so the Result's answer is a message of its own.
            yield core.TextMessageEndEvent(message_id=self._message_id)
            self._message_id, self._written = f"{self._message_id}:final", ""
        yield from self._write(result.answer[len(self._written) :])
        if self._written:
            yield core.TextMessageEndEvent(message_id=self._message_id)
        yield from (core.StepFinishedEvent(step_name=step) for step in self._open)
        capabilities = {(result.task_id, step.id): step.capability for step in result.plan}
        interrupts = []
        for approval in result.approvals:
            call_id = None
            if capability := capabilities.get((approval.task_id, approval.step)):
                yield from self._call(call_id := self._call_id(approval.step, ahead=True), capability, approval.input)
            interrupts.append(_interrupt(result.task_id, approval, call_id))
        ids: dict[str, Any] = {"thread_id": self._run.thread_id, "run_id": self._run.run_id}
        if interrupts:
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedInterruptOutcome(interrupts=interrupts))
        elif result.status == "cancelled":
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedCancelledOutcome())
        elif result.error and result.status in ("partial", "failed", "rejected"):
            about = {"task_id": result.task_id, "status": result.status}
            yield core.RunErrorEvent(message=result.error.message, code=result.error.code, metadata=about)
        else:
            yield core.RunFinishedEvent(**ids, result=msgspec.to_builtins(result))


def _interrupt(task_id: str, approval: Approval, call_id: str | None) -> core.Interrupt:
    return core.Interrupt(
        id=interrupt_id(task_id, approval),
        reason="tool_call" if call_id else "confirmation",
        message=f"Run {approval.tool} with {encode(approval.input).decode()}? An operator must decide.",
        tool_call_id=call_id,
        response_schema=_DECISION_SCHEMA,
        expires_at=datetime.fromtimestamp(approval.expires_at, UTC).isoformat(timespec="seconds"),
        metadata=msgspec.to_builtins(approval),
    )
