"""Records who owns each capability, so that ownership does not depend on the order in which agents restart."""

import asyncio
import contextlib
import logging

from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import TaskyardError
from taskyard.contract.ownership import KeptOut
from taskyard.runtime.service import Node

log = logging.getLogger(__name__)


async def keep_recorded(node: Node, catalog: Catalog) -> None:
    """Record each new owner as it appears, and log each tool that is newly kept out."""
    changed = asyncio.Event()
    catalog.on_change.add(changed.set)
    node.bus.on_reconnect.add(changed.set)
    logged: set[KeptOut] = set()
    while True:
        changed.clear()
        pause = node.settings.lease_seconds
        try:
            await catalog.record_owners()
        except TaskyardError as error:
            log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Owners: %s", error)
            pause = 0.5 if isinstance(error, UnavailableError) else pause
        before, logged = logged, set(catalog.kept_out)
        for each in {each.agent: each for each in logged - before if not each.pinned}.values():
            log.warning("%s", each)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await changed.wait()
