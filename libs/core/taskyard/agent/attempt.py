"""One attempt at a step, from its token to its outcome."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic_core
from nacl.signing import VerifyKey

from taskyard.agent.claims import Claim
from taskyard.agent.context import Context
from taskyard.agent.subtasks import SubTasks
from taskyard.agent.tool import WORDS_LEFT_OUT, Tool
from taskyard.bus import blobs, dead_letters
from taskyard.bus.queue import Queue
from taskyard.contract.errors import Error, ErrorCode, TaskyardError, ToolError
from taskyard.contract.manifest import schema_digest
from taskyard.contract.messages import Attempt, AttemptReply, Words, encode, step_key
from taskyard.contract.result import Result
from taskyard.runtime.service import Node
from taskyard.security import tokens
from taskyard.telemetry import logs, tracing
from taskyard.telemetry.masking import conceal, scrub, scrub_pieces, secrets_at, secrets_in

log = logging.getLogger(__name__)

_TRANSIENT = ("timeout", "unavailable", "rate_limited")
_MESSAGE_CHARS = 2000
_FREE_DELIVERIES = 2
"""A step that comes more often than this is suspected of crashing its workers."""


@dataclass
class Workplace:
    """What the attempts in one replica share."""

    node: Node
    tools: Mapping[str, Tool]
    state: Any
    keys: tokens.PublicKeys
    consumer: Queue
    quarantine: asyncio.Lock


class AttemptHandler:
    def __init__(self, workplace: Workplace, order: Attempt, reply_to: str) -> None:
        self.order = order
        self.reply_to = reply_to
        self._place = workplace
        self._node = workplace.node
        self._key = step_key(order.caller, order.task_id, order.run, order.step)
        self._secrets = set(order.secrets)
        self._secret_fields = set(order.secret_fields)
        self._holds_secret = False
        self._cancelled = threading.Event()
        self._stopping = False
        self._owed_until = 0.0
        self._subtasks = SubTasks(workplace.node, order, reply_to)
        self._shown_input: Any = None
        self._context: Context | None = None
        self._waits = 0
        self._written = 0
        self._timer: asyncio.Timeout | None = None

    async def admit(self, span: tracing.Span) -> AttemptReply | None:
        """Check the token, and only then the input. Gives the refusal, if there is one."""
        order = self.order
        try:
            if order.tool not in self._place.tools:
                raise TaskyardError("unavailable", f"This replica of {self._node.name} has no tool {order.tool!r}.")
            self._tool = self._place.tools[order.tool]
            manifest = self._tool.manifest
            binding = tokens.Binding(
                order.caller,
                order.task_id,
                order.run,
                order.step,
                order.attempt,
                self._node.name,
                order.tool,
                manifest.scope,
                tokens.input_digest(order.input),
            )
            key = await self._public_key(tokens.signer_of(order.token))
            self._expires = tokens.verify(order.token, binding, key)
            if order.schema and order.schema != schema_digest(manifest):
                message = f"{order.tool} takes other arguments on this replica than those that were approved."
                raise TaskyardError("unavailable", message)
            given = msgspec.json.decode(await blobs.unpack(self._node.bus, order.input))
            if order.more_secrets:
                self._secrets.update(msgspec.json.decode(await blobs.unpack(self._node.bus, order.more_secrets)))
            self._secret_fields.update(manifest.secret)
            self._secrets.update(secrets_in(given, self._secret_fields))
            self._holds_secret = bool(self._secrets or self._secret_fields)
            if self._holds_secret:
                logs.hide(self._secrets)
            self._shown_input = order.input.ref or conceal(given, self._secret_fields, self._secrets)
            self._arguments = self._tool.arguments(given, holds_secret=self._holds_secret)
            self._record(span, "arguments", given)  # Only now, since a misspelt field may hold a secret.
        except TaskyardError as error:
            transient = error.code in _TRANSIENT or isinstance(error, tokens.UnknownKeyError)
            return self._failure(error.code, error.message, ran=False, transient=transient)
        except Exception as error:  # A validator of the tool's own.
            return self._failure("invalid_input", self._describe(error), ran=False)
        return None

    async def refuse(self, refusal: AttemptReply) -> bytes:
        """The planner goes on to another try if nothing ran. Only the claim knows that no other delivery did run."""
        tool = self._place.tools.get(self.order.tool)
        if tool is not None and tool.manifest.idempotent:
            return encode(refusal)

        async def refused() -> bytes:
            return encode(refusal)

        return await self._run_once(refused)

    async def run(self, deliveries: int, span: tracing.Span) -> bytes:
        """The encoded outcome."""
        if not self._tool.manifest.idempotent:
            return await self._run_once(lambda: self._call(span))
        if deliveries > _FREE_DELIVERIES:
            return await self._run_in_quarantine(span)
        return await self._call(span)

    @property
    def seconds_owed(self) -> float:
        """How much longer a drain must wait for this attempt: until its timeout, if it could not run again.

        That holds after the tool has returned too, since its outcome is lost unless it is stored.
        """
        return max(0.0, self._owed_until - time.monotonic())

    def stop(self) -> None:
        """Call this before the attempt is cancelled, so that its tool can start nothing as it unwinds."""
        self._stopping = True
        self._cancelled.set()

    async def _public_key(self, kid: str) -> VerifyKey:
        # In a cluster, the replica that answers may not have a new key yet.
        for pause in (0.05, 0.2, 0.5, 1) if self._node.settings.stream_replicas > 1 else ():
            with contextlib.suppress(TaskyardError):
                return await self._place.keys.get(kid)
            await asyncio.sleep(pause)
        return await self._place.keys.get(kid)

    def _claim(self, suffix: str) -> Claim:
        key = f"{self._key}-{self.order.attempt}{suffix}"
        return Claim(self._node.bus, self._node.name, key, self._node.settings.claim_seconds)

    async def _run_once(self, work: Callable[[], Awaitable[bytes]]) -> bytes:
        claim = self._claim("")
        if await claim.take():
            renewal = asyncio.create_task(claim.renew(self._interrupt))
            try:
                outcome = await work()
            finally:
                renewal.cancel()
            if await claim.store(outcome):
                return outcome
        reason = (
            f"The worker that ran {self.order.tool} stopped before it reported. The tool is not idempotent, "
            "so it was not run again. Check whether it took effect."
        )
        lapsed = encode(self._failure("outcome_unknown", reason))
        with self.slot_lent():
            outcome = await claim.wait(lapsed)
        if outcome is lapsed:
            await self._keep_for_inspection(reason)
        return outcome

    async def _run_in_quarantine(self, span: tracing.Span) -> bytes:
        """Start suspects one at a time, so that a step is not blamed for a neighbour that crashes the worker."""
        settings = self._node.settings
        count = self._claim("-tries")
        with contextlib.ExitStack() as alone:
            with self.slot_lent():
                await self._place.quarantine.acquire()
            alone.callback(self._place.quarantine.release)
            if _FREE_DELIVERIES + await count.count_try(1) > settings.max_crashes:
                reason = (
                    f"{self._node.name} stopped {settings.max_crashes} times while it ran {self.order.tool}, "
                    "so the step was given up (TASKYARD_MAX_CRASHES). `taskyard dead-letters` shows it."
                )
                await self._keep_for_inspection(reason)
                return encode(self._failure("tool_failed", reason))
            # A step that survives a lease is let out, or long steps would hold up one another.
            alone.callback(asyncio.get_running_loop().call_later(settings.lease_seconds, alone.close).cancel)
            try:
                return await self._call(span)
            except asyncio.CancelledError:
                await count.count_try(-1)  # An orderly stop is no crash.
                raise

    async def _call(self, span: tracing.Span) -> bytes:
        order, manifest = self.order, self._tool.manifest
        context = self._context = Context(
            state=self._place.state,
            caller=order.caller,
            task_id=order.task_id,
            step=order.step,
            attempt=order.attempt,
            idempotency_key=order.idempotency_key or self._key,
            cancelled=self._cancelled,
            _run=self._run_subtask,
            _write=self._write,
            _reserved=order.reserved,
        )
        seconds = min(manifest.timeout, order.seconds or manifest.timeout, self._expires - time.time())
        timer = self._timer = asyncio.timeout(seconds)
        if not manifest.idempotent:
            self._owed_until = time.monotonic() + seconds
        try:
            async with timer:
                output = await self._tool.call(self._arguments, context)
                self._check_running()  # The tool may have swallowed the cancellation, and so done only a part.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if timer.expired() or (task and task.cancelling()):
                self._cancelled.set()
            if self._stopping or (task and task.cancelling()):
                raise asyncio.CancelledError from None
            if timer.expired():
                effect = "" if manifest.idempotent else " It may have taken effect."
                message = f"{order.tool} did not finish within {seconds:.3g} s.{effect}"
                # If the caller's budget set the time, another try would have no more.
                return encode(self._failure("timeout", message, transient=seconds == manifest.timeout))
            if self._subtasks.conflict is None:
                return encode(self._explain(error))
        finally:
            self._timer = None
        if conflict := self._subtasks.conflict:  # Whatever the tool made of it, the step did not do what it set out to.
            return encode(self._failure(conflict.code, conflict.message))
        if len(output) > (limit := self._node.settings.max_value_bytes):
            message = f"{order.tool} returned {len(output):,} bytes, and the limit is {limit:,}"
            return encode(self._failure("too_large", f"{message} (TASKYARD_MAX_VALUE_BYTES)."))
        if self._node.settings.trace_content:
            result = msgspec.json.decode(output)
            self._secrets.update(secrets_at(result, context._secret_paths))
            self._record(span, "result", result)
        payload = await blobs.pack(self._node.bus, blobs.of_agent(self._node.name), order.run, output)
        return encode(
            self._outcome(
                output=payload,
                secret_paths=context._secret_paths,
                warnings=list(map(self._scrubbed, context._warnings)),
            )
        )

    def _explain(self, error: BaseException) -> AttemptReply:
        if isinstance(error, ToolError):
            wait = None if error.retry_after is None else max(0.0, float(error.retry_after))
            instead = pydantic_core.to_jsonable_python(error.instead, fallback=str)
            instead = instead if len(encode(instead)) <= _MESSAGE_CHARS else None
            transient = error.code in _TRANSIENT
            return self._failure(error.code, error.message, transient=transient, retry_after=wait, instead=instead)
        if isinstance(error, TaskyardError):
            return self._failure(error.code, error.message)
        log.error("%s failed.", self.order.tool, exc_info=error)
        return self._failure("tool_failed", f"{self.order.tool} raised {self._describe(error)}", transient=True)

    def _describe(self, error: BaseException) -> str:
        """An exception may quote a secret in any form, so where there is one, only its type is told."""
        if self._holds_secret:
            return f"{type(error).__name__}. {WORDS_LEFT_OUT}"
        return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__

    def _scrubbed(self, text: str) -> str:
        return scrub(scrub_pieces(text, self._secrets), logs.provider_keys()).encode(errors="replace").decode()

    def _failure(self, code: ErrorCode, message: str, **details: Any) -> AttemptReply:
        message = self._scrubbed(message)
        if len(message) > _MESSAGE_CHARS:
            message = f"{message[:_MESSAGE_CHARS]}… ({len(message) - _MESSAGE_CHARS:,} more characters)"
        return self._outcome(error=Error(code, message), **details)

    def _outcome(self, **fields: Any) -> AttemptReply:
        usd, spent_tokens = (self._context and self._context._charged) or (None, 0)
        return AttemptReply(
            replica=self._node.replica, usd=usd, tokens=spent_tokens, execution=self._subtasks.execution, **fields
        )

    def _check_running(self) -> None:
        if self._stopping or self._timer is None or self._timer.expired():
            raise asyncio.CancelledError

    def _interrupt(self) -> None:
        if self._timer is not None and not self._timer.expired():
            self._timer.reschedule(0)

    def _record(self, span: tracing.Span, name: str, value: Any) -> None:
        if self._node.settings.trace_content:
            secret = self._secret_fields
            shown = encode(conceal(value, secret, {*self._secrets, *secrets_in(value, secret)}))
            span.attributes |= tracing.genai_attributes("execute_tool", {f"tool.call.{name}": tracing.excerpt(shown)})

    async def _keep_for_inspection(self, reason: str) -> None:
        order = self.order
        body = {"tool": order.tool, "input": self._shown_input}
        await dead_letters.keep(self._node.bus, self._node.name, reason, order.caller, order.task_id, order.step, body)

    async def _write(self, text: str) -> None:
        offset, self._written = self._written, self._written + len(text)
        await self._node.bus.publish(self.reply_to, encode(Words(text=text, offset=offset)))

    async def _run_subtask(self, task: str | Mapping[str, Any]) -> Result:
        with self.slot_lent():
            return await self._subtasks.run(task, self._check_running)

    @contextlib.contextmanager
    def slot_lent(self) -> Iterator[None]:
        """A step that only waits must not keep others from running, least of all its own sub-task's."""
        self._waits += 1
        if self._waits == 1:
            self._place.consumer.add_slots(1)
        try:
            yield
        finally:
            self._waits -= 1
            if self._waits == 0:
                self._place.consumer.add_slots(-1)
