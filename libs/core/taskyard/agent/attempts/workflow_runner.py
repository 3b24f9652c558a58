"""Runs one attempt of a workflow: fetches its history, runs its function, and talks to the planner meanwhile."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import msgspec

from taskyard import clock
from taskyard.agent.attempts.replies import Replies
from taskyard.agent.attempts.secrets import Secrets
from taskyard.agent.attempts.slot import Slot
from taskyard.agent.context import Context
from taskyard.agent.notes import Notes
from taskyard.agent.outputs import Output, encode_output
from taskyard.agent.planner_line import PlannerLine
from taskyard.agent.workflows import differences
from taskyard.agent.workflows.execution import SETTLING_TURNS, Execution
from taskyard.agent.workflows.flow import CallError, Continued, Flow, LocalRun
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply, SuspendReason, Suspension
from taskyard.contract.messages.workflows import MOST_ITEMS, Record, Version, WorkflowReply, WorkflowRequest
from taskyard.telemetry import tracing

_REQUEST_BYTES = 48 * 1024
_LINGER_SECONDS = (0.02, 0.001, 5.0)
"""How long a workflow stays loaded while it only waits: at least, for each record that a replay would need, at most."""
_LOOK_SECONDS = (0.02, 1.0)
"""The first and the longest pause between looks at whether the function has become idle."""
_STEP_SECONDS, _PLANNER_SECONDS = 3600.0, 30.0
"""How long a replica that is stopping waits for a local step that could not run again, and for a silent planner."""
_decode_records = msgspec.json.Decoder(list[Record]).decode


class SuspendedError(Exception):
    """The attempt ends, and the workflow does not."""

    def __init__(self, suspension: Suspension, input: Output | None = None) -> None:
        self.suspension = suspension
        self.input = input


class Host(Protocol):
    """What a workflow needs of the attempt that it runs in."""

    notes: Notes
    replies: Replies
    secrets: Secrets
    slot: Slot

    def local_span(self, name: str) -> contextlib.AbstractContextManager[tracing.Span]: ...


class WorkflowRunner:
    def __init__(self, host: Host, line: PlannerLine, version: Version, input: Any) -> None:
        self.id = host.replies.execution = os.urandom(8).hex()
        self.execution: Execution | None = None
        self.is_replay = False
        """Whether it began with calls on record."""
        self._host = host
        self._line = line
        self._version = version
        self._input = input
        self._is_leaving = False
        self._leaving_since = 0.0
        self._heard_at = 0.0
        self._is_waiting = False
        self._waiting_since = 0.0
        self._has_more = False
        self._request: asyncio.Task[tuple[WorkflowReply, list[Record]]] | None = None
        self._sent = 0
        """How many items of the outbox that request holds."""
        self._is_full = False

    def hand_over(self) -> None:
        """Have it go on at another replica, as soon as its local steps have ended."""
        if not self._is_leaving:
            self._is_leaving, self._leaving_since = True, clock.monotonic()
        if self.execution:
            self.execution.is_leaving = True
            self.execution.changed.set()

    @property
    def drain_seconds(self) -> float:
        """How much longer a drain must wait for its handover."""
        if not (self.execution and self.execution.must_finish_step):
            return 0.0
        until = self._leaving_since + _STEP_SECONDS
        if not self.execution.running:
            until = min(until, max(self._leaving_since, self._heard_at) + _PLANNER_SECONDS)
        return max(0.0, until - clock.monotonic())

    async def run(self, function: Callable[[Any], Awaitable[Output]], context: Context) -> Output:
        """Give the workflow's output, or raise its failure, or SuspendedError."""
        history, version = await self._fetch_history()
        self.is_replay = bool(history)
        execution = self.execution = Execution(history, version, self._input)
        execution.is_leaving, execution.differs = self._is_leaving, differences.in_version(version, self._version)
        if execution.differs:
            raise self._suspended("code")
        main = execution.start(lambda: function(Flow(execution, context, self._run_local)))
        try:
            await self._attend(execution, main)
        finally:
            execution.unload()
            if self._request:
                self._request.cancel()
        return self._outcome(main)

    async def _fetch_history(self) -> tuple[list[Record], Version]:
        history: list[Record] = []
        while True:
            reply, records = await self._ask(len(history), None, at_once=True)
            history += records
            if not reply.more:
                self._set_waiting(reply.is_waiting)
                return history, reply.version

    async def _attend(self, execution: Execution, main: asyncio.Task[Any]) -> None:
        """Return once the function has ended, and all that it did is stored."""
        pause = _LOOK_SECONDS[0]
        while True:
            if self._request and self._request.done():
                self._take_answer(execution)
                pause = _LOOK_SECONDS[0]
            for _ in range(SETTLING_TURNS):  # Calls that are made together are then sent together.
                await asyncio.sleep(0)
            execution.changed.clear()
            if self._request and self._request.done():
                continue
            execution.advance(self._describe)
            has_ended = main.done() and not (execution.is_replaying or execution.differs or self._is_leaving)
            if has_ended:
                execution.finish()
            if not execution.outbox and not execution.running:
                if has_ended and not execution.has_local_work:
                    return
                self._suspend_if_due(execution)
            self._send(execution, at_once=has_ended or self._is_leaving)
            # It needs no slot while it only waits, and its calls may need this very one.
            with contextlib.nullcontext() if execution.running else self._host.slot.lent():
                is_watching = self._is_waiting or execution.is_replaying or execution.awaits_given_up
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause if is_watching else None):
                        await execution.changed.wait()
            pause = min(pause * 1.5, _LOOK_SECONDS[1])

    def _describe(self, error: BaseException) -> str:
        secrets = self._host.secrets
        return secrets.mask_text(secrets.describe(error))[:300]

    def _suspend_if_due(self, execution: Execution) -> None:
        if (key := execution.awaits_given_up) and not execution.differs and execution.is_idle():
            execution.differs = differences.in_waiting(key)
        if execution.differs:
            raise self._suspended("code")
        if self._is_leaving and (execution.is_replaying or not execution.has_local_work):
            raise self._suspended("handover")
        least, each, most = _LINGER_SECONDS
        # A test's clock skips only once the workflow is let go, and each replay is one more check of its code.
        linger = 0.0 if self._line.is_in_process else min(least + each * execution.seen, most)
        has_lingered = clock.monotonic() - self._waiting_since >= linger
        if self._is_waiting and has_lingered and not self._has_more and execution.is_idle():
            raise self._suspended("wait")

    def _suspended(self, reason: SuspendReason, input: Output | None = None) -> SuspendedError:
        assert self.execution is not None
        differs = (self.execution.differs or "")[:2000]
        return SuspendedError(Suspension(reason=reason, seen=self.execution.seen, differs=differs), input)

    def _send(self, execution: Execution, *, at_once: bool) -> None:
        """Keep one request open. If there is more to send, a new one takes its place, and holds its items too."""
        if self._request and (self._is_full or self._sent == len(execution.outbox)):
            return
        if not execution.outbox and execution.is_giving_results:
            return  # The function's next call would replace this request at once.
        if self._request:
            self._request.cancel()
        batch: list[bytes] = []
        size = 0
        for item in execution.outbox[:MOST_ITEMS]:
            size += len(encoded := encode(item))
            if batch and size > _REQUEST_BYTES:
                break
            batch.append(encoded)
        self._sent, self._is_full = len(batch), len(batch) < len(execution.outbox)
        self._is_waiting &= not batch
        items = b"[%b]" % b",".join(batch) if batch else None
        self._request = asyncio.create_task(
            self._ask(execution.seen, items, at_once=self._is_full or (at_once and bool(batch)))
        )
        self._request.add_done_callback(lambda _: execution.changed.set())

    def _take_answer(self, execution: Execution) -> None:
        assert self._request is not None
        (reply, records), self._request = self._request.result(), None
        del execution.outbox[: self._sent]
        self._has_more = reply.more
        self._set_waiting(reply.is_waiting, has_news=bool(records))
        execution.receive(records)

    def _set_waiting(self, is_waiting: bool, *, has_news: bool = True) -> None:
        if has_news or not self._is_waiting:
            self._waiting_since = clock.monotonic()
        self._is_waiting = is_waiting

    async def _ask(self, after: int, items: bytes | None, *, at_once: bool) -> tuple[WorkflowReply, list[Record]]:
        request = WorkflowRequest(
            execution=self.id,
            version=self._version,
            replica=self._line.replica,
            after=after,
            items=await self._line.pack(items) if items else None,
            at_once=at_once or self._has_more,
            is_waiting=self._is_waiting,
        )
        try:
            while (reply := await self._line.ask(request, WorkflowReply)).busy:  # noqa: ASYNC110 (it asks again)
                await asyncio.sleep(0.2)
        except TaskyardError:
            reply = None
        if reply is None or reply.error:  # The attempt is over, and whatever it replies is passed over.
            raise SuspendedError(Suspension(reason="handover"))
        self._heard_at = clock.monotonic()
        return reply, _decode_records(await self._line.unpack(reply.records))

    async def _run_local(self, local: LocalRun, function: Callable[[], Awaitable[Any]]) -> AttemptReply:
        local.note = partial(self._host.notes.take, key=local.key)
        with self._host.local_span(local.name) as span:
            try:
                reply = await self._host.replies.success(encode_output(await function(), local.name), local.name)
            except (Exception, SystemExit) as error:
                self._host.secrets.record_failure(span, error)
                reply = self._host.replies.failure_for(error, local.name)
            span.error = reply.error
        local.note = None
        await self._host.notes.end(local.key)
        reply.usd, reply.tokens, reply.instead = local.usd, local.tokens, None
        return reply

    def _outcome(self, main: asyncio.Task[Output]) -> Output:
        if main.cancelled():
            raise RuntimeError("the workflow's function was cancelled from inside")
        if (error := main.exception()) is None:
            return main.result()
        while isinstance(error, BaseExceptionGroup):  # As a TaskGroup raises it.
            error = error.exceptions[0]
        if isinstance(error, Continued):
            raise self._suspended("continue", encode_output(error.input, "continue_as"))
        self._host.replies.failed_call = _failed_call(error)
        raise error if isinstance(error, Exception) else RuntimeError(type(error).__name__)


def _failed_call(error: BaseException | None) -> str:
    """The call whose failure led to an exception. If another failed as that was being handled, the first one."""
    key, seen = "", set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        key = error.key if isinstance(error, CallError) else key
        error = error.__cause__ or error.__context__
    return key
