"""One chaos run: load and faults together, and then the evidence."""

import asyncio
import contextlib
import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

from taskyard.bus import jetstream, partitions, step_queues, streams
from taskyard.bus.retry import retry
from tests.chaos.check import Evidence, Violation, check, unknown_marks
from tests.chaos.disk import Disk
from tests.chaos.errands import Errand, check_errands
from tests.chaos.faults import Striker
from tests.chaos.fleet import CONCURRENCY, Fleet
from tests.chaos.limits import Queueing, check_limits
from tests.chaos.orders import check_orders
from tests.chaos.schedules import Ticking, check_schedules
from tests.chaos.workload import Load

_FAULTS_AT_ONCE = 3
_CALLERS = 3
_DISK_MEGABYTES = 4096


@dataclass
class Report:
    figures: dict
    violations: list[Violation]

    @property
    def rules(self):
        return {violation.rule for violation in self.violations}

    def __str__(self):
        lines = [f"{name:<24}{value}" for name, value in self.figures.items()]
        for rule in sorted(self.rules):
            details = [violation.detail for violation in self.violations if violation.rule == rule]
            lines += [f"BROKEN: {rule} ({len(details):,})", *(f"  {detail[:300]}" for detail in details[:5])]
        return "\n".join(lines)


async def run(folder, jobs, faults, *, nodes=1, broken=None, patience=60, say=lambda _: None):
    """A task counts as lost once the faults are over and none has ended for `patience` seconds."""
    fills = any(fault.kind == "fill" for fault in faults)
    with (
        Disk.new(folder / "disk.img", _DISK_MEGABYTES) if fills else contextlib.nullcontext() as disk,
        Fleet(folder, nodes=nodes, broken=broken, disk=disk) as fleet,
    ):
        await fleet.start_all()
        async with contextlib.AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(fleet.client(f"caller-{n}")) for n in range(_CALLERS + 1)]
            bus = clients.pop()._bus
            await _until_routable(clients[0])
            load, striker, began = Load(clients, jobs, disk_fills=fills), Striker(fleet, bus), time.monotonic()
            stack.callback(load.stop)
            ticking = Ticking(await stack.enter_async_context(fleet.client("clock")))
            await ticking.start()
            stack.callback(ticking.cancel)
            queueing = Queueing(clients[0], await stack.enter_async_context(fleet.client("local")))
            queueing.start()
            stack.callback(queueing.cancel)
            under_load = await _strike_all(faults, striker, load, len(jobs), patience, say)
            all_ended = await load.finish(patience)
            seconds = time.monotonic() - began
            if not all_ended:
                patience = 0  # The run has failed, and its queues will not empty.
            await asyncio.gather(ticking.finish(patience), queueing.finish(patience))
            mishaps = [*striker.bad_exits, *await _settle(bus, patience), *(f"{name} died" for name in fleet.dead())]
            journal = await _read_journal(bus)
        export = await asyncio.to_thread(fleet.command, "audit", "export", "--data", fleet.data)
        verify = await asyncio.to_thread(fleet.command, "audit", "verify", "--data", fleet.data)
        audit = [json.loads(line) for line in export.stdout.split("\n")[:-1]]
        ledger = fleet.ledger()
        effects = [line for line in ledger if line["what"] == "effect"]
    evidence = Evidence(
        load.answers,
        effects,
        journal,
        audit,
        verify.returncode == 0,
        striker.struck_agents,
        CONCURRENCY,
        mishaps,
        load.retries,
    )
    errands = [told for told in load.orders if isinstance(told.order, Errand)]
    orders = [told for told in load.orders if not isinstance(told.order, Errand)]
    figures = {
        "tasks": f"{len(jobs):,} in {seconds:.0f} s",
        "results": _tally(_ending(load.answers[job.task_id]) for job in jobs if job.task_id in load.answers),
        "retries": _tally(_ending(load.answers[task_id]) for task_id in load.retries),
        "orders, with retries": _tally(_ending([told.result] if told.result else []) for told in orders),
        "workflows, with retries": _tally(_ending([told.result] if told.result else []) for told in errands),
        "workflows let go": _tally(event["data"]["reason"] for event in journal if event["type"] == "taskyard.suspend"),
        "undos in the ledger": sum(line["what"] == "unbooked" for line in ledger),
        "signals": _tally(answers[0] for told in load.orders for answers in told.signals.values() if answers),
        "ticks of schedules": _tally(ticking.tally()),
        "steps that queued": _tally(_ending([result] if result else []) for result in queueing.results.values()),
        "faults": f"{len(faults)}, {under_load} with tasks in flight: {_tally(fault.kind for fault in faults)}",
        "takeovers": f"{sum(event['type'] == 'taskyard.takeover' for event in journal):,}",
        "effects in the ledger": f"{len(effects):,}",
        "effects repeated": len(effects) - len({effect["mark"] for effect in effects}),
        "flows deployed again": striker.flows_interrupted,
        "overloaded": load.overloaded,
        "outcome_unknown": f"{len(unknown_marks(evidence))}, from {len(striker.struck_agents)} agents killed or frozen",
        "events in the audit": f"{len(audit):,}",
    }
    facts = ledger, journal, striker.struck_agents
    violations = [*check(evidence), *check_orders(orders, *facts), *check_errands(errands, *facts)]
    violations += check_limits(queueing.results, ledger, striker.struck_agents)
    return Report(figures, [*violations, *check_schedules(ticking.seen.values(), *facts, disk_fills=fills)])


async def _until_routable(client):
    async with asyncio.timeout(60):
        while True:
            if (await client.ask({"steps": [{"capability": "look", "input": {"seconds": 0}}]})).status == "completed":
                return


async def _strike_all(faults, striker, load, jobs, patience, say):
    """Each fault comes just after its share of the tasks. Faults overlap, unless they have one target."""
    places, targets, under_load = asyncio.Semaphore(_FAULTS_AT_ONCE), defaultdict(asyncio.Lock), 0

    async def strike(fault):
        try:
            await striker.strike(fault)
        finally:
            for target in fault.holds:
                targets[target].release()
            places.release()

    async with asyncio.TaskGroup() as group:
        for n, fault in enumerate(faults, 1):
            await places.acquire()
            for target in fault.holds:
                await targets[target].acquire()
            while load.held_back and not load.stalled(patience):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            share = jobs * n // len(faults)
            # Half of a full disk's share is kept back, to arrive while it is full.
            load.release(share - jobs // len(faults) // 2 if fault.kind == "fill" else share)
            await asyncio.sleep(0.01 + fault.dice * 0.3)
            if fault.kind == "fill":
                await load.until_one_ends(patience)  # The mesh is then in the middle of its work.
            under_load += load.in_flight > 0
            say(f"{n:>4} {fault.kind} {fault.target}, with {load.in_flight} tasks in flight and {load.ended:,} done")
            group.create_task(strike(fault))
            await asyncio.sleep(0)  # The fault begins.
            load.release(share)
    return under_load


async def _settle(bus, patience):
    """Wait for the queues to empty and the audit to catch up, and name what does not."""
    give_up = time.monotonic() + patience
    while True:
        left = []
        for stream, consumer in await _consumers(bus):
            try:
                info = await retry(partial(jetstream.call, bus, f"CONSUMER.INFO.{stream}.{consumer}"))
            except jetstream.RefusedError:
                left.append(f"{stream} has no consumer")
            else:
                count = info["num_pending"] + info["num_ack_pending"]
                if count and stream.startswith(streams.WAKE):
                    left += [f"{stream} still has {wake}" for wake in await _wakes_left(bus, stream)]
                elif count:
                    left.append(f"{stream} still has {count} messages for {consumer}")
        if not left or time.monotonic() > give_up:
            return left
        await asyncio.sleep(0.2)


async def _wakes_left(bus, stream):
    """The queued wakes, but for timers that are not due.

    The consumer's count will not do: a server that is killed just after a timer is deleted goes on counting it.
    """
    left, sequence = [], 0
    while found := await retry(partial(jetstream.get_next, bus, stream, ">", sequence)):
        sequence, wake = found.sequence, json.loads(found.body)
        if wake["kind"] != "timer" or wake["at"] <= time.time():
            left.append(wake)
    return left


async def _consumers(bus):
    own = await retry(partial(step_queues.own_queues, bus))
    found = [(streams.STEPS, "till"), *((queue.stream, queue.agent) for queue in own)]
    for each in (await retry(partial(partitions.read, bus))).partitions:
        found += [(each.tasks, "planner"), (each.wakes, "planner"), (each.journal, "auditor")]
    return found


async def _read_journal(bus):
    layout = await retry(partial(partitions.read, bus))
    return [event for partition in layout.partitions for event in await _read_stream(bus, partition.journal)]


async def _read_stream(bus, stream):
    last = (await retry(partial(jetstream.call, bus, f"STREAM.INFO.{stream}")))["state"]["last_seq"]
    messages = {}
    for first in range(0, last, 100):
        reads = [partial(jetstream.get_next, bus, stream, ">", n) for n in range(first, min(first + 100, last))]
        messages |= {found.sequence: found.body for found in await asyncio.gather(*map(retry, reads)) if found}
    return [event for _, body in sorted(messages.items()) for event in json.loads(body)]


def _ending(answers):
    if not answers:
        return "none"
    return (
        f"refused as {answers[0]['error']['code']}" if answers[0]["status"] == "rejected" else answers[0]["status"][:20]
    )


def _tally(names):
    return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())
