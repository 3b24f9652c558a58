"""Records who owns each capability, so that the order of later restarts does not count."""

import asyncio
import contextlib
import logging

from nats.aio.msg import Msg

from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.ownership import KeptOut
from taskyard_planner.runtime import tool_requests
from taskyard_planner.runtime.context import PlannerContext

log = logging.getLogger(__name__)


async def keep_recorded(context: PlannerContext) -> None:
    """Record each new owner as it appears, and log each tool that is newly kept out."""
    changed = asyncio.Event()
    context.catalog.on_change.add(changed.set)
    context.bus.on_reconnect.add(changed.set)
    logged: set[KeptOut] = set()
    while True:
        changed.clear()
        pause = context.settings.lease_seconds
        try:
            await context.catalog.record_owners()
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Owners: %s", error)
            pause = 0.5 if isinstance(error, UnavailableError) else pause
        before, logged = logged, set(context.catalog.kept_out)
        for each in {each.agent: each for each in logged - before if not each.pinned}.values():
            log.warning("%s", each)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await changed.wait()


async def tell_kept_out(context: PlannerContext, message: Msg) -> None:
    """Answer an agent that asks which of its tools are kept out."""
    agent = message.subject.split(".")[2]
    if tool_requests.is_inbox_of(agent, message.reply):
        with contextlib.suppress(UnavailableError):
            await context.catalog.tools()
            await context.bus.publish(message.reply, encode(context.catalog.kept_out_of(agent)))
