"""Which replicas are up, and how much work waits for each service."""

import asyncio
import contextlib
import uuid
from typing import Any

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import Replica, RollCall, encode
from taskyard_planner.runtime.context import PlannerContext

_ANSWER_SECONDS = 0.4
_SILENT_SECONDS = 2.0
_SHOWN = ("replica", "notes", "handled", "errors")
_MESH = {"planner": streams.TASKS, "router": None, "scoper": None, "auditor": streams.JOURNAL, "gateway": None}


async def roll_call(context: PlannerContext) -> dict[str, Any]:
    queues = _MESH | {agent: streams.STEPS for agent in await context.catalog.agents() if agent not in _MESH}
    replicas: dict[str, list[dict[str, Any]]] = {name: [] for name in queues}

    def present(message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            replica = msgspec.structs.asdict(msgspec.json.decode(message.data, type=Replica))
            replicas[message.subject.split(".")[2]].append({name: replica[name] for name in _SHOWN})

    call = RollCall(inbox=context.inbox, key=uuid.uuid4().hex)
    with contextlib.ExitStack() as stack:
        for name in queues:
            context.listen(subject := subjects.reply(name, call.inbox, call.key), present)
            stack.callback(context.stop_listening, subject, present)
        await context.bus.publish(subjects.ROLL_CALL, encode(call))
        await asyncio.sleep(_ANSWER_SECONDS)
    services = [
        {"name": name, "replicas": replicas[name], "backlog": await _backlog(context, stream, name)}
        for name, stream in queues.items()
        if replicas[name] or name != "gateway"  # A mesh is whole without one.
    ]
    kept_out = [tool for name in queues for tool in context.catalog.kept_out_of(name)]
    return {"services": services, "demo": context.settings.demo, "kept_out": kept_out}


async def find_replica(context: PlannerContext, service: str) -> bool:
    """Whether any replica of a service answers a roll call. It raises if the planner could not have heard one."""
    answered, reconnects = asyncio.Event(), context.bus.reconnects
    call = RollCall(inbox=context.inbox, key=uuid.uuid4().hex)

    def present(_: Msg) -> None:
        answered.set()

    context.listen(subject := subjects.reply(service, call.inbox, call.key), present)
    try:
        await context.bus.publish(subjects.ROLL_CALL, encode(call))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_SECONDS):
                await answered.wait()
    finally:
        context.stop_listening(subject, present)
    if not answered.is_set() and (reconnects != context.bus.reconnects or not context.bus.nats.is_connected):
        raise UnavailableError("The connection to NATS was lost during a roll call.")
    return answered.is_set()


async def _backlog(context: PlannerContext, stream: str | None, consumer: str) -> int | None:
    if stream is None:
        return None
    try:
        info = await jetstream.call(context.bus, f"CONSUMER.INFO.{stream}.{consumer}")
    except TaskyardError:
        return None
    return int(info["num_pending"] + info["num_ack_pending"])
