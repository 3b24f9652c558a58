"""A task as the events of an AG-UI run."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from ag_ui import core

from taskyard.contract.manifest import CALLER_AGENT
from taskyard.contract.messages import encode
from taskyard.contract.result import Approval, Question, Result
from taskyard_gateway.protocols.agui.runs import call_id, digest, interrupt_id
from taskyard_gateway.protocols.caller_tools import is_call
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
        if event["type"] == "taskyard.not_taken":
            yield self._custom(change)
            return
        if step not in self._open:
            self._open.append(step)
            yield core.StepStartedEvent(step_name=step)
        if event["type"] == "taskyard.wait":
            yield self._custom(change)
        elif event["type"] == "taskyard.dispatch":
            self._attempts[step] = event["data"]["attempt"]
            # A client runs a call of its own tool on sight, so only the run's end shows those that are still open.
            if change.capability and not is_call(event):
                given = _TOO_LARGE if "input" in refs else data.get("input") or {}
                yield from self._call(self._call_id(step), change.capability, given)
        else:
            # An error after the last attempt answers the call that was shown for an approval, if one was.
            called = self._call_id(step, ahead=event["type"] == "taskyard.error")
            if called in self._called and called not in self._answered:
                self._answered.add(called)
                output = _TOO_LARGE if "output" in refs else data.get("output")
                content = encode({"error": error} if (error := data.get("error")) else output).decode()
                yield core.ToolCallResultEvent(message_id=f"{called}:result", tool_call_id=called, content=content)
        if change.step.just_ended:
            self._open.remove(step)
            yield core.StepFinishedEvent(step_name=step)

    def _custom(self, change: StepEvent) -> core.CustomEvent:
        data = {name: value for name, value in change.event["data"].items() if name != "refs"}
        return core.CustomEvent(name=change.event["type"], value={"task_id": self._task_id} | data)

    def _call_id(self, step: str, *, ahead: bool = False) -> str:
        return call_id(self._task_id, step, self._attempts.get(step, 0) + ahead)

    def _call(self, called: str, name: str, arguments: Any) -> Iterator[core.BaseEvent]:
        if called not in self._called:
            self._called.add(called)
            yield core.ToolCallStartEvent(tool_call_id=called, tool_call_name=name)
            yield core.ToolCallArgsEvent(tool_call_id=called, delta=encode(arguments).decode())
            yield core.ToolCallEndEvent(tool_call_id=called)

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
        ids: dict[str, Any] = {"thread_id": self._run.thread_id, "run_id": self._run.run_id}
        if result.tool_calls:  # They need no person, so they go first. The next run has any interrupts.
            calls = {call_id(result.task_id, call.step): call for call in result.tool_calls}
            pending = core.RunFinishedSuccessOutcome(
                pending_tool_call_ids=[each for each in calls if each not in self._called]
            )
            for called, call in calls.items():
                yield from self._call(called, call.tool, call.input)
            yield core.RunFinishedEvent(**ids, result=msgspec.to_builtins(result), outcome=pending)
        elif result.approvals or result.questions:
            interrupts = []
            for approval in result.approvals:
                shown = None
                # The client's own tool must not be shown as a call before it is approved.
                is_own_step = approval.task_id == result.task_id and approval.agent != CALLER_AGENT
                if is_own_step and (capability := _capability_of(result, approval.step)):
                    yield from self._call(shown := self._call_id(approval.step, ahead=True), capability, approval.input)
                interrupts.append(_approval(result.task_id, approval, shown))
            interrupts += [_question(result.task_id, question) for question in result.questions]
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedInterruptOutcome(interrupts=interrupts))
        elif result.status == "cancelled":
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedCancelledOutcome())
        elif result.error and result.status in ("partial", "failed", "rejected"):
            about = {"task_id": result.task_id, "status": result.status}
            yield core.RunErrorEvent(message=result.error.message, code=result.error.code, metadata=about)
        else:
            yield core.RunFinishedEvent(**ids, result=msgspec.to_builtins(result))


def _capability_of(result: Result, name: str) -> str | None:
    """That of a step, an item or an undo of the plan. None for a model's own step, or the undo of a sub-task's."""
    planned, _, rest = name.partition(".")
    step = next((step for step in result.plan if step.id == planned.partition("[")[0]), None)
    if step is None or not rest:
        return step.capability if step else None
    return step.undo.capability if step.undo and rest == "undo" else None


def _question(task_id: str, question: Question) -> core.Interrupt:
    return core.Interrupt(
        id=interrupt_id(task_id, question),
        reason="input_required",
        message=question.question,
        response_schema=question.schema,
        expires_at=datetime.fromtimestamp(question.expires_at, UTC).isoformat(timespec="seconds"),
        metadata=msgspec.to_builtins(question),
    )


def _approval(task_id: str, approval: Approval, called: str | None) -> core.Interrupt:
    return core.Interrupt(
        id=interrupt_id(task_id, approval),
        reason="tool_call" if called else "confirmation",
        message=f"Run {approval.tool} with {encode(approval.input).decode()}? An operator must decide.",
        tool_call_id=called,
        response_schema=_DECISION_SCHEMA,
        expires_at=datetime.fromtimestamp(approval.expires_at, UTC).isoformat(timespec="seconds"),
        metadata=msgspec.to_builtins(approval),
    )
