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
from taskyard_planner.runtime.context import Desk

log = logging.getLogger(__name__)


async def keep_recorded(desk: Desk) -> None:
    """Record each new owner as it appears, and log each tool that is newly kept out."""
    changed = asyncio.Event()
    desk.catalog.on_change.add(changed.set)
    desk.bus.on_reconnect.add(changed.set)
    logged: set[KeptOut] = set()
    while True:
        changed.clear()
        pause = desk.settings.lease_seconds
        try:
            await desk.catalog.record_owners()
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Owners: %s", error)
            pause = 0.5 if isinstance(error, UnavailableError) else pause
        before, logged = logged, set(desk.catalog.kept_out)
        for each in {each.agent: each for each in logged - before if not each.pinned}.values():
            log.warning("%s", each)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await changed.wait()


async def tell_kept_out(desk: Desk, message: Msg) -> None:
    """Answer an agent that asks which of its tools are kept out."""
    agent = message.subject.split(".")[2]
    if tool_requests.is_inbox_of(agent, message.reply):
        with contextlib.suppress(UnavailableError):
            await desk.catalog.tools()
            await desk.bus.publish(message.reply, encode(desk.catalog.kept_out_of(agent)))
