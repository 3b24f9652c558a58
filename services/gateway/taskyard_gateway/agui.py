"""AG-UI at `POST /agui`. A user's message is a task, whose id follows from the message, so no run is remembered."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from taskyard import Client, TaskyardError
from taskyard.contract import UNFINISHED, Approval, Result
from taskyard.messages import encode
from taskyard_gateway.bodies import KEEP_ALIVE, STREAM_HEADERS, json_of, task_in
from taskyard_gateway.gateway import Gateway
from taskyard_gateway.progress import StepEvent, progress

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": 2000}},
    "required": ["approved"],
    "additionalProperties": False,
}
_TOO_LARGE = {"omitted": "It is too large for an event. The task's Result has it."}


class _Decision(msgspec.Struct, forbid_unknown_fields=True):
    """A yes that comes with anything else, such as edited arguments, is not a yes to what would run."""

    approved: bool
    reason: str | None = None


class _Turn(msgspec.Struct):
    task_id: str
    task: dict[str, Any] | None = None
    """None for a task that has been submitted."""
    decided: list[Approval] = []


async def install(app: FastAPI, gateway: Gateway) -> None:
    @app.post("/agui", include_in_schema=False)
    async def agui(request: Request) -> StreamingResponse:
        try:  # FastAPI would read it only under a JSON Content-Type.
            run = core.RunAgentInput.model_validate(await json_of(request, dict[str, Any]))
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors()[:5])
            raise TaskyardError("invalid_input", " ".join(causes)) from None
        if not (run.thread_id + run.run_id).isprintable():
            raise TaskyardError("invalid_input", "threadId and runId may hold only printable characters.")
        async with gateway.client(request.state.caller) as client:
            turn = await _resume(client, run) if run.resume else _new_turn(run) or await _unfinished(client, run)
        return StreamingResponse(frames(run, turn, request), media_type="text/event-stream", headers=STREAM_HEADERS)

    async def frames(run: core.RunAgentInput, turn: _Turn, request: Request) -> AsyncIterator[str]:
        frame, telling = EventEncoder().encode, _Telling(run, turn.task_id)

        async def begin() -> None:
            """Once the task is listened to, so that no word of the answer that follows is missed."""
            if turn.task:
                await client.submit(turn.task, task_id=turn.task_id, traceparent=request.state.traceparent)

        yield frame(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))
        try:
            async with (
                gateway.client(request.state.caller) as client,
                contextlib.aclosing(progress(client, turn.task_id, begin, turn.decided)) as news,
            ):
                async for item in news:
                    if text := KEEP_ALIVE.decode() if item is None else "".join(map(frame, telling.of(item))):
                        yield text
        except TaskyardError as error:
            yield frame(core.RunErrorEvent(message=error.message, code=error.code))


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _prefix(run: core.RunAgentInput) -> str:
    """Of the ids of a thread's tasks."""
    return f"agui-{_digest(run.thread_id)}-"


def _new_turn(run: core.RunAgentInput) -> _Turn | None:
    message = next((each for each in reversed(run.messages) if isinstance(each, core.UserMessage)), None)
    if message is None:
        return None
    parts = [core.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    if other := next((part for part in parts if not isinstance(part, core.TextPart)), None):
        raise TaskyardError(
            "invalid_input", f"A message may hold only text, and this one has a part of type {other.type}."
        )
    text = "\n".join(part.text for part in parts if isinstance(part, core.TextPart))
    return _Turn(_prefix(run) + _digest(message.id, text), task_in(text) | {"thread_id": run.thread_id})


async def _unfinished(client: Client, run: core.RunAgentInput) -> _Turn:
    """For a client that reconnects with the thread's id alone."""
    for status in reversed(UNFINISHED):
        page = await client.list(status=status)
        while True:
            if found := next((task for task in page.tasks if task.task_id.startswith(_prefix(run))), None):
                return _Turn(found.task_id)
            if page.cursor is None:
                break
            page = await client.list(status=status, cursor=page.cursor)
    raise TaskyardError("not_found", "The run has no user's message, and its thread has no unfinished task.")


def _interrupt_id(task_id: str, approval: Approval) -> str:
    return f"{task_id}:{_digest(approval.task_id, approval.step, approval.id)}"


async def _resume(client: Client, run: core.RunAgentInput) -> _Turn:
    """Store the decisions. One about an approval that waits no more changes nothing, and the run shows its outcome."""
    entries = {entry.interrupt_id: entry for entry in run.resume or ()}
    if len(entries) < len(run.resume or ()):
        raise TaskyardError("invalid_input", "resume answers an interrupt twice.")
    task_id, *others = {name.partition(":")[0] for name in entries}
    if others or not task_id.startswith(_prefix(run)):
        raise TaskyardError("not_found", "resume names an interrupt that this thread's run did not give.")
    waiting = {_interrupt_id(task_id, approval): approval for approval in (await client.get(task_id)).approvals}
    if all(entry.status == "cancelled" for entry in entries.values()):
        if waiting and waiting.keys() <= entries.keys():
            await client.cancel(task_id)
            waiting = {}
        # This is also how a client gets past an interrupt to a new message.
        if (turn := _new_turn(run)) and turn.task_id != task_id:
            return turn
    turn = _Turn(task_id)
    for name, entry in entries.items():
        if (approval := waiting.get(name)) and (decision := _decision_of(entry)):
            try:
                await client.approve(
                    approval.task_id, approval.step, approval=approval.id, **msgspec.structs.asdict(decision)
                )
            except TaskyardError as error:
                if error.code != "conflict":
                    raise
            turn.decided.append(approval)
    return turn


def _decision_of(entry: core.ResumeEntry) -> _Decision | None:
    if entry.status == "cancelled":
        return _Decision(False)
    try:
        return (
            _Decision(entry.payload) if isinstance(entry.payload, bool) else msgspec.convert(entry.payload, _Decision)
        )
    except msgspec.ValidationError:
        return None


class _Telling:
    """A task as one run's events. Each run reads it from its start, less the calls that the client's messages hold."""

    def __init__(self, run: core.RunAgentInput, task_id: str) -> None:
        self._run = run
        self._task_id = task_id
        said = [message for message in run.messages if isinstance(message, core.AssistantMessage)]
        self._called = {call.id for message in said for call in message.tool_calls or ()}
        self._answered = {message.tool_call_id for message in run.messages if isinstance(message, core.ToolMessage)}
        self._attempts: dict[str, int] = {}
        self._open: list[str] = []
        self._message_id = f"{task_id}:{_digest(run.run_id)}"
        self._written = ""

    def of(self, item: StepEvent | str | Result) -> Iterator[core.BaseEvent]:
        if isinstance(item, StepEvent):
            return self._step(item)
        return self._write(item) if isinstance(item, str) else self._close(item)

    def _step(self, event: StepEvent) -> Iterator[core.BaseEvent]:
        step, data = event.step, event.data
        if step not in self._open:
            self._open.append(step)
            yield core.StepStartedEvent(step_name=step)
        if event.type == "dispatch":
            self._attempts[step] = data["attempt"]
            if event.capability:
                given = _TOO_LARGE if "input" in data.get("refs", ()) else data.get("input") or {}
                yield from self._call(self._call_id(step), event.capability, given)
        else:
            # An error after the last attempt answers the call that was shown for an approval, if one was.
            call_id = self._call_id(step, ahead=event.type == "error")
            if call_id in self._called and call_id not in self._answered:
                self._answered.add(call_id)
                output = _TOO_LARGE if "output" in data.get("refs", ()) else data.get("output")
                content = encode({"error": data["error"]} if data.get("error") else output).decode()
                yield core.ToolCallResultEvent(message_id=f"{call_id}:result", tool_call_id=call_id, content=content)
        if event.is_last:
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
        id=_interrupt_id(task_id, approval),
        reason="tool_call" if call_id else "confirmation",
        message=f"Run {approval.tool} with {encode(approval.input).decode()}? An operator must decide.",
        tool_call_id=call_id,
        response_schema=_DECISION,
        expires_at=datetime.fromtimestamp(approval.expires_at, UTC).isoformat(timespec="seconds"),
        metadata=msgspec.to_builtins(approval),
    )
