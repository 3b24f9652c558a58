"""A task as the events of an AG-UI run.

Each step, loop item and undo gives STEP_STARTED and STEP_FINISHED, and each attempt is a tool call, whose values
over 64 KiB are omitted. A workflow is one tool call, however often it is replayed, and a model's own calls are not
shown. The CUSTOM events are `taskyard.not_taken`, `taskyard.wait`, `taskyard.suspend` and `taskyard.progress`.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from ag_ui import core

from taskyard.contract.errors import Error
from taskyard.contract.manifest import CALLER_AGENT
from taskyard.contract.messages import encode
from taskyard.contract.result import Approval, Question, Result, StepNote
from taskyard.journal.step_state import UNDO_SUFFIX
from taskyard_gateway.protocols.agui.runs import RunTask, call_id, digest, interrupt_id
from taskyard_gateway.protocols.caller_tools import is_call
from taskyard_gateway.protocols.pauses import describe_pauses
from taskyard_gateway.protocols.steps import StepEvent

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 2000}},
    "required": ["approved"],
    "additionalProperties": False,
}
_TOO_LARGE = {"omitted": "It is too large for an event. The task's Result has it."}


class TaskEvents:
    """Turns a task's updates into one run's events, leaving out the tool calls that the client already has."""

    def __init__(self, run: core.RunAgentInput, run_task: RunTask) -> None:
        self._run = run
        self._task_id = task_id = run_task.task_id
        said = [message for message in run.messages if isinstance(message, core.AssistantMessage)]
        self._called = {call.id for message in said for call in message.tool_calls or ()}
        self._answered = {message.tool_call_id for message in run.messages if isinstance(message, core.ToolMessage)}
        self._refused = {each.step for each in run_task.refused if _is_shown(task_id, each)}
        """Steps whose calls an earlier run showed, which a client need not send back with its refusal."""
        self._attempts: dict[str, int] = {}
        self._dispatched: set[str] = set()
        self._open: list[str] = []
        self._message_id = f"{task_id}:{digest(run.run_id)}"
        self._written = ""
        self._result = Result(task_id=task_id, status="running")

    @property
    def waits_for_client(self) -> bool:
        return bool(self._result.tool_calls or self._result.approvals or self._result.questions)

    def of(self, item: StepEvent | StepNote | str | Result) -> Iterator[core.BaseEvent]:
        if isinstance(item, StepEvent):
            return self._step(item)
        if isinstance(item, StepNote):
            value = {"task_id": self._task_id} | msgspec.to_builtins(item)
            return iter([core.CustomEvent(name="taskyard.progress", value=value)])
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
        if event["type"] in ("taskyard.wait", "taskyard.suspend"):
            yield self._custom(change)
        elif event["type"] == "taskyard.dispatch":
            self._attempts[step] = event["data"]["attempt"]
            self._dispatched.add(self._call_id(step))
            # A client runs a call of its own tool on sight, so only the run's end shows those that are still open.
            if change.capability and not is_call(event):
                given = _TOO_LARGE if "input" in refs else data.get("input") or {}
                yield from self._call(self._call_id(step), change.capability, given)
        else:
            # An error after the last attempt answers the call that was shown for an approval, if one was.
            called = self._call_id(step, ahead=event["type"] == "taskyard.error")
            if event["type"] == "taskyard.error" and change.capability and step in self._refused:
                self._called.add(called)
            if called in self._called and called not in self._answered:
                output = _TOO_LARGE if "output" in refs else data.get("output")
                yield self._answer(called, {"error": error} if (error := data.get("error")) else output)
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

    def _answer(self, called: str, value: Any) -> core.ToolCallResultEvent:
        self._answered.add(called)
        content = encode(value).decode()
        return core.ToolCallResultEvent(message_id=f"{called}:result", tool_call_id=called, content=content)

    def _write(self, text: str) -> Iterator[core.BaseEvent]:
        if text:
            if not self._written:
                yield core.TextMessageStartEvent(message_id=self._message_id, role="assistant")
            self._written += text
            yield core.TextMessageContentEvent(message_id=self._message_id, delta=text)

    def _close(self, result: Result) -> Iterator[core.BaseEvent]:
        self._result = result
        if result.finished:  # A call with no result shows as running for ever, and models refuse such a history.
            self._called |= {self._call_id(step, ahead=True) for step in self._refused if _capability_of(result, step)}
            for called in sorted(self._called - self._answered):
                if called.startswith(f"{self._task_id}:"):
                    yield self._answer(called, {"error": self._cut_short(called, result)})
        answer = result.answer or ("" if self.waits_for_client else " ".join(describe_pauses(result)))
        if not answer.startswith(self._written):
            # The model broke off, so the Result's answer is a message of its own.
            yield core.TextMessageEndEvent(message_id=self._message_id)
            self._message_id, self._written = f"{self._message_id}:final", ""
        yield from self._write(answer[len(self._written) :])
        if self._written:
            yield core.TextMessageEndEvent(message_id=self._message_id)
        yield from (core.StepFinishedEvent(step_name=step) for step in self._open)

    def _cut_short(self, called: str, result: Result) -> Error:
        if result.plan and called not in self._dispatched:
            return Error("skipped", f"The task ended as {result.status} before this call was made.")
        return Error("outcome_unknown", f"The task ended as {result.status}, and this call gave no result.")

    def end_run(self) -> Iterator[core.BaseEvent]:
        """The run's last events, by where this task stands."""
        result = self._result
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
                if _is_shown(result.task_id, approval) and (capability := _capability_of(result, approval.step)):
                    yield from self._call(shown := self._call_id(approval.step, ahead=True), capability, approval.input)
                interrupts.append(_approval(result.task_id, approval, shown))
            interrupts += [_question(result.task_id, question) for question in result.questions]
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedInterruptOutcome(interrupts=interrupts))
        elif result.status == "cancelled":
            yield core.RunFinishedEvent(**ids, outcome=core.RunFinishedCancelledOutcome())
        elif result.error and result.status in ("partial", "failed", "rejected") and not self._run.resume:
            # Only RUN_FINISHED clears a client's interrupts, so a run that resumes has its error in the Result.
            about = {"task_id": result.task_id, "status": result.status}
            yield core.RunErrorEvent(message=result.error.message, code=result.error.code, metadata=about)
        else:
            yield core.RunFinishedEvent(**ids, result=msgspec.to_builtins(result))


def _is_shown(task_id: str, approval: Approval) -> bool:
    """Whether it may be shown as a call. The client's own tool must not be, since the client would run it."""
    return approval.task_id == task_id and approval.agent != CALLER_AGENT


def _capability_of(result: Result, name: str) -> str | None:
    """That of a step, a call, an item or an undo. None for a model's own step, or the undo of a sub-task's."""
    planned = name.removesuffix(UNDO_SUFFIX)
    names = (planned, re.sub(r"\[[0-9]+\]\Z", "", planned))  # A call's key is in brackets too.
    step = next((step for each in names for step in result.plan if step.id == each), None)
    if step is None or planned == name:
        return step.capability if step else None
    return step.undo.capability if step.undo else None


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
