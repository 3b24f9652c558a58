"""Answers requests through FastStream, which picks each one's handler and decodes its body.

Replies go out through the `Bus`, since FastStream's would add headers and go to any address that a sender names.

FastStream owns the connection and the subjects that are not hot. JetStream calls go through `taskyard.bus`, since
FastStream's consumers buffer messages whose lease is already running. The AsyncAPI document is built from the structs,
since FastStream's generator knows only its own subscribers.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

import msgspec
from faststream import BaseMiddleware, StreamMessage
from faststream.nats import NatsRouter
from nats.aio.msg import Msg

from taskyard.bus.connection import header
from taskyard.contract import subjects
from taskyard.contract.messages import Failure, encode
from taskyard.runtime.service import Node
from taskyard.telemetry import tracing

R = TypeVar("R", bound=msgspec.Struct)
Incoming = StreamMessage[Msg]
CallNext = Callable[[Incoming], Awaitable[Any]]


def new_router(node: Node, around: Callable[[CallNext, Incoming], Coroutine[Any, Any, None]]) -> NatsRouter:
    """A router whose handlers run inside `around`, which replies. Each has its own task, so none holds up another."""

    class InOwnTask(BaseMiddleware):
        async def consume_scope(self, call_next: Any, msg: Incoming) -> None:
            node.start_request(around(call_next, msg))

    return NatsRouter(middlewares=[InOwnTask])


async def serve(node: Node, router: NatsRouter) -> None:
    """Start a router's subscribers, until the node stops listening."""
    node.broker.include_router(router)
    for subscriber in cast(list[Any], router.subscribers):
        await subscriber.start()
        # FastStream's own stop drops what is already on its way, so the node takes the subscription and drains it.
        node.subscriptions.append(subscriber.subscription)
        subscriber.subscription = None


async def respond(
    node: Node,
    subject: str,
    request_type: type[R],
    answer: Callable[[R], Awaitable[Any]],
    *,
    hot: bool = False,
    counted: bool = True,
) -> None:
    """Answer another service's requests. Each gets a reply, and a span if it belongs to a task.

    A `hot` subject is one that every task sends to, so it skips FastStream's work for each message.
    """
    decode = msgspec.json.Decoder(request_type).decode
    attributes = tracing.messaging_attributes("process", subject) | {"taskyard.replica": node.replica}

    async def reply(message: Msg, read: Callable[[], Awaitable[R]], handle: Callable[[R], Awaitable[Any]]) -> None:
        correlation_id = header(message, subjects.CORRELATION_ID) or ""
        headers = {subjects.CORRELATION_ID: correlation_id} if correlation_id else None
        parent = tracing.parse_trace(header(message, subjects.TRACEPARENT), header(message, subjects.TRACESTATE))
        with tracing.span(f"process {subject}", attributes, kind="consumer", parent=parent) as span:
            try:
                request = await read()
                caller, task_id = getattr(request, "caller", ""), getattr(request, "task_id", "")
                span.attributes |= tracing.task_attributes(caller, task_id, correlation_id)
                response = await handle(request)
                await node.bus.publish(message.reply, encode(response), headers)
            except Exception as error:
                span.error = node.explain(error)
                response = Failure(error=span.error)
                await node.bus.publish(message.reply, encode(response), headers)
        if counted:
            node.count(failed=getattr(response, "error", None) is not None)

    async def read_body(body: bytes) -> R:
        return decode(body)

    async def decoder(message: Incoming) -> R:
        return decode(message.body)

    async def replying(call_next: CallNext, message: Incoming) -> None:
        await reply(message.raw_message, cast(Any, message.decode), lambda _: call_next(message))

    if hot:
        await node.listen(subject, lambda message: reply(message, lambda: read_body(message.data), answer))
        return
    router = new_router(node, replying)
    router.subscriber(subject, queue=node.name, no_reply=True, decoder=decoder)(answer)
    await serve(node, router)
