"""The planner: its queues, its subjects and its chores."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from nats.aio.msg import Msg

from taskyard.bus import streams
from taskyard.bus.queue import Queue
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.runtime.service import Node, Service
from taskyard_planner.adapters.telemetry import metrics
from taskyard_planner.adapters.upkeep import expiry, leftovers, ownership
from taskyard_planner.api import asks
from taskyard_planner.api.control import Control
from taskyard_planner.runtime import tool_requests
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.tasks import Intake

_FINISH_SECONDS = 2.0
"""How long a planner that is stopping lets quick tasks end. It hands over the rest."""
_WAKE_SLOTS = 1_000_000
"""In effect unbounded: a cancel or a sub-task must get through to a planner that is full."""


@contextlib.asynccontextmanager
async def _serve(node: Node) -> AsyncIterator[None]:
    bus, settings = node.bus, node.settings
    context = PlannerContext(node)
    intake = Intake(context)

    async def create_queue(stream: str) -> None:
        await streams.create_streams(bus, settings)
        await retry(partial(streams.create_consumer, bus, settings, stream, node.name))

    await streams.create_streams(bus, settings)
    await retry(partial(expiry.erase_lasting_replies, bus))
    await streams.create_streams(bus, settings, update=True)
    await context.start()
    metrics.start(context)
    consumers = []
    for stream, handle, slots in (
        (streams.TASKS, intake.task, settings.max_held_tasks),
        (streams.WAKE, intake.wake, _WAKE_SLOTS),
    ):
        await retry(partial(streams.create_consumer, bus, settings, stream, node.name))
        create = partial(create_queue, stream)
        consumers.append(
            Queue(bus, stream, node.name, handle, slots=slots, lease=settings.lease_seconds, create=create)
        )
        consumers[-1].start()
    node.spawn(expiry.keep_step_queues(context))
    node.spawn(ownership.keep_recorded(context))
    node.spawn(leftovers.sweep(context))
    node.spawn(expiry.expire_tasks(context))
    await node.listen("taskyard.ask.>", partial(asks.queue, context))
    await node.listen(subjects.still_out("*"), partial(tool_requests.say_if_still_out, bus))
    await node.listen(subjects.kept_out("*"), partial(ownership.tell_kept_out, context))
    await node.listen(subjects.tool_names("*"), partial(_name_tools, context))
    await node.listen("taskyard.control.>", Control(context).handle)
    try:
        yield
    finally:
        await asyncio.gather(*(consumer.stop_pulling() for consumer in consumers))
        await asyncio.gather(*(consumer.drain(min(_FINISH_SECONDS, settings.drain_seconds)) for consumer in consumers))


async def _name_tools(context: PlannerContext, message: Msg) -> None:
    if tool_requests.is_inbox_of(message.subject.split(".")[2], message.reply):
        names = {name for tool in await context.catalog.tools() for name in (tool.name, *tool.capabilities)}
        await context.bus.publish(message.reply, encode(sorted(names)))


service = Service("planner", _serve)
