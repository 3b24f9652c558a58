"""Takes one delivery of an attempt through its checks and limits, runs its tool, and gives the reply."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from taskyard.agent.attempts import admission
from taskyard.agent.attempts.redelivery import FREE_DELIVERIES, RedeliveryGuard
from taskyard.agent.attempts.replies import Replies
from taskyard.agent.attempts.secrets import Secrets
from taskyard.agent.attempts.shared import Shared
from taskyard.agent.attempts.slot import Slot
from taskyard.agent.attempts.subtasks import SubTasks
from taskyard.agent.attempts.workflow_runner import SuspendedError, WorkflowRunner
from taskyard.agent.context import Context
from taskyard.agent.limits.gate import KeyLease, TooSoonError
from taskyard.agent.notes import Notes
from taskyard.agent.planner_line import PlannerLine
from taskyard.contract.errors import TaskyardError, ToolError
from taskyard.contract.limits import QueueReason, exclusive_key
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply, Words, step_key
from taskyard.contract.messages.erasure import Erasure, ToolErasure, ToolErasureReply
from taskyard.contract.result import Result
from taskyard.telemetry import tracing
from taskyard.telemetry.masking import secrets_at

_MOST_WARNINGS, _WARNING_CHARS = 10, 500


class AttemptHandler:
    """Handles one delivery of an attempt. Call `admit`, and then either `refuse` or `run`."""

    def __init__(self, shared: Shared, attempt: Attempt, reply_to: str) -> None:
        self.attempt = attempt
        self.reply_to = reply_to
        self._shared = shared
        self._node = shared.node
        self._step_key = step_key(attempt.caller, attempt.task_id, attempt.run, attempt.step)
        self._attempt_key = f"{self._step_key}-{attempt.attempt}"
        self.secrets = Secrets(attempt)
        self._line = PlannerLine(shared.node, attempt, reply_to)
        self._subtasks = SubTasks(self._line)
        self.notes = Notes(shared.node.bus, shared.node.name, attempt, self.secrets.mask_text)
        self.replies = Replies(shared.node, self._line, self.secrets, self._subtasks)
        self.slot = Slot(shared.queue)
        self._guard = RedeliveryGuard(shared, attempt, self._attempt_key, self.replies, self.slot)
        self._cancelled = threading.Event()
        self._stopping = False
        self._drain_until = 0.0
        self._workflow: WorkflowRunner | None = None
        self._is_draining = False
        self._has_run_subtask = False
        self._streamed = 0
        self._timer: asyncio.Timeout | None = None
        self._booked = 0.0

    async def admit(self, span: tracing.Span) -> AttemptReply | None:
        """Check the attempt. If it must not run, give the reply that refuses it."""
        try:
            self._admitted = admitted = await admission.admit(self._shared, self.attempt, self.secrets)
            # Only after the check, since a misspelt field may hold a secret.
            self._guard.shown_input = self.attempt.input.ref or self.secrets.mask(admitted.input)
            if self._node.settings.trace_content:
                self.secrets.record(span, "arguments", admitted.input)
        except Exception as error:
            if not isinstance(error, TaskyardError):  # A validator of the tool's own has raised it.
                self.secrets.record_failure(span, error)
            return self.replies.refusal_for(error)
        return None

    async def refuse(self, refusal: AttemptReply) -> bytes:
        """Encode a refusal, which tells the planner that nothing ran and that it may try again.

        For a tool that is not idempotent it goes through the claim, since another delivery may have run the tool.
        """
        tool = self._shared.tools.get(self.attempt.tool)
        if tool is not None and (tool.manifest.idempotent or tool.manifest.workflow):
            return encode(refusal)

        async def refused() -> bytes:
            return encode(refusal)

        return await self._guard.run_once(refused, self._interrupt)

    async def run(self, deliveries: int, span: tracing.Span) -> bytes:
        """Run the tool within its limits, and give the encoded reply."""
        manifest = self._admitted.tool.manifest
        try:
            async with contextlib.AsyncExitStack() as held:
                if manifest.exclusive:
                    key = exclusive_key(manifest.name, self._admitted.tool.exclusive_value(self._admitted.input))
                    lease = KeyLease(self._node, key, self._attempt_key)
                    await lease.take(self.slot.lent)
                    await held.enter_async_context(lease.holding(manifest.timeout, self._interrupt))
                self._booked = await self._shared.gate.pace(manifest)
                return await self._run(deliveries, span)
        except TooSoonError as error:
            return await self.hand_back(error.reason, error.seconds, ran=manifest.idempotent and deliveries > 1)

    async def hand_back(self, reason: QueueReason, seconds: float, *, ran: bool = False) -> bytes:
        """The reply that has the step queue again. `ran` says that an earlier delivery may have run the tool."""
        return await self.refuse(self.replies.handed_back(self.attempt.tool, reason, seconds, ran=ran))

    async def _run(self, deliveries: int, span: tracing.Span) -> bytes:
        tool = self._admitted.tool
        if tool.manifest.workflow:  # It needs no claim: the planner lets one execution speak for an attempt.
            self._workflow = WorkflowRunner(self, self._line, tool.version, self._admitted.input)
            if self._is_draining:
                self._workflow.hand_over()
            # Each crash ends its attempt, so it is the planner that counts them and gives up.
            async with self._guard.alone() if deliveries > FREE_DELIVERIES else contextlib.nullcontext():
                return await self._call(span)
        if not tool.manifest.idempotent:
            return await self._guard.run_once(lambda: self._call_under_claim(span), self._interrupt)
        if deliveries > FREE_DELIVERIES:
            return await self._guard.run_in_quarantine(lambda: self._call(span))
        return await self._call(span)

    @property
    def drain_seconds(self) -> float:
        """How much longer a drain must wait for this attempt: until its timeout, if it could not run again.

        That holds after the tool has returned too, since its reply is lost unless it is stored.
        """
        if self._workflow:
            return self._workflow.drain_seconds
        return max(0.0, self._drain_until - time.monotonic())

    def begin_drain(self) -> None:
        """The replica is stopping. A workflow need not end here, so it goes on at another."""
        self._is_draining = True
        if self._workflow:
            self._workflow.hand_over()

    def stop(self) -> None:
        """Call this before the attempt is cancelled, so that its tool can start nothing as it unwinds."""
        self._stopping = True
        self._cancelled.set()

    async def _call_under_claim(self, span: tracing.Span) -> bytes:
        try:
            return await self._call(span)
        except TooSoonError as error:  # The claim must get this reply, or it would lapse as if the tool had begun.
            return encode(self.replies.handed_back(self.attempt.tool, error.reason, error.seconds, ran=False))

    async def _call(self, span: tracing.Span) -> bytes:
        attempt, manifest, call = self.attempt, self._admitted.tool.manifest, self._admitted.call
        await self._shared.gate.keep_pace(manifest, self._booked)
        warned: list[str] = []
        context = Context(
            state=self._shared.state,
            caller=attempt.caller,
            task_id=attempt.task_id,
            step=attempt.step,
            attempt=attempt.attempt,
            idempotency_key=attempt.idempotency_key or self._step_key,
            cancelled=self._cancelled,
            reserved=attempt.reserved,
            _run=self._run_subtask,
            _charge=self.replies.charge,
            _stream=self._stream,
            _warn=warned.append,
            _note=self.notes.take,
            _erase=self._erase_tasks,
        )
        seconds = min(manifest.timeout, attempt.seconds or manifest.timeout, self._admitted.expires_at - time.time())
        # A workflow may stay loaded while its task's clock is stopped, so its token's end is no limit for it.
        timer = self._timer = asyncio.timeout(attempt.seconds if self._workflow else seconds)
        if not manifest.idempotent:
            self._drain_until = time.monotonic() + seconds
        try:
            async with timer:
                output = await (self._workflow.run(call, context) if self._workflow else call(context))
                self._check_running()  # The tool may have swallowed the cancellation, and so done only a part.
        except SuspendedError as suspended:
            span.attributes["taskyard.suspension"] = suspended.suspension.reason
            reply = await self.replies.success(suspended.input, attempt.tool) if suspended.input else self.replies.new()
            return encode(msgspec.structs.replace(reply, suspension=suspended.suspension))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if timer.expired() or (task and task.cancelling()):
                self._cancelled.set()
            if self._stopping or (task and task.cancelling()):
                span.attributes["taskyard.outcome"] = "stopped"
                raise asyncio.CancelledError from None
            self.secrets.record_failure(span, error)
            if timer.expired():
                effect = "" if manifest.idempotent else " It may have taken effect."
                message = f"{attempt.tool} did not finish within {seconds:.3g} s.{effect}"
                # If the caller's budget set the time, another try would have no more.
                return encode(self.replies.failure("timeout", message, transient=seconds == manifest.timeout))
            if self._subtasks.conflict is None:
                failure = self.replies.failure_for(error, attempt.tool)
                # Only a claim shows that no earlier delivery ran the tool.
                if isinstance(error, ToolError) and not manifest.idempotent and not self._workflow:
                    failure.ran = error.ran or self._has_run_subtask
                return encode(failure)
        finally:
            self._timer = None
            self.notes.close()
            await self.notes.end()
            if self._workflow and self._workflow.is_replay:
                span.attributes["taskyard.replayed"] = True
        if conflict := self._subtasks.conflict:  # A sub-task was refused, so the step fails even if the tool went on.
            return encode(self.replies.failure(conflict.code, conflict.message))
        reply = await self.replies.success(output, attempt.tool)
        if self._node.settings.trace_content and reply.error is None:
            result = msgspec.json.decode(output.json)
            self.secrets.values.update(secrets_at(result, output.secret_paths))
            self.secrets.record(span, "result", result)
        reply.warnings += [self.secrets.mask_text(str(each))[:_WARNING_CHARS] for each in warned[:_MOST_WARNINGS]]
        return encode(reply)

    def local_span(self, name: str) -> contextlib.AbstractContextManager[tracing.Span]:
        """The span of a workflow's local step. Its parent is the planner's for that step, which is the current one."""
        attempt = self.attempt
        attributes = tracing.genai_attributes("execute_tool", {"tool.name": name, "agent.name": self._node.name})
        attributes |= {"taskyard.task.id": attempt.task_id, "taskyard.caller": attempt.caller}
        attributes["taskyard.replica"] = self._node.replica
        return tracing.span(f"execute_tool {name}", attributes, parent=tracing.current.get())

    def _check_running(self) -> None:
        """Raise CancelledError if the attempt has been stopped, has timed out or has ended."""
        if self._stopping or self._timer is None or self._timer.expired():
            raise asyncio.CancelledError

    def _interrupt(self) -> None:
        """Time the tool out at once."""
        if self._timer is not None and not self._timer.expired():
            self._timer.reschedule(0)

    async def _stream(self, text: str) -> None:
        offset, self._streamed = self._streamed, self._streamed + len(text)
        await self._node.bus.publish(self.reply_to, encode(Words(text=text, offset=offset)))

    async def _run_subtask(self, task: str | Mapping[str, Any]) -> Result:
        self._has_run_subtask = True
        with self.slot.lent():
            return await self._subtasks.run(task, self._check_running)

    async def _erase_tasks(self, tools: Sequence[str], holding: str | None) -> Erasure:
        request = msgspec.convert({"tools": tools, "holding": holding}, ToolErasure)
        while True:
            reply = await self._line.ask(request, ToolErasureReply, self._check_running)
            if reply.error:
                raise TaskyardError(reply.error.code, reply.error.message)
            if reply.erasure:
                return reply.erasure
