"""The faults of a chaos run. Each does its harm, and then puts back what it took.

Up to three overlap. `roll` restarts a service's replicas in turn, `down` stops them all, `delete` removes a consumer,
and `fill disk` takes all the free space for 2 to 6 s. `deploy agent` starts a version that writes its sub-tasks' keys
in another order.
"""

import asyncio
import contextlib
import random
import time
from functools import partial
from typing import NamedTuple

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.retry import retry
from tests.chaos.fleet import CLAIM, LEASE, REPLICAS

CONSUMERS = {"tasks": streams.TASKS, "wake": streams.WAKE, "steps": streams.STEPS, "journal": streams.JOURNAL}
_NAMES = {"tasks": "planner", "wake": "planner", "steps": "till", "journal": "auditor"}
_LEADERS = CONSUMERS | {"claims": streams.bucket_stream(streams.CLAIMS)}
_WEIGHTS = {
    "kill planner": 4,
    "kill agent": 3,
    "kill nats": 3,
    "freeze planner": 3,
    "freeze agent": 2,
    "deploy agent": 2,
    "fill disk": 1,
    **{f"kill {name}": 1 for name in ("router", "scoper", "auditor")},
    **{f"freeze {name}": 1 for name in ("router", "scoper")},
    **{f"roll {name}": 1 for name in REPLICAS},
    **{f"down {name}": 1 for name in ("planner", "router", "scoper", "auditor")},
    **{f"delete {name}": 1 for name in CONSUMERS},
}
KINDS = list(_WEIGHTS)


class Fault(NamedTuple):
    kind: str
    target: str
    dice: float
    """Picks the replica, the moment and the length."""
    size: int = 0
    """For `grow`: the number of partitions."""

    @property
    def holds(self):
        """What no other fault may touch meanwhile. A scoper or an auditor cannot start on a full disk."""
        if self.kind == "fill":
            return ["nats", "scoper", "auditor"]
        if self.kind == "grow":
            return ["nats", "planner"]
        return ["nats" if self.kind in ("behead", "move") else self.target]


def draw_faults(seed, count, only=None, *, without=()):
    """Dealt from shuffled decks, so that a long run has every kind. `only` gives the kinds in their order."""
    rng = random.Random(f"faults {seed}")
    deck = [name for name, weight in _WEIGHTS.items() if name not in without for _ in range(weight)]
    names = []
    while len(names) < count:
        names += only or rng.sample(deck, len(deck))
    return [Fault(*name.split(), rng.random()) for name in names[:count]]


def with_partitions(faults, size, nodes):
    """The mesh grows to `size` after a tenth of the faults. In a cluster, a partition then moves after every fifth."""
    first, found = len(faults) // 10, []
    for n, fault in enumerate(faults):
        if n == first:
            found.append(Fault("grow", "planner", fault.dice, size))
        found.append(fault)
        if nodes > 1 and n >= first and (n - first) % 5 == 0:
            found.append(Fault("move", "partition", fault.dice))
    return found


class Striker:
    def __init__(self, fleet, bus):
        self.struck_agents = []
        """The process id for each time that an agent was killed or frozen."""
        self.bad_exits = []
        self.flows_interrupted = 0
        self._fleet = fleet
        self._bus = bus

    async def strike(self, fault):
        if fault.target == "nats" or fault.kind == "behead":
            await self._kill_nats(fault)
        else:
            await getattr(self, f"_{fault.kind}")(fault)

    async def _kill(self, fault):
        n = await self._victim(fault)
        self._fleet.replicas[fault.target][n].kill()
        await self._fleet.start(fault.target, n)

    async def _freeze(self, fault):
        process = self._fleet.replicas[fault.target][await self._victim(fault)]
        process.freeze()
        # Half of an agent's freezes outlast its claims too.
        await asyncio.sleep(
            LEASE * (1.25 + fault.dice) + (CLAIM if fault.target == "agent" and fault.dice > 0.5 else 0)
        )
        process.thaw()

    async def _roll(self, fault):
        for n, process in enumerate(self._fleet.replicas[fault.target]):
            await self._terminate(fault.target, process)
            await self._fleet.start(fault.target, n)

    async def _deploy(self, _):
        """Stop every agent while a flow is between two sub-tasks, and start the next version."""
        replicas = self._fleet.replicas["agent"]
        give_up = time.monotonic() + 5 * LEASE
        while not self._paused_flows(replicas) and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.gather(*(self._terminate("agent", process) for process in replicas))
        self.flows_interrupted += len(self._paused_flows(replicas))
        self._fleet.version += 1
        await asyncio.gather(*(self._fleet.start("agent", n) for n in range(len(replicas))))

    def _paused_flows(self, replicas):
        pids = {process.pid for process in replicas}
        last = {
            line["mark"]: line["what"]
            for line in self._fleet.ledger()[-2000:]
            if line["pid"] in pids and "mark" in line
        }
        return [mark for mark, what in last.items() if what == "paused"]

    async def _terminate(self, name, process):
        if code := await asyncio.to_thread(process.terminate, 120):
            self.bad_exits.append(f"{name} exited with {code} on SIGTERM")

    async def _fill(self, fault):
        """nats-server stores nothing after a failed write until it is started again, which `taskyard up` does too."""
        until = time.monotonic() + LEASE * (1 + 2 * fault.dice)
        with self._fleet.disk.full() as top_up:
            while time.monotonic() < until:
                await asyncio.sleep(0.05)
                top_up()
        await asyncio.to_thread(self._fleet.nodes[0].terminate)
        await self._fleet.start_node(0)
        if len(self._fleet.nodes) > 1:
            for name in _LEADERS.values():
                await self._leader(name, whole=True)

    async def _down(self, fault):
        replicas = self._fleet.replicas[fault.target]
        for process in replicas:
            process.kill()
        await asyncio.sleep(LEASE * (0.5 + fault.dice))
        await asyncio.gather(*(self._fleet.start(fault.target, n) for n in range(len(replicas))))

    async def _grow(self, fault):
        replicas = self._fleet.replicas["planner"]
        await asyncio.gather(*(self._terminate("planner", process) for process in replicas))
        grown = await asyncio.to_thread(self._fleet.command, "partitions", str(fault.size))
        if grown.returncode:
            self.bad_exits.append(f"`taskyard partitions` failed: {grown.stderr}")
        await asyncio.gather(*(self._fleet.start("planner", n) for n in range(len(replicas))))

    async def _move(self, fault):
        """Have the next node lead each of one partition's streams."""
        partition = await self._partition(fault)
        for stream in (partition.journal, partition.tasks, partition.wakes):
            placement = {"placement": {"preferred": f"n{(await self._leader(stream, whole=True) + 1) % 3}"}}
            await retry(partial(jetstream.call, self._bus, f"STREAM.LEADER.STEPDOWN.{stream}", placement))
            await self._leader(stream)

    async def _partition(self, fault):
        found = (await retry(partial(partitions.read, self._bus))).partitions
        return found[int(fault.dice * len(found))]

    async def _delete(self, fault):
        partition = await self._partition(fault)
        own = {"tasks": partition.tasks, "wake": partition.wakes, "journal": partition.journal}
        own["steps"] = (await retry(partial(Catalog(self._bus).step_queue, _NAMES["steps"]))).stream
        endpoint = f"CONSUMER.DELETE.{own[fault.target]}.{_NAMES[fault.target]}"
        with contextlib.suppress(jetstream.RefusedError):  # It is not back yet, or a first try's answer was lost.
            await retry(lambda: jetstream.call(self._bus, endpoint))

    async def _kill_nats(self, fault):
        """In a cluster, the leader of a stream, which stays away until another has been elected."""
        nodes = self._fleet.nodes
        stream = _LEADERS.get(fault.target) or list(_LEADERS.values())[int(fault.dice * len(_LEADERS))]
        n = 0 if len(nodes) == 1 else await self._leader(stream)
        nodes[n].kill()
        if len(nodes) == 1:
            await asyncio.sleep(fault.dice * LEASE)
            return await self._fleet.start_node(n)
        await self._leader(stream)
        await self._fleet.start_node(n)
        # Losing a second node before this one is back would leave no majority.
        for name in (await retry(partial(jetstream.call, self._bus, "STREAM.NAMES")))["streams"]:
            await self._leader(name, whole=True)
        return None

    async def _leader(self, stream, *, whole=False):
        async with asyncio.timeout(90):
            while True:
                info = (await retry(lambda: jetstream.call(self._bus, f"STREAM.INFO.{stream}"))).get("cluster", {})
                if info.get("leader") and (not whole or all(peer["current"] for peer in info["replicas"])):
                    return int(info["leader"].removeprefix("n"))
                await asyncio.sleep(0.1)

    async def _victim(self, fault):
        """An agent is caught, if it can be, at the worst moment: after an effect, and before its result."""
        replicas = self._fleet.replicas[fault.target]
        n = int(fault.dice * 1000) % len(replicas)
        if fault.target == "agent":
            give_up = time.monotonic() + 5 * LEASE
            while not self._caught(replicas[n]) and time.monotonic() < give_up:
                n = (n + 1) % len(replicas)
                await asyncio.sleep(0.01)
            self.struck_agents.append(replicas[n].pid)
        return n

    def _caught(self, process):
        """If so, it is left frozen."""
        process.freeze()
        own = [line["what"] for line in self._fleet.ledger()[-500:] if line["pid"] == process.pid and "receipt" in line]
        if own[-1:] in (["effect"], ["unbooked"], ["stamped"]):
            return True
        process.thaw()
        return False
