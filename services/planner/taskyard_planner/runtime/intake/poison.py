"""Bounds how often one message may crash planners, without blaming the others that they held.

A message that keeps coming back gets a mark before it is handled, and loses its marks if the planner lives a lease.
The more marks, the fewer are tried together, so that the last try is made alone.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable

from taskyard.agent.claims import Claim
from taskyard.bus import dead_letters, jetstream
from taskyard.bus.queue import Delivery
from taskyard.contract.errors import Error, TaskyardError
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.runner import SupersededError

_FREE_DELIVERIES = 2
_TOGETHER = {1: 1, 2: 32, 3: 1024}
"""How many suspects are tried at once, by the tries that they have left."""


class PoisonGuard:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._gates = {left: asyncio.Semaphore(size) for left, size in _TOGETHER.items()}

    async def run(
        self, delivery: Delivery, handle: Callable[[], Awaitable[None]], give_up: Callable[[Error], Awaitable[None]]
    ) -> None:
        """`give_up` ends the task and acknowledges the message, in place of `handle`."""
        if delivery.count <= _FREE_DELIVERIES:
            return await handle()
        context, most = self._context, self._context.settings.max_crashes
        key = hashlib.sha256(delivery.id.encode()).hexdigest()[:32]
        marks = Claim(context.bus, context.node.name, key, context.settings.claim_seconds)
        so_far = await marks.tries()
        async with contextlib.AsyncExitStack() as place:
            if so_far and (gate := self._gates.get(most - so_far)):
                await place.enter_async_context(gate)
            try:
                await marks.set_tries(so_far + 1, wait_for_room=False)
            except jetstream.NoRoomError:
                await place.aclose()
                return await handle()  # With a full disk, acknowledging it may be what makes room.
            if so_far < most:
                return await self._try(handle, marks, place)
            reason = f"Planners stopped {most} times while they held this task, so it was given up"
            error = Error("tool_failed", f"{reason} (TASKYARD_MAX_CRASHES). `taskyard dead-letters` shows it.")
            if so_far == most:
                return await give_up(error)
            # Even ending the task is fatal, so nothing of it is read.
            caller = delivery.message.subject.rpartition(".")[2]
            await dead_letters.keep(
                context.bus, context.node.name, error.message, caller, "", body={"message": delivery.id}
            )
            return await delivery.ack()

    async def _try(self, handle: Callable[[], Awaitable[None]], marks: Claim, place: contextlib.AsyncExitStack) -> None:
        async def acquit(after: float) -> None:
            await asyncio.sleep(after)
            with contextlib.suppress(jetstream.NoRoomError):
                await marks.set_tries(0, wait_for_room=False)
            await place.aclose()  # Only now, since the next suspect may be the one that crashes.

        survived = asyncio.create_task(acquit(self._context.settings.lease_seconds))
        guilty = False
        try:
            await handle()
        except SupersededError:
            raise
        except Exception as error:
            # A journal in a newer format is `unavailable`, and waits for a newer planner.
            guilty = not (isinstance(error, TaskyardError) and error.code == "unavailable")
            raise
        finally:
            if survived.cancel() and not guilty:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await acquit(0)
