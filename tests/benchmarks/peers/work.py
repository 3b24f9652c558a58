"""The tasks that every system runs. It is imported in the peers' environment too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """`width` values side by side, each of which passes through `length` steps that give it back."""

    title: str
    width: int
    length: int
    delay_ms: int
    in_flight: int
    rate: float
    """Arrivals a second, for the latencies. The slowest system must keep up."""
    seconds: float
    """How long throughput is measured. The other phases follow from it."""

    def values(self, task_id: str) -> list[str]:
        """A task's input, which is also its right result."""
        return [f"{task_id}-{place}" for place in range(self.width)]


WORKLOADS = {
    "one": Work("One step", width=1, length=1, delay_ms=0, in_flight=64, rate=10, seconds=2),
    "chain": Work("A chain of three", width=1, length=3, delay_ms=0, in_flight=64, rate=6, seconds=5),
    "fan-out": Work("A fan-out of 50", width=50, length=1, delay_ms=0, in_flight=4, rate=0.5, seconds=2.5),
    "wait": Work("Three steps that wait 100 ms", width=1, length=3, delay_ms=100, in_flight=64, rate=6, seconds=2),
}
KILL = "kill"
"""Chosen like a workload. It runs `wait`."""

POSTGRES_FACTS = """
    SELECT name, setting FROM pg_settings
    WHERE name IN ('fsync', 'synchronous_commit', 'wal_sync_method', 'full_page_writes')
"""
