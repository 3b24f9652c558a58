"""Runs an Agent on the mesh: registers its tools, takes its steps, and answers each."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import msgspec
from nats.aio.msg import Msg

from taskyard.agent.agent import Agent
from taskyard.agent.attempt import AttemptHandler, Workplace
from taskyard.bus import catalog, dead_letters, streams
from taskyard.bus.queue import Delivery, Queue
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.messages import Attempt, AttemptReply, CancelRun, encode
from taskyard.runtime.service import Node, Service
from taskyard.security import tokens
from taskyard.telemetry import tracing

log = logging.getLogger(__name__)

_decode_order = msgspec.json.Decoder(Attempt).decode
_decode_outcome = msgspec.json.Decoder(AttemptReply).decode
_RECENT_OUTCOMES = 256
_RECENT_CANCELS = 10_000
_DRAIN_LOOK_SECONDS = 0.1
_REPORT_SECONDS = 5
"""At the end of a drain, the time that steps have to store and send their outcomes."""


def as_service(agent: Agent) -> Service:
    return Service(agent.name, partial(_serve, agent))


@contextlib.asynccontextmanager
async def _serve(agent: Agent, node: Node) -> AsyncIterator[None]:
    async with agent._open() as state:
        worker = _Worker(agent, node, state)
        await node.bus.nats.subscribe(subjects.cancel(agent.name), cb=worker.cancel)
        in_turn = asyncio.Lock()

        async def register() -> None:
            async with in_turn:  # Or an older list could be stored last.
                await catalog.register(node.bus, agent.name, [tool.manifest for tool in agent._tools.values()])
            node.spawn(catalog.warn_if_kept_out(node.bus, agent.name))

        agent._register = register
        await register()
        worker.consumer.start()
        try:
            yield
        finally:
            agent._register = None
            await worker.drain()


class _Worker:
    def __init__(self, agent: Agent, node: Node, state: Any) -> None:
        self._node = node
        self._queue_wait = node.metrics.queue_wait.labels(agent.name) if node.metrics else None
        self.consumer = Queue(
            node.bus, streams.STEPS, agent.name, self._take, slots=agent.concurrency, lease=node.settings.lease_seconds
        )
        self._place = Workplace(node, agent._tools, state, tokens.PublicKeys(node.bus), self.consumer, asyncio.Lock())
        self._handlers: dict[str, dict[asyncio.Task[Any], AttemptHandler]] = {}
        self._running: dict[tuple[str, str, int], asyncio.Future[None]] = {}
        self._cancelled: OrderedDict[str, None] = OrderedDict()
        # A step is sent again if its reply was lost with a planner. Remembering spares even an idempotent tool.
        self._recent: OrderedDict[tuple[str, str, int], bytes] = OrderedDict()

    async def cancel(self, message: Msg) -> None:
        run = msgspec.json.decode(message.data, type=CancelRun).run
        if run not in self._cancelled:
            _remember(self._cancelled, run, None, _RECENT_CANCELS)
            for handler, attempt in self._handlers.get(run, {}).items():
                attempt.stop()
                handler.cancel()

    async def drain(self) -> None:
        """Take no more steps, and let the running ones end. One that is not idempotent gets its whole timeout."""
        await self.consumer.stop_pulling()
        give_up = time.monotonic() + self._node.settings.drain_seconds
        announced: set[AttemptHandler] = set()
        handed_over: set[AttemptHandler] = set()
        while running := {handler: each for run in self._handlers.values() for handler, each in run.items()}:
            for handler, attempt in running.items():
                if owed := attempt.seconds_owed:
                    if attempt not in announced:
                        order = attempt.order
                        message = "Waiting up to %.0f s for %s, which is not idempotent, to end step %r of task %r."
                        log.info(message, owed, order.tool, order.step, order.task_id)
                    announced.add(attempt)
                elif time.monotonic() >= give_up and attempt not in announced | handed_over:
                    handed_over.add(attempt)
                    attempt.stop()
                    handler.cancel()
            if time.monotonic() >= give_up and not any(attempt.seconds_owed for attempt in running.values()):
                break
            await asyncio.wait(running, timeout=_DRAIN_LOOK_SECONDS)
        await self.consumer.drain(_REPORT_SECONDS)

    async def _take(self, delivery: Delivery) -> None:
        bus, name = self._node.bus, self._node.name
        reply_to = delivery.header(subjects.REPLY_TO) or ""
        if self._queue_wait and delivery.count == 1:
            self._queue_wait.observe(max(0.0, time.time() - delivery.stored_at))
        try:
            order = _decode_order(delivery.body)
        except msgspec.DecodeError as error:
            reason = f"{name} cannot read the step: {error}."
            self._node.count(failed=True)
            await dead_letters.keep(bus, name, reason, "", "")
            return await self._answer(
                delivery, reply_to, encode(AttemptReply(error=Error("denied", reason), ran=False))
            )
        if order.run in self._cancelled:
            return await delivery.ack()
        handler = asyncio.current_task()
        assert handler is not None
        handlers = self._handlers.setdefault(order.run, {})
        handlers[handler] = attempt = AttemptHandler(self._place, order, reply_to)
        try:
            outcome = await self._attempt(attempt, delivery)
        except asyncio.CancelledError:
            # Otherwise this replica is stopping, and another should have the step at once.
            return await (delivery.ack() if order.run in self._cancelled else delivery.nak())
        finally:
            del handlers[handler]
            if not handlers:
                del self._handlers[order.run]
        return await self._answer(delivery, reply_to, outcome)

    async def _answer(self, delivery: Delivery, reply_to: str, outcome: bytes) -> None:
        if reply_to:
            headers = {subjects.CORRELATION_ID: delivery.header(subjects.CORRELATION_ID) or ""}
            await self._node.bus.publish(reply_to, outcome, headers)
        await delivery.ack()

    async def _attempt(self, attempt: AttemptHandler, delivery: Delivery) -> bytes:
        order = attempt.order
        parent = tracing.parse_trace(delivery.header(subjects.TRACEPARENT))
        exporter = tracing.exporter.get()
        attributes: dict[str, Any] = {}
        if exporter is not None and parent is not None and parent.sampled:
            attributes = self._attributes(order, delivery)
            queued = attributes | tracing.messaging_attributes("receive", "taskyard.step.{agent}")
            exporter.record(
                "receive taskyard.step",
                queued,
                kind="consumer",
                parent=parent,
                start=delivery.stored_at,
                end=time.time(),
            )
            names = {"tool.name": order.tool, "tool.call.id": order.step, "agent.name": self._node.name}
            attributes |= tracing.genai_attributes("execute_tool", names)
        with tracing.span(f"execute_tool {order.tool}", attributes, parent=parent) as span:
            if refusal := await attempt.admit(span):
                span.error = refusal.error
                self._node.count(failed=True)
                return await attempt.refuse(refusal)
            key = (order.run, order.step, order.attempt)
            while first := self._running.get(key):  # A step is sent again if NATS restarts while it runs.
                with attempt.slot_lent():
                    await asyncio.wait([first])
            known = self._recent.get(key)
            self._running[key] = asyncio.get_running_loop().create_future()
            try:
                outcome = known or await attempt.run(delivery.count, span)
            finally:
                self._running.pop(key).set_result(None)
            _remember(self._recent, key, outcome, _RECENT_OUTCOMES)
            span.error = _decode_outcome(outcome).error
            if not known:
                self._node.count(failed=span.error is not None)
            return outcome

    def _attributes(self, order: Attempt, delivery: Delivery) -> dict[str, Any]:
        correlation_id = delivery.header(subjects.CORRELATION_ID) or order.task_id
        return tracing.task_attributes(order.caller, order.task_id, correlation_id) | {
            "taskyard.step": order.step,
            "taskyard.tool": order.tool,
            "taskyard.attempt": order.attempt,
            "taskyard.replica": self._node.replica,
        }


def _remember(recent: OrderedDict[Any, Any], key: Any, value: Any, most: int) -> None:
    recent[key] = value
    if len(recent) > most:
        recent.popitem(last=False)
