"""The planner as a service: wires the runtime to its adapters, and starts its queues, subjects and upkeep."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from taskyard.bus import streams
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.runtime import requests
from taskyard.runtime.service import Node, Service
from taskyard_planner.adapters.agents import questions
from taskyard_planner.adapters.agents.attempts import NatsAgents
from taskyard_planner.adapters.agents.backlogs import Backlogs
from taskyard_planner.adapters.agents.inbox import Inbox
from taskyard_planner.adapters.agents.notes import HeardNotes
from taskyard_planner.adapters.agents.roll_call import RollCalls
from taskyard_planner.adapters.callers import NatsCallers
from taskyard_planner.adapters.clients import RouterClient, ScoperClient
from taskyard_planner.adapters.erasure import orders, removal
from taskyard_planner.adapters.journals import NatsJournals
from taskyard_planner.adapters.limits.pauses import PauseStore
from taskyard_planner.adapters.limits.priorities import PriorityNotices
from taskyard_planner.adapters.limits.tickets import TicketStore
from taskyard_planner.adapters.pulled_queues import PulledQueues
from taskyard_planner.adapters.queues import NatsQueues
from taskyard_planner.adapters.recent_journals import RecentJournals
from taskyard_planner.adapters.roster import Roster
from taskyard_planner.adapters.stores.blobs import BlobStore
from taskyard_planner.adapters.stores.catalog import IndexedCatalog
from taskyard_planner.adapters.stores.crashes import CrashCounts
from taskyard_planner.adapters.stores.health import HealthStore
from taskyard_planner.adapters.stores.ledgers import LedgerStore
from taskyard_planner.adapters.stores.retries import RetryStore
from taskyard_planner.adapters.stores.threads import ThreadStore
from taskyard_planner.adapters.telemetry import metrics
from taskyard_planner.adapters.upkeep import expiry, leftovers, ownership, step_queues, versions
from taskyard_planner.adapters.upkeep.step_moves import StepMoves
from taskyard_planner.api import asks, control
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.liveness import Liveness
from taskyard_planner.runtime.intake.tasks import TaskIntake
from taskyard_planner.runtime.intake.wakes import WakeIntake
from taskyard_planner.runtime.limiter import Limiter
from taskyard_planner.schedules import runs
from taskyard_planner.schedules.timers import Timers

_FINISH_SECONDS = 2.0
"""How long a planner that is stopping lets quick tasks end. It hands over the rest."""


@contextlib.asynccontextmanager
async def _serve(node: Node) -> AsyncIterator[None]:
    # `taskyard partitions` looks for planners on this subject, so one listens there before it reads the layout.
    await node.bus.subscribe(subjects.NUDGE, lambda _: None)
    await streams.create_streams(node.bus, node.settings)
    await retry(partial(expiry.erase_lasting_replies, node.bus))
    await streams.create_streams(node.bus, node.settings, update=True)
    context = await connect(node)
    metrics.start(node, context.catalog, context.backlogs)
    node.spawn(context.backlogs.share())
    async with running_tasks(context):
        node.spawn(step_queues.keep_consumers(node, context.catalog))
        node.spawn(StepMoves(node, context.catalog, context.roll_calls).watch())
        node.spawn(ownership.keep_recorded(node, context.catalog))
        node.spawn(leftovers.sweep(node, context.catalog))
        node.spawn(expiry.expire_tasks(node))
        await Timers(context).start()
        node.spawn(orders.finish_pending(context.erasable))
        await versions.serve(node, context.catalog, context.roll_calls)
        await questions.serve(node, context.catalog)
        await node.listen("taskyard.ask.>", partial(asks.queue, context))
        await requests.serve(node, control.router(context))
        yield


async def connect(node: Node) -> PlannerContext:
    """Give each port its adapter, on the node's bus."""
    bus, settings = node.bus, node.settings
    catalog, inbox, journals, notes = IndexedCatalog(bus), Inbox(bus), NatsJournals(bus), HeardNotes(bus)
    for subscriber in (catalog, inbox, journals, notes):
        await subscriber.start()
    backlogs = Backlogs(bus, catalog, inbox.id, settings.max_sent_steps)
    roll_calls = RollCalls(bus, inbox, catalog, backlogs, demo=settings.demo)
    queues, callers, threads = NatsQueues(bus), NatsCallers(bus), ThreadStore(bus)
    return PlannerContext(
        node=node,
        journals=journals,
        recent=RecentJournals(bus),
        queues=queues,
        agents=NatsAgents(bus, inbox, catalog, roll_calls, settings.claim_seconds),
        router=RouterClient(bus, catalog, settings.max_sent_steps),
        scoper=ScoperClient(bus, settings.max_sent_steps),
        callers=callers,
        catalog=catalog,
        blobs=BlobStore(bus),
        health=HealthStore(bus, settings.cool_seconds),
        ledgers=LedgerStore(bus),
        threads=threads,
        retries=RetryStore(bus),
        crashes=CrashCounts(bus, settings.claim_seconds),
        roster=Roster(node),
        roll_calls=roll_calls,
        backlogs=backlogs,
        notes=notes,
        tickets=TicketStore(bus, catalog, settings.max_value_bytes),
        pauses=PauseStore(bus),
        priorities=PriorityNotices(node),
        erasable=removal.Stores(node, queues, callers, threads),
    )


@contextlib.asynccontextmanager
async def running_tasks(context: PlannerContext) -> AsyncIterator[None]:
    """Run tasks and wakes, and give queued steps their turns. On the way out, hand back what is unfinished."""
    node, settings = context.node, context.settings
    tasks = TaskIntake(context)
    queues = PulledQueues(node, partial(runs.admit, context, tasks), WakeIntake(context, tasks).handle)
    await queues.open()
    # It is on the roster for as long as it may hold a message, or another planner would hand that back.
    async with Liveness(context).watching(queues.held):
        queues.start()
        limiter = Limiter(context)
        limiting = node.spawn(limiter.run())
        metrics.watch_limits(node, limiter.waiting, context.pauses)
        try:
            yield
        finally:
            limiting.cancel()
            await limiter.resign()
            await queues.stop(min(_FINISH_SECONDS, settings.drain_seconds))


service = Service("planner", _serve)
