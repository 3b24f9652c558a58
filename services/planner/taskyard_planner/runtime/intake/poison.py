"""Gives up on a poison message, one that crashes planners, without blaming the other messages that they held.

A message that keeps coming back is a suspect. Its crash count is raised before it is handled, and cleared if the
planner lives for a lease. The higher the count, the fewer suspects are handled together, so the last try is made alone.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from taskyard.contract.errors import Error, TaskyardError
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import Arrival
from taskyard_planner.runtime.runner import SupersededError

_FREE_DELIVERIES = 2
_TOGETHER = {1: 1, 2: 32, 3: 1024}
"""How many suspects are tried at once, by the tries that they have left."""


class PoisonGuard:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._gates = {left: asyncio.Semaphore(size) for left, size in _TOGETHER.items()}

    async def run(
        self, arrival: Arrival, handle: Callable[[], Awaitable[None]], give_up: Callable[[Error], Awaitable[None]]
    ) -> None:
        """Call `handle`, or for a poison message `give_up`, which must end the task and acknowledge the message."""
        delivery = arrival.delivery
        if delivery.count <= _FREE_DELIVERIES:
            return await handle()
        context, most = self._context, self._context.settings.max_crashes
        crashes = await context.crashes.get(delivery.id)
        if 0 < crashes < most:
            # Planners may be dying in quick succession for another reason, so one crash a lease is counted at most.
            await asyncio.sleep(context.settings.lease_seconds)
        async with contextlib.AsyncExitStack() as place:
            if crashes and (gate := self._gates.get(most - crashes)):
                await place.enter_async_context(gate)
            if not await context.crashes.set(delivery.id, crashes + 1):
                await place.aclose()
                return await handle()  # With a full disk, acknowledging it may be what makes room.
            if crashes < most:
                return await self._try(delivery.id, handle, place)
            reason = f"Planners stopped {most} times while they held this task, so it was given up"
            error = Error("tool_failed", f"{reason} (TASKYARD_MAX_CRASHES). `taskyard dead-letters` shows it.")
            if crashes == most:
                return await give_up(error)
            # Even ending the task crashed a planner, so nothing of it is read.
            await context.queues.dead_letter(error.message, arrival.caller, body={"message": delivery.id})
            return await delivery.ack()

    async def _try(self, message: str, handle: Callable[[], Awaitable[None]], place: contextlib.AsyncExitStack) -> None:
        async def clear_count(after: float) -> None:
            await asyncio.sleep(after)
            await self._context.crashes.set(message, 0)
            await place.aclose()  # Only now, since the next suspect may be the one that crashes.

        clearing = asyncio.create_task(clear_count(self._context.settings.lease_seconds))
        counts_as_crash = False
        try:
            await handle()
        except SupersededError:
            raise
        except Exception as error:
            # What waits for a newer planner is `unavailable`, and is no fault of the message.
            counts_as_crash = not (isinstance(error, TaskyardError) and error.code == "unavailable")
            raise
        finally:
            if clearing.cancel() and not counts_as_crash:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await clear_count(0)
