"""One replica of an agent: registers its tools, takes attempts from its queue, and replies to each."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import msgspec
from cachetools import FIFOCache
from nats.aio.msg import Msg

from taskyard.agent.attempts.handler import AttemptHandler
from taskyard.agent.attempts.shared import Shared
from taskyard.agent.limits.gate import Gate
from taskyard.agent.limits.recalls import Recalls
from taskyard.agent.membership import Membership
from taskyard.agent.tools.tool import Tool
from taskyard.bus import dead_letters, streams
from taskyard.bus.connection import UnavailableError
from taskyard.bus.queue import Delivery, Queue
from taskyard.bus.retry import retry
from taskyard.bus.step_queues import Notice, StepQueue
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.limits import PAUSE_CACHE_SECONDS
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply, CancelRun, Pass
from taskyard.runtime.service import Node
from taskyard.security import tokens
from taskyard.telemetry import tracing

log = logging.getLogger(__name__)

_decode_attempt = msgspec.json.Decoder(Attempt).decode
_decode_reply = msgspec.json.Decoder(AttemptReply).decode
_RECENT_REPLIES = 256
_RECENT_CANCELS = 10_000
_DRAIN_POLL_SECONDS = 0.1
_REPORT_SECONDS = 5
"""At the end of a drain, the time that steps have to store and send their replies."""


class Worker:
    def __init__(self, node: Node, tools: Mapping[str, Tool], concurrency: int, version: str = "") -> None:
        """`tools` is the agent's own mapping, which may change while it serves."""
        self.node = node
        self._queue_wait = node.metrics.queue_wait.labels(node.name) if node.metrics else None
        self._queue = Queue(
            node.bus, streams.STEPS, node.name, self._take, slots=concurrency, lease=node.settings.lease_seconds
        )
        keys = tokens.PublicKeys(node.bus, node.settings.stream_replicas)
        self._shared = Shared(node, tools, keys, self._queue, Gate(node), asyncio.Lock())
        self._recalls = Recalls(node.bus, node.name)
        self._is_serving = False
        self._is_killed = False
        self._membership = Membership(node, version)
        self._handlers: dict[str, dict[asyncio.Task[Any], AttemptHandler]] = {}
        """By run: each delivery that is being handled."""
        self._running: dict[tuple[str, str, int], asyncio.Future[None]] = {}
        self._cancelled: FIFOCache[str, None] = FIFOCache(_RECENT_CANCELS)
        self._replies: FIFOCache[tuple[str, str, int], bytes] = FIFOCache(_RECENT_REPLIES)
        """An attempt is sent again if its reply was lost with a planner. It then gets the same reply, with no run."""

    @contextlib.asynccontextmanager
    async def taking_steps(self, state: Any) -> AsyncIterator[None]:
        """Serve for the length of the block, and then drain. `state` is what the agent's lifespan yielded."""
        self._shared.state = state
        await self.node.bus.nats.subscribe(subjects.cancel(self.node.name), cb=self._cancel)
        await self.node.bus.subscribe(subjects.step_queue(self.node.name), self._follow_queue)
        # The server may now hold another mesh, which has not grown. If it has, a planner will soon say so again.
        self.node.bus.on_reconnect.add(partial(self._queue.move_to, streams.STEPS))
        self._is_serving = True
        self.node.on_kill.append(self._kill)
        await self.update_catalog()
        self._queue.start()
        try:
            yield
        finally:
            self._is_serving = False
            await self._queue.stop_pulling()
            await self._membership.leave()
            await self._drain()

    async def update_catalog(self) -> None:
        """Store the tools' manifests, if they have changed and the replica is serving."""
        if self._is_serving:
            self.node.notes.pop("workflows", None)
            if versions := {name: tool.version for name, tool in self._shared.tools.items() if tool.manifest.workflow}:
                self.node.notes["workflows"] = versions
            await self._membership.offer([tool.manifest for tool in self._shared.tools.values()])

    async def catalog_names(self) -> set[str]:
        """The name of every tool and capability in the catalog. It waits for a planner to answer."""
        reply = await retry(lambda: self.node.bus.request(subjects.tool_names(self.node.name)))
        return msgspec.json.decode(reply.data, type=set[str])

    def _follow_queue(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            self._queue.move_to(StepQueue(self.node.name, msgspec.json.decode(message.data, type=Notice).is_own).stream)
            self.node.spawn(self._send_proofs())

    async def _send_proofs(self) -> None:
        """Show the planners that this replica's account may use a step queue of its own. If it may not, none arrive."""
        with contextlib.suppress(UnavailableError):
            for subject in StepQueue(self.node.name, True).proofs:
                await self.node.bus.publish(subject, self.node.instance.encode())

    async def _cancel(self, message: Msg) -> None:
        run = msgspec.json.decode(message.data, type=CancelRun).run
        if run not in self._cancelled:
            self._cancelled[run] = None
            for task, handler in self._handlers.get(run, {}).items():
                handler.stop()
                task.cancel()

    def _kill(self) -> None:
        """Cancel every running step, and again if it holds on, since its cleanup may wait for the mesh."""
        self._is_killed = True
        for run in self._handlers.values():
            for task, handler in run.items():
                handler.stop()
                task.cancel()
        if self._handlers:
            asyncio.get_running_loop().call_later(_DRAIN_POLL_SECONDS, self._kill)

    async def _drain(self) -> None:
        """Let the running steps end. One that is not idempotent gets its whole timeout."""
        give_up = time.monotonic() + self.node.settings.drain_seconds
        announced: set[AttemptHandler] = set()
        handed_over: set[AttemptHandler] = set()
        while running := {task: handler for run in self._handlers.values() for task, handler in run.items()}:
            for task, handler in running.items():
                handler.begin_drain()
                if seconds := handler.drain_seconds:
                    if handler not in announced:
                        attempt = handler.attempt
                        message = "Waiting up to %.0f s for %s, which is not idempotent, to end step %r of task %r."
                        log.info(message, seconds, attempt.tool, attempt.step, attempt.task_id)
                    announced.add(handler)
                elif time.monotonic() >= give_up and handler not in announced | handed_over:
                    handed_over.add(handler)
                    handler.stop()
                    task.cancel()
            if time.monotonic() >= give_up and not any(handler.drain_seconds for handler in running.values()):
                break
            await asyncio.wait(running, timeout=_DRAIN_POLL_SECONDS)
        await self._queue.drain(_REPORT_SECONDS)

    async def _take(self, delivery: Delivery) -> None:
        if self._is_killed:
            return None
        bus, name = self.node.bus, self.node.name
        reply_to = delivery.header(subjects.REPLY_TO) or ""
        try:
            attempt = _decode_attempt(delivery.body)
        except msgspec.DecodeError as error:
            reason = f"{name} cannot read the step: {error}."
            self.node.count(failed=True)
            await dead_letters.keep(bus, name, reason, "", "")
            return await self._reply(delivery, reply_to, encode(AttemptReply(error=Error("denied", reason), ran=False)))
        if attempt.run in self._cancelled:
            return await delivery.ack()
        attempt.attempt = attempt.real_attempt or attempt.attempt
        is_other = attempt.versions is not None and self.node.version_id not in attempt.versions
        if is_other or self.node.instance in attempt.avoid:
            other = Error("unavailable", f"This replica of {name} is of another version than the step needs.")
            return await self._reply(delivery, reply_to, self._pass_on(attempt, delivery, other))
        task = asyncio.current_task()
        assert task is not None
        handlers = self._handlers.setdefault(attempt.run, {})
        handlers[task] = handler = AttemptHandler(self._shared, attempt, reply_to)
        try:
            reply = await self._handle(handler, delivery)
        except asyncio.CancelledError:
            # Unless the task was cancelled, this replica is stopping, and another should have the step at once.
            return await (delivery.ack() if attempt.run in self._cancelled else delivery.nak())
        finally:
            del handlers[task]
            if not handlers:
                del self._handlers[attempt.run]
        return await self._reply(delivery, reply_to, reply)

    def _pass_on(self, attempt: Attempt, delivery: Delivery, error: Error, *, yields: bool = False) -> bytes:
        """The reply that has the planner queue an attempt afresh. After a nak, it would look as if it had crashed."""
        passed, node = Pass(deliveries=attempt.deliveries + delivery.count - 1, yields=yields), self.node
        reply = AttemptReply(
            error=error,
            ran=False,
            transient=True,
            replica=node.replica,
            instance=node.instance,
            version=node.version_id,
            passed=passed,
        )
        return encode(reply)

    async def _reply(self, delivery: Delivery, reply_to: str, reply: bytes) -> None:
        if reply_to:
            headers = {subjects.CORRELATION_ID: delivery.header(subjects.CORRELATION_ID) or ""}
            await self.node.bus.publish(reply_to, reply, headers)
        await delivery.ack()

    async def _handle(self, handler: AttemptHandler, delivery: Delivery) -> bytes:
        """Admit and run an attempt inside its span, and give the encoded reply."""
        attempt = handler.attempt
        # One that was delivered before may have begun, so it goes on.
        if attempt.deliveries + delivery.count == 1:
            if await self._recalls.is_paused(attempt.tool):
                return await handler.hand_back("paused", PAUSE_CACHE_SECONDS)
            if await self._recalls.must_yield(attempt, delivery.stored_at):
                urgent = Error("unavailable", "A more urgent step of its caller goes first.")
                return self._pass_on(attempt, delivery, urgent, yields=True)
        if self._queue_wait and delivery.count == 1:
            self._queue_wait.observe(max(0.0, time.time() - delivery.stored_at))
        parent = tracing.parse_trace(delivery.header(subjects.TRACEPARENT), delivery.header(subjects.TRACESTATE))
        tracing.baggage.set(delivery.header(subjects.BAGGAGE) or "")
        exporter = tracing.exporter.get()
        attributes: dict[str, Any] = {}
        if exporter is not None and parent is not None and parent.sampled:
            attributes = self._attributes(attempt, delivery)
            queued = attributes | tracing.messaging_attributes("receive", "taskyard.step.{agent}")
            exporter.record(
                "receive taskyard.step",
                queued,
                kind="consumer",
                parent=parent,
                start=delivery.stored_at,
                end=time.time(),
            )
            names = {"tool.name": attempt.tool, "tool.call.id": attempt.step, "agent.name": self.node.name}
            attributes |= tracing.genai_attributes("execute_tool", names)
        with tracing.span(f"execute_tool {attempt.tool}", attributes, parent=parent) as span:
            if refusal := await handler.admit(span):
                if attempt.has_choice and refusal.error and refusal.error.code == "invalid_input":
                    return self._pass_on(attempt, delivery, refusal.error)
                span.error, refusal.version = refusal.error, self.node.version_id
                self.node.count(failed=True)
                return await handler.refuse(refusal)
            key = (attempt.run, attempt.step, attempt.attempt)
            while first := self._running.get(key):  # A step is sent again if NATS restarts while it runs.
                with handler.slot.lent():
                    await asyncio.wait([first])
            known = self._replies.get(key)
            if known:
                span.attributes["taskyard.replayed"] = True
            self._running[key] = asyncio.get_running_loop().create_future()
            try:
                reply = known or await handler.run(attempt.deliveries + delivery.count, span)
            finally:
                self._running.pop(key).set_result(None)
            self._replies[key] = reply
            if (decoded := _decode_reply(reply)).returned:
                span.attributes["taskyard.outcome"] = "returned"
                return reply
            span.error = decoded.error
            if not known:
                self.node.count(failed=span.error is not None)
            return reply

    def _attributes(self, attempt: Attempt, delivery: Delivery) -> dict[str, Any]:
        correlation_id = delivery.header(subjects.CORRELATION_ID) or attempt.task_id
        return tracing.task_attributes(attempt.caller, attempt.task_id, correlation_id) | {
            "taskyard.step": attempt.step,
            "taskyard.tool": attempt.tool,
            "taskyard.attempt": attempt.attempt,
            "taskyard.delivery": delivery.count,
            "taskyard.replica": self.node.replica,
        }
