"""On a grown mesh, moves each agent to a step queue of its own, and back if one of its replicas cannot follow."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from nats.aio.msg import Msg

from taskyard.bus import partitions
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import UnavailableError
from taskyard.bus.step_queues import Notice, StepQueue
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import Replica
from taskyard.runtime.service import Node
from taskyard_planner.adapters.agents.roll_call import RollCalls
from taskyard_planner.adapters.upkeep.step_queues import create_own

log = logging.getLogger(__name__)

_LEASES_BETWEEN_CHECKS = 3
"""A replica that starts or reconnects brings a check on at once. A change to its account gives no such sign."""
_SETTLE_SECONDS = 0.1
"""In a cluster, a new subscription takes a moment to reach the other servers."""


class StepMoves:
    def __init__(self, node: Node, catalog: Catalog, roll_calls: RollCalls) -> None:
        self._node = node
        self._bus = node.bus
        self._catalog = catalog
        self._roll_calls = roll_calls
        self._warned: dict[str, str] = {}

    async def watch(self) -> None:
        changed, lease = asyncio.Event(), self._node.settings.lease_seconds
        self._catalog.on_change.add(changed.set)
        self._bus.on_reconnect.add(changed.set)
        while True:
            changed.clear()
            try:
                is_grown = (await partitions.in_use(self._bus)).size > 1
                if is_grown:
                    await self._move()
                pause = lease * _LEASES_BETWEEN_CHECKS if is_grown else None
            except TaskyardError as error:
                log.log(logging.DEBUG if isinstance(error, UnavailableError) else logging.WARNING, "Moves: %s", error)
                pause = lease / 4
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await changed.wait()

    async def _move(self) -> None:
        catalog = self._catalog
        # One that offers no tools for a while keeps its queue, so its replicas must still be told.
        obstacles = await self._check(sorted({*await catalog.agents(), *catalog.own_queues}))
        # A proof can be lost or late, so an agent is moved back only if it fails twice.
        if doubted := [agent for agent, obstacle in obstacles.items() if obstacle and agent in catalog.proved]:
            obstacles |= dict.fromkeys(doubted, "") | await self._check(doubted)
        for agent in [agent for agent in catalog.proved if catalog.is_forgotten(agent)]:
            await catalog.store_proved(agent, False)
        for agent, obstacle in obstacles.items():
            if catalog.is_forgotten(agent):
                continue
            if not obstacle and agent not in catalog.proved:
                obstacle = await self._try_to_create(agent)
            if obstacle and obstacle != self._warned.get(agent):
                log.warning("%s has no step queue of its own, and uses the shared one. %s", agent, obstacle)
            self._warned[agent] = obstacle
            if (is_proved := not obstacle) != (agent in catalog.proved):
                await catalog.store_proved(agent, is_proved)

    async def _try_to_create(self, agent: str) -> str:
        """Why NATS refused, if it did: an account may limit its number of streams."""
        try:
            await create_own(self._node, agent)
        except UnavailableError:
            raise
        except TaskyardError as error:
            return error.message
        return ""

    async def _check(self, agents: Sequence[str]) -> dict[str, str]:
        """Tell the replicas where to pull. For each agent that has any, give what keeps it from its own queue."""
        arrived: set[tuple[str, bytes]] = set()

        def note(message: Msg) -> None:
            if not message.reply:
                arrived.add((message.subject, message.data))

        proofs = (subject for agent in agents for subject in StepQueue(agent, True).proofs)
        subscriptions = [await self._bus.subscribe(subject, note) for subject in proofs]
        try:
            await asyncio.sleep(_SETTLE_SECONDS)
            for agent in agents:
                queue = await self._catalog.step_queue(agent)
                await self._bus.publish(subjects.step_queue(agent), encode(Notice(queue.is_own)))
            found = await self._roll_calls.replicas(agents)
        finally:
            await asyncio.gather(*map(self._bus.unsubscribe, subscriptions))
        obstacles: dict[str, str] = {}
        for agent, replicas in found.items():
            # One that is still starting has an instance and no version yet. The first release's have neither.
            if serving := [replica for replica in replicas if replica.version_id or not replica.instance]:
                obstacles[agent] = max(_obstacle(agent, replica, arrived) for replica in serving)
        return obstacles


def _obstacle(agent: str, replica: Replica, arrived: set[tuple[str, bytes]]) -> str:
    if all((subject, replica.instance.encode()) in arrived for subject in StepQueue(agent, True).proofs):
        return ""
    return "A replica runs an earlier release of Taskyard, or its account lacks a grant that `taskyard doctor` names."
