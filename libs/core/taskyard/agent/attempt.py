"""An agent's side of one attempt: check its token and input, run its tool at most once if need be, and reply."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic_core

from taskyard.agent.context import Context
from taskyard.agent.limits.gate import Gate, KeyLease, TooSoonError
from taskyard.agent.notes import Notes
from taskyard.agent.outputs import Output
from taskyard.agent.planner_line import PlannerLine
from taskyard.agent.secrets import Secrets
from taskyard.agent.subtasks import SubTasks
from taskyard.agent.tool import Tool
from taskyard.agent.workflows.runner import SuspendedError, WorkflowRunner
from taskyard.bus import blobs, dead_letters
from taskyard.bus.claims import Claim
from taskyard.bus.queue import Queue
from taskyard.contract.erasure import Erasure, ToolErasure, ToolErasureReply
from taskyard.contract.errors import Error, ErrorCode, TaskyardError, ToolError
from taskyard.contract.limits import QueueReason, exclusive_key
from taskyard.contract.manifest import schema_digest
from taskyard.contract.messages import Attempt, AttemptReply, Words, encode, step_key
from taskyard.contract.result import Result
from taskyard.runtime.service import Node
from taskyard.security import tokens
from taskyard.telemetry import tracing
from taskyard.telemetry.masking import secrets_at

_TRANSIENT = ("timeout", "unavailable", "rate_limited")
_MOST_WARNINGS, _WARNING_CHARS = 10, 500
_MESSAGE_CHARS = 2000
_FREE_DELIVERIES = 2
"""A step that is delivered more often than this is suspected of crashing its workers."""


@dataclass
class Shared:
    """What the attempts in one replica share."""

    node: Node
    tools: Mapping[str, Tool]
    keys: tokens.PublicKeys
    queue: Queue
    gate: Gate
    quarantine: asyncio.Lock
    """Held by the one step that is running under suspicion of crashing its workers."""
    state: Any = None
    """What the agent's lifespan yielded."""


class AttemptHandler:
    """Handles one delivery of an attempt. Call `admit`, and then either `refuse` or `run`."""

    def __init__(self, shared: Shared, attempt: Attempt, reply_to: str) -> None:
        self.attempt = attempt
        self.reply_to = reply_to
        self._shared = shared
        self._node = shared.node
        self._key = step_key(attempt.caller, attempt.task_id, attempt.run, attempt.step)
        self._secrets = Secrets(attempt)
        self.notes = Notes(shared.node.bus, shared.node.name, attempt, self._secrets.mask_text)
        self._cancelled = threading.Event()
        self._stopping = False
        self._drain_until = 0.0
        self._line = PlannerLine(shared.node, attempt, reply_to)
        self._subtasks = SubTasks(self._line)
        self._workflow: WorkflowRunner | None = None
        self._is_draining = False
        self._input: Any = None
        self._shown_input: Any = None
        self._charged: tuple[float, int] | None = None
        self._waits = 0
        self._has_run_subtask = False
        self._streamed = 0
        self._timer: asyncio.Timeout | None = None
        self._booked = 0.0

    async def admit(self, span: tracing.Span) -> AttemptReply | None:
        """Check the token, and only then the input. Gives the reply that refuses the attempt, if either is wrong."""
        attempt = self.attempt
        try:
            if attempt.tool not in self._shared.tools:
                raise TaskyardError("unavailable", f"This replica of {self._node.name} has no tool {attempt.tool!r}.")
            self._tool = self._shared.tools[attempt.tool]
            manifest = self._tool.manifest
            binding = tokens.Binding(
                attempt.caller,
                attempt.task_id,
                attempt.run,
                attempt.step,
                attempt.attempt,
                self._node.name,
                attempt.tool,
                manifest.scope,
                tokens.input_digest(attempt.input),
            )
            key = await self._shared.keys.get(tokens.signer_of(attempt.token))
            self._expires = tokens.verify(attempt.token, binding, key)
            if attempt.schema and attempt.schema != schema_digest(manifest):
                message = f"{attempt.tool} takes other arguments on this replica than those that were approved."
                raise TaskyardError("unavailable", message)
            given = msgspec.json.decode(await blobs.unpack(self._node.bus, attempt.input))
            if attempt.more_secrets:
                self._secrets.values.update(
                    msgspec.json.decode(await blobs.unpack(self._node.bus, attempt.more_secrets))
                )
            self._secrets.fields.update(manifest.secret)
            self._secrets.find_in(given)
            self._input = given
            self._shown_input = attempt.input.ref or self._secrets.mask(given)
            self._run_tool = self._tool(
                given, holds_secret=self._secrets.present, limit=self._node.settings.max_value_bytes
            )
            if self._node.settings.trace_content:  # Only after the check, since a misspelt field may hold a secret.
                self._secrets.record(span, "arguments", given)
        except TaskyardError as error:
            transient = error.code in _TRANSIENT or isinstance(error, tokens.UnknownKeyError)
            return self._failure(error.code, error.message, ran=False, transient=transient)
        except Exception as error:  # A validator of the tool's own has raised it.
            self._secrets.record_failure(span, error)
            return self._failure("invalid_input", self._secrets.describe(error), ran=False)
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

        return await self._run_once(refused)

    async def run(self, deliveries: int, span: tracing.Span) -> bytes:
        """Run the tool within its limits, and give the encoded reply."""
        manifest = self._tool.manifest
        try:
            async with contextlib.AsyncExitStack() as held:
                if manifest.exclusive:
                    key = exclusive_key(manifest.name, self._tool.exclusive_value(self._input))
                    lease = KeyLease(self._node, key, f"{self._key}-{self.attempt.attempt}")
                    await lease.take(self.lending_slot)
                    await held.enter_async_context(lease.holding(manifest.timeout, self._interrupt))
                self._booked = await self._shared.gate.pace(manifest)
                return await self._run(deliveries, span)
        except TooSoonError as error:
            return await self.hand_back(error.reason, error.seconds, ran=manifest.idempotent and deliveries > 1)

    async def hand_back(self, reason: QueueReason, seconds: float, *, ran: bool = False) -> bytes:
        """The reply that has the step queue again. `ran` says that an earlier delivery may have run the tool."""
        return await self.refuse(self._returned(reason, seconds, ran=ran))

    def _returned(self, reason: QueueReason, seconds: float, *, ran: bool) -> AttemptReply:
        message = f"{self.attempt.tool} is paused." if reason == "paused" else f"{self.attempt.tool} is at its limit."
        details = {"ran": ran, "transient": True, "retry_after": seconds, "returned": reason}
        return self._failure("rate_limited", message, **details)

    async def _run(self, deliveries: int, span: tracing.Span) -> bytes:
        if self._tool.manifest.workflow:  # It needs no claim: the planner lets one execution speak for an attempt.
            self._workflow = WorkflowRunner(self, self._line, self._tool.version, self._input)
            if self._is_draining:
                self._workflow.hand_over()
            # Each crash ends its attempt, so it is the planner that counts them and gives up.
            async with self._alone() if deliveries > _FREE_DELIVERIES else contextlib.nullcontext():
                return await self._call(span)
        if not self._tool.manifest.idempotent:
            return await self._run_once(lambda: self._call_under_claim(span))
        if deliveries > _FREE_DELIVERIES:
            return await self._run_in_quarantine(span)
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

    def _claim(self, suffix: str) -> Claim:
        key = f"{self._key}-{self.attempt.attempt}{suffix}"
        return Claim(self._node.bus, self._node.name, key, self._node.settings.claim_seconds)

    async def _run_once(self, work: Callable[[], Awaitable[bytes]]) -> bytes:
        """Do the work if this delivery gets the attempt's claim. Otherwise give the reply of the one that has it."""
        claim = self._claim("")
        if await claim.take():
            renewal = asyncio.create_task(claim.renew(self._interrupt))
            try:
                reply = await work()
            finally:
                renewal.cancel()
            if await claim.store(reply):
                return reply
        reason = (
            f"The worker that ran {self.attempt.tool} stopped before it reported. The tool is not idempotent, "
            "so it was not run again. Check whether it took effect."
        )
        lapsed = encode(self._failure("outcome_unknown", reason))
        with self.lending_slot():
            reply = await claim.wait(lapsed)
        if reply is lapsed:
            await self._dead_letter(reason)
        return reply

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Steps that may be crashing their workers start one at a time, to show which one it is."""
        with contextlib.ExitStack() as alone:
            with self.lending_slot():
                await self._shared.quarantine.acquire()
            alone.callback(self._shared.quarantine.release)
            # After one lease it leaves the quarantine, or long steps would hold up one another.
            alone.callback(asyncio.get_running_loop().call_later(self._node.settings.lease_seconds, alone.close).cancel)
            yield

    async def _run_in_quarantine(self, span: tracing.Span) -> bytes:
        """Run a tool that may be crashing its workers, or give it up."""
        settings = self._node.settings
        count = self._claim("-tries")
        async with self._alone():
            if _FREE_DELIVERIES + await count.count_try(1) > settings.max_crashes:
                reason = (
                    f"{self._node.name} stopped {settings.max_crashes} times while it ran {self.attempt.tool}, "
                    "so the step was given up (TASKYARD_MAX_CRASHES). `taskyard dead-letters` shows it."
                )
                await self._dead_letter(reason)
                return encode(self._failure("tool_failed", reason))
            try:
                return await self._call(span)
            except (asyncio.CancelledError, TooSoonError):
                await count.count_try(-1)  # Neither an orderly stop nor a wait is a crash.
                raise

    async def _call_under_claim(self, span: tracing.Span) -> bytes:
        try:
            return await self._call(span)
        except TooSoonError as error:  # The claim must get this reply, or it would lapse as if the tool had begun.
            return encode(self._returned(error.reason, error.seconds, ran=False))

    async def _call(self, span: tracing.Span) -> bytes:
        attempt, manifest = self.attempt, self._tool.manifest
        await self._shared.gate.keep_pace(manifest, self._booked)
        warned: list[str] = []
        context = Context(
            state=self._shared.state,
            caller=attempt.caller,
            task_id=attempt.task_id,
            step=attempt.step,
            attempt=attempt.attempt,
            idempotency_key=attempt.idempotency_key or self._key,
            cancelled=self._cancelled,
            reserved=attempt.reserved,
            _run=self._run_subtask,
            _charge=self._charge,
            _stream=self._stream,
            _warn=warned.append,
            _note=self.notes.take,
            _erase=self._erase_tasks,
        )
        seconds = min(manifest.timeout, attempt.seconds or manifest.timeout, self._expires - time.time())
        # A workflow may stay loaded while its task's clock is stopped, so its token's end is no limit for it.
        timer = self._timer = asyncio.timeout(attempt.seconds if self._workflow else seconds)
        if not manifest.idempotent:
            self._drain_until = time.monotonic() + seconds
        try:
            async with timer:
                output = await (
                    self._workflow.run(self._run_tool, context) if self._workflow else self._run_tool(context)
                )
                self._check_running()  # The tool may have swallowed the cancellation, and so done only a part.
        except SuspendedError as suspended:
            span.attributes["taskyard.suspension"] = suspended.suspension.reason
            reply = await self.success(suspended.input, attempt.tool) if suspended.input else self._reply()
            return encode(msgspec.structs.replace(reply, suspension=suspended.suspension))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if timer.expired() or (task and task.cancelling()):
                self._cancelled.set()
            if self._stopping or (task and task.cancelling()):
                span.attributes["taskyard.outcome"] = "stopped"
                raise asyncio.CancelledError from None
            self._secrets.record_failure(span, error)
            if timer.expired():
                effect = "" if manifest.idempotent else " It may have taken effect."
                message = f"{attempt.tool} did not finish within {seconds:.3g} s.{effect}"
                # If the caller's budget set the time, another try would have no more.
                return encode(self._failure("timeout", message, transient=seconds == manifest.timeout))
            if self._subtasks.conflict is None:
                failure = self.failure_for(error, attempt.tool)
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
            return encode(self._failure(conflict.code, conflict.message))
        reply = await self.success(output, attempt.tool)
        if self._node.settings.trace_content and reply.error is None:
            result = msgspec.json.decode(output.json)
            self._secrets.values.update(secrets_at(result, output.secret_paths))
            self._secrets.record(span, "result", result)
        reply.warnings += [self._secrets.mask_text(str(each))[:_WARNING_CHARS] for each in warned[:_MOST_WARNINGS]]
        return encode(reply)

    async def success(self, output: Output, name: str) -> AttemptReply:
        """The reply for what a function returned."""
        if len(output.json) > (limit := self._node.settings.max_value_bytes):
            message = f"{name} returned {len(output.json):,} bytes, and the limit is {limit:,}"
            return self._failure("too_large", f"{message} (TASKYARD_MAX_VALUE_BYTES).")
        warnings = list(map(self._secrets.mask_text, output.warnings))
        return self._reply(
            output=await self._line.pack(output.json), secret_paths=output.secret_paths, warnings=warnings
        )

    def local_span(self, name: str) -> contextlib.AbstractContextManager[tracing.Span]:
        """The span of a workflow's local step. Its parent is the planner's for that step, which is the current one."""
        attempt = self.attempt
        attributes = tracing.genai_attributes("execute_tool", {"tool.name": name, "agent.name": self._node.name})
        attributes |= {"taskyard.task.id": attempt.task_id, "taskyard.caller": attempt.caller}
        attributes["taskyard.replica"] = self._node.replica
        return tracing.span(f"execute_tool {name}", attributes, parent=tracing.current.get())

    def record_failure(self, span: tracing.Span, error: BaseException) -> None:
        self._secrets.record_failure(span, error)

    def describe(self, error: BaseException) -> str:
        return self._secrets.mask_text(self._secrets.describe(error))[:300]

    def failure_for(self, error: BaseException, name: str) -> AttemptReply:
        """The reply for what a function raised."""
        if isinstance(error, ToolError):
            wait = None if error.retry_after is None else max(0.0, float(error.retry_after))
            instead = pydantic_core.to_jsonable_python(error.instead, fallback=str)
            instead = instead if len(encode(instead)) <= _MESSAGE_CHARS else None
            transient = error.code in _TRANSIENT
            return self._failure(error.code, error.message, transient=transient, retry_after=wait, instead=instead)
        if isinstance(error, TaskyardError):
            return self._failure(error.code, error.message)
        self._secrets.log_failure(name, error)
        return self._failure("tool_failed", f"{name} raised {self._secrets.describe(error)}", transient=True)

    def _failure(self, code: ErrorCode, message: str, **details: Any) -> AttemptReply:
        message = self._secrets.mask_text(message)
        if len(message) > _MESSAGE_CHARS:
            message = f"{message[:_MESSAGE_CHARS]}… ({len(message) - _MESSAGE_CHARS:,} more characters)"
        return self._reply(error=Error(code, message), **details)

    def _reply(self, **fields: Any) -> AttemptReply:
        if workflow := self._workflow:
            fields |= {"execution": workflow.id, "failed_call": workflow.failed_call}
        usd, spent_tokens = self._charged or (None, 0)
        fields = {"execution": self._subtasks.execution, "instance": self._node.instance, **fields}
        return AttemptReply(replica=self._node.replica, usd=usd, tokens=spent_tokens, **fields)

    def _check_running(self) -> None:
        """Raise CancelledError if the attempt has been stopped, has timed out or has ended."""
        if self._stopping or self._timer is None or self._timer.expired():
            raise asyncio.CancelledError

    def _interrupt(self) -> None:
        """Time the tool out at once."""
        if self._timer is not None and not self._timer.expired():
            self._timer.reschedule(0)

    def _charge(self, usd: float, tokens: int) -> None:
        so_far = self._charged or (0.0, 0)
        self._charged = (so_far[0] + usd, so_far[1] + tokens)

    async def _dead_letter(self, reason: str) -> None:
        attempt = self.attempt
        body = {"tool": attempt.tool, "input": self._shown_input}
        await dead_letters.keep(
            self._node.bus, self._node.name, reason, attempt.caller, attempt.task_id, attempt.step, body
        )

    async def _stream(self, text: str) -> None:
        offset, self._streamed = self._streamed, self._streamed + len(text)
        await self._node.bus.publish(self.reply_to, encode(Words(text=text, offset=offset)))

    async def _run_subtask(self, task: str | Mapping[str, Any]) -> Result:
        self._has_run_subtask = True
        with self.lending_slot():
            return await self._subtasks.run(task, self._check_running)

    async def _erase_tasks(self, tools: Sequence[str], holding: str | None) -> Erasure:
        request = msgspec.convert({"tools": tools, "holding": holding}, ToolErasure)
        while True:
            reply = await self._line.ask(request, ToolErasureReply, self._check_running)
            if reply.error:
                raise TaskyardError(reply.error.code, reply.error.message)
            if reply.erasure:
                return reply.erasure

    @contextlib.contextmanager
    def lending_slot(self) -> Iterator[None]:
        """Let the replica take one more step while this one only waits, or it could block its own sub-task."""
        self._waits += 1
        if self._waits == 1:
            self._shared.queue.add_slots(1)
        try:
            yield
        finally:
            self._waits -= 1
            if self._waits == 0:
                self._shared.queue.add_slots(-1)
