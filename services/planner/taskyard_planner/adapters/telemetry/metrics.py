"""The planner's metrics. They come from facts as they are stored, so a replay or a takeover counts nothing again."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.contract import subjects
from taskyard.journal import facts
from taskyard.journal.state import Entry, State
from taskyard.journal.step_state import WorkflowStep
from taskyard.runtime.service import Node
from taskyard_planner.adapters.agents.backlogs import Backlogs
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.limits.pauses import PauseStore
from taskyard_planner.adapters.telemetry import endings

if TYPE_CHECKING:
    from taskyard.telemetry.metrics import Metrics, Readings

_DENIALS = ("denied", "blocked", "over_budget")
"""A tool whose circuit breaker is open is skipped with the same fact, and another code."""
_CALLS_AT_ONCE = 32


def start(node: Node, catalog: Catalog, backlogs: Backlogs) -> None:
    if metrics := node.metrics:
        metrics.expect_tasks()
        metrics.backlog_of = backlogs.of_agent
        metrics.readers += [
            partial(_task_backlog, backlogs),
            partial(_step_backlog, backlogs, catalog, metrics),
            partial(_audit_lag, node.bus),
            partial(_pending_erasures, node.bus),
        ]


def watch_limits(node: Node, waiting: Callable[[], Counter[tuple[str, str]]], pauses: PauseStore) -> None:
    """`waiting` counts the queued steps, by agent and tool."""

    async def read(metrics: "Metrics") -> "Readings":
        queued = Counter(metrics.agent(agent) for agent, _ in waiting().elements())
        paused = Counter(metrics.agent(each.agent) for each in (await pauses.read()).paused)
        return {"queued_steps": queued, "paused": paused}

    if node.metrics:
        node.metrics.readers.append(partial(read, node.metrics))


def record(node: Node, state: State, entries: Sequence[Entry]) -> None:
    """Count facts that this planner has just appended."""
    for at, fact in entries:
        if isinstance(fact, facts.Finish):
            node.count(failed=fact.status == "failed")
        if node.metrics:
            _measure(node.metrics, state, at, fact)
            _measure_endings(node.metrics, state, at, fact)


def record_rejection(node: Node) -> None:
    node.count(failed=False)
    if node.metrics:
        node.metrics.tasks.labels("rejected").inc()


def _measure(metrics: "Metrics", state: State, at: float, fact: facts.Fact) -> None:
    match fact:
        case facts.Start():
            metrics.queue_wait.labels("planner").observe(max(0.0, at - fact.queued_at))
            if fact.retry_of and not fact.parent:
                metrics.task_retries.labels("rerun" if fact.rerun else "retry").inc()
        case facts.Dispatch() if fact.agent:
            step = state.steps[fact.step]
            goes_on = isinstance(step, WorkflowStep) and fact.attempt - 1 in step.suspensions
            metrics.retries.labels(metrics.agent(fact.agent)).inc(
                fact.attempt - state.tool_steps[step.id].returned > 1 and not goes_on
            )
        case facts.Observe():
            began, tool = state.steps[fact.step].attempts[fact.attempt - 1]
            # A sub-task has counted its own steps, and a tool that the caller runs counts as a wait.
            if tool and not tool.is_run_by_caller:
                agent = metrics.agent(tool.agent)
                metrics.steps.labels(agent, "ok" if fact.success else "error").inc()
                metrics.step_seconds.labels(agent).observe(max(0.0, at - began))
                if fact.spent:
                    _spend(metrics, agent, fact.spent.usd, fact.spent.tokens)
        case facts.Deny() if fact.error.code in _DENIALS:
            metrics.denials.labels(fact.error.code).inc()
        case facts.ApprovalDecided(approved=False):
            metrics.denials.labels("refused" if fact.by else "expired").inc()
        case facts.NotTaken():
            metrics.steps_not_taken.inc()
        case facts.LoopBegan():
            metrics.loop_items.labels("not_taken").inc(len(fact.not_taken))
        case facts.Finish():
            metrics.signals.labels("unread").inc(len(state.mailbox.unread))
            metrics.tasks.labels(fact.status).inc()
            metrics.task_seconds.labels(fact.status).observe(max(0.0, at - state.start.queued_at))
            for step in state.tool_steps.values():
                if step.abandoned and step.tool:
                    _spend(metrics, metrics.agent(step.tool.agent), step.tool.cost_usd, step.tool.cost_tokens)


def _measure_endings(metrics: "Metrics", state: State, at: float, fact: facts.Fact) -> None:
    ended = endings.ended_steps(state, fact)
    for wait in endings.ended_waits(state, at, fact, ended):
        metrics.waits.labels(wait.kind, wait.outcome).inc()
        metrics.wait_seconds.labels(wait.kind).observe(max(0.0, at - wait.began_at))
        metrics.signals.labels("taken").inc(wait.outcome == "received")
    for step in ended:
        if step.undoes:
            metrics.undos.labels(str(step.outcome)).inc()
        elif step.loop:
            metrics.loop_items.labels(endings.item_outcome(step)).inc()


def _spend(metrics: "Metrics", agent: str, usd: float, tokens: int) -> None:
    metrics.usd.labels(agent).inc(max(0.0, usd))
    metrics.tokens.labels(agent).inc(max(0, tokens))


async def _task_backlog(backlogs: Backlogs) -> "Readings":
    return {"task_backlog": await backlogs.of_service("planner") or 0}


async def _step_backlog(backlogs: Backlogs, catalog: Catalog, metrics: "Metrics") -> "Readings":
    """From the agents' consumers, which planners keep whether or not a replica runs."""
    backlog: Counter[str] = Counter()
    agents, held_back = await catalog.agents(), backlogs.held_back()
    for first in range(0, len(agents), _CALLS_AT_ONCE):
        some = agents[first : first + _CALLS_AT_ONCE]
        found = await asyncio.gather(*map(backlogs.queued_steps, some))
        for agent, steps in zip(some, found, strict=True):
            backlog[metrics.agent(agent)] += (steps or 0) + held_back[agent]
    return {"step_backlog": backlog}


async def _audit_lag(bus: Bus) -> "Readings":
    """How far the audit is behind the journal. Planners report it, since it matters most when no auditor runs."""
    behind = [await _behind(bus, partition.journal) for partition in (await partitions.in_use(bus)).partitions]
    return {"audit_backlog": sum(backlog for backlog, _ in behind), "audit_lag_seconds": max(lag for _, lag in behind)}


async def _behind(bus: Bus, stream: str) -> tuple[int, float]:
    """How many of one partition's messages are not sealed yet, and the age of the oldest."""
    backlog, floor = await _consumer(bus, stream, "auditor")
    if floor is None:
        backlog = (await jetstream.call(bus, f"STREAM.INFO.{stream}"))["state"]["messages"]
    oldest = await jetstream.get_next(bus, stream, subjects.JOURNALS, floor or 0) if backlog else None
    return backlog, max(0.0, now() - oldest.nanoseconds / 1e9) if oldest else 0.0


async def _consumer(bus: Bus, stream: str, name: str) -> tuple[int, int | None]:
    """Its backlog, and the sequence up to which all is acknowledged. That is None if it does not exist yet."""
    try:
        info = await jetstream.call(bus, f"CONSUMER.INFO.{stream}.{name}")
    except jetstream.RefusedError:
        return 0, None
    return info["num_pending"] + info["num_ack_pending"], info["ack_floor"]["stream_seq"]


async def _pending_erasures(bus: Bus) -> "Readings":
    info = await jetstream.call(bus, f"STREAM.INFO.{streams.bucket_stream(streams.ERASURES)}")
    return {"erasures_pending": info["state"]["messages"]}
