"""Routes each request on `taskyard.control.<caller>.<verb>` to its verb's handler, and sends exactly one reply."""

import asyncio
import time
from typing import Any, get_args, get_type_hints

import msgspec
from faststream.nats import NatsRouter

from taskyard.bus.connection import header
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError, did_you_mean
from taskyard.contract.messages import Failure
from taskyard.runtime.requests import CallNext, Incoming, new_router
from taskyard_planner.api import (
    catalog_verb,
    erase_verb,
    mesh_verbs,
    outline_verb,
    pause_verbs,
    queued_verb,
    schedule_verbs,
    signal_verb,
    task_verbs,
    template_verbs,
    workflow_verbs,
)
from taskyard_planner.api.request import Handler, Request
from taskyard_planner.runtime.context import PlannerContext

VERBS = task_verbs.verbs | signal_verb.verbs | mesh_verbs.verbs | template_verbs.verbs | workflow_verbs.verbs
VERBS |= schedule_verbs.verbs | pause_verbs.verbs | erase_verb.verbs | outline_verb.verbs | catalog_verb.verbs
VERBS |= queued_verb.verbs

_PREFIX = "taskyard.control."
_REPLY_SECONDS = 20
_RESEND_SECONDS = 0.5
"""The same request to the same inbox after this long is a Client sending it again, and not one of a burst."""


def router(context: PlannerContext) -> NatsRouter:
    """One subscriber with a filter for each verb, since unknown verbs need an answer too."""

    under_way: dict[tuple[str, str, bytes], float] = {}

    async def reply_once(call_next: CallNext, message: Incoming) -> None:
        """Drop a resend of a request that is still under way. Its copies would slow a slow one until none ended."""
        key, now = (message.raw_message.subject, message.reply_to, message.body), time.monotonic()
        if message.reply_to and now - under_way.setdefault(key, now) > _RESEND_SECONDS:
            return
        try:
            await reply(call_next, message)
        finally:
            under_way.pop(key, None)

    async def reply(call_next: CallNext, message: Incoming) -> None:
        caller, verb = _address(message)
        request: Request[Any] | None = None
        try:
            request = await message.decode()
            async with asyncio.timeout(_REPLY_SECONDS):
                answer = await call_next(message)
        except TimeoutError:
            problem = f"The mesh did not see {verb} through in {_REPLY_SECONDS} s."
            answer = Failure(error=Error("unavailable", f"{problem} `taskyard doctor` names a service that is down."))
        except Exception as error:
            answer = Failure(error=context.node.explain(error))
        task_id, about = (request.task_id, request.about) if request else (None, None)
        correlation_id = (header(message.raw_message, subjects.CORRELATION_ID) or task_id or "")[:1024]
        await context.callers.reply(caller, message.reply_to, correlation_id, answer, about)

    def add(name: str | None, handler: Handler) -> None:
        kind = body_type(handler)

        async def matches(message: Incoming) -> bool:
            caller, verb = _address(message)
            return name is None or (verb == name and subjects.is_caller(caller))

        async def decode(message: Incoming) -> Request[Any]:
            return Request(context, _address(message)[0], message.raw_message, _read_body(message.body, kind))

        subscriber(handler, filter=matches, decoder=decode)

    routes = new_router(context.node, reply_once)
    subscriber = routes.subscriber(f"{_PREFIX}>", queue=context.node.name, no_reply=True)
    for name, handler in VERBS.items():
        add(name, handler)
    add(None, _unknown)
    return routes


def body_type(handler: Handler) -> Any:
    """The `Body` of a handler's `request: Request[Body]`."""
    return get_args(get_type_hints(handler)["request"])[0]


async def _unknown(request: Request[bytes]) -> None:
    known = f"Send to taskyard.control.<caller>.<verb>, with one of: {', '.join(VERBS)}."
    raise TaskyardError("not_found", f"There is no control subject {request.message.subject[:300]!r}. {known}")


def _address(message: Incoming) -> tuple[str, str]:
    caller, _, verb = message.raw_message.subject.removeprefix(_PREFIX).partition(".")
    return caller, verb


def _read_body(data: bytes, kind: Any) -> Any:
    """An empty body is `{}`. For a Struct, a null field is left out, and an unknown one is refused."""
    data = data.removeprefix(b"\xef\xbb\xbf").strip() or b"{}"
    if kind is bytes:
        return data
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        if kind == dict[str, Any]:
            return fields
        if unknown := next((key for key in fields if key not in kind.__struct_fields__), None):
            hint = did_you_mean(unknown, kind.__struct_fields__)
            raise TaskyardError("invalid_input", f"The request has the unknown field {unknown[:100]!r}.{hint}")
        if type(fields.get("task_id")) is int:
            fields["task_id"] = str(fields["task_id"])
        return msgspec.convert({key: value for key, value in fields.items() if value is not None}, kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise TaskyardError("invalid_input", f"The request cannot be read: {error}.") from None
