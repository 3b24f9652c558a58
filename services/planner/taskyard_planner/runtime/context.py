"""What all the tasks in one planner share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from taskyard.runtime.service import Node
from taskyard_planner.adapters import ports
from taskyard_planner.adapters.agents.backlogs import Backlogs
from taskyard_planner.adapters.agents.notes import HeardNotes
from taskyard_planner.adapters.agents.roll_call import RollCalls
from taskyard_planner.adapters.erasure.removal import Stores
from taskyard_planner.adapters.limits.pauses import PauseStore
from taskyard_planner.adapters.limits.priorities import PriorityNotices
from taskyard_planner.adapters.limits.tickets import TicketStore
from taskyard_planner.adapters.recent_journals import RecentJournals
from taskyard_planner.adapters.roster import Roster
from taskyard_planner.adapters.stores.blobs import BlobStore
from taskyard_planner.adapters.stores.catalog import IndexedCatalog
from taskyard_planner.adapters.stores.crashes import CrashCounts
from taskyard_planner.adapters.stores.health import HealthStore
from taskyard_planner.adapters.stores.ledgers import LedgerStore
from taskyard_planner.adapters.stores.retries import RetryStore
from taskyard_planner.adapters.stores.threads import ThreadStore
from taskyard_planner.engine.inputs import Input, Limits
from taskyard_planner.runtime.wakeup import Wakeup

_LARGE_INPUTS_AT_ONCE = 2


@dataclass(kw_only=True)
class PlannerContext:
    """The runtime's only way to the outside. `service.connect` makes one."""

    node: Node
    journals: ports.Journals
    recent: RecentJournals
    queues: ports.Queues
    agents: ports.Agents
    router: ports.Router
    scoper: ports.Scoper
    callers: ports.Callers
    catalog: IndexedCatalog
    blobs: BlobStore
    health: HealthStore
    ledgers: LedgerStore
    threads: ThreadStore
    retries: RetryStore
    crashes: CrashCounts
    roster: Roster
    roll_calls: RollCalls
    backlogs: Backlogs
    notes: HeardNotes
    tickets: TicketStore
    pauses: PauseStore
    priorities: PriorityNotices
    erasable: Stores

    def __post_init__(self) -> None:
        self.settings = settings = self.node.settings
        self.limits = Limits(**{name: getattr(settings, name) for name in Limits.__struct_fields__})
        self.offers: dict[str, Callable[[Input], Awaitable[None]]] = {}
        """`TaskRunner.offer` for each task that runs here, by its journal's subject."""
        self.attempts_out = self.backlogs.attempts_out
        self.passed_on: dict[tuple[str, ...], dict[Wakeup, None]] = {}
        """By agent, tool and the versions that fit: the attempts that pause as none of those is free, oldest first."""
        self.large_inputs = asyncio.Semaphore(_LARGE_INPUTS_AT_ONCE)
        """Held while a large input is filled in and sent, so that memory does not grow with the number of steps."""
