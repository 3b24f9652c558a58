"""Says which stream holds an agent's steps: the one that all agents share, or on a grown mesh, one of its own.

An agent gets its own once each of its replicas has proved that it can use it, which one with an earlier release's code
or account cannot. Planners keep that in the catalog, and tell the replicas. No step is carried over in a move, since
planners send again whatever is not in the queue.
"""

from typing import NamedTuple

import msgspec

from taskyard.bus import jetstream, partitions, streams
from taskyard.bus.connection import Bus
from taskyard.contract import subjects

OWN_PREFIX = f"{streams.STEPS}_"


class Notice(msgspec.Struct):
    """Tells an agent's replicas where to pull. Each answers by sending its `instance` to the `proofs`."""

    is_own: bool


class StepQueue(NamedTuple):
    agent: str
    """Also the name of the consumer."""
    is_own: bool

    @property
    def stream(self) -> str:
        return f"{OWN_PREFIX}{self.agent}" if self.is_own else streams.STEPS

    @property
    def subjects(self) -> str:
        """Those of the agent's steps, which are the same in either stream."""
        return f"{subjects.STEP_PREFIX}{self.agent}.>"

    @property
    def pull(self) -> str:
        return f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{self.agent}"

    @property
    def proofs(self) -> list[str]:
        """A subject under each grant that the queue needs: the pull, and both forms of acknowledgement.

        The server ignores a pull with no reply subject, and these acknowledgements name no message.
        """
        consumer = f"{self.stream}.{self.agent}"
        return [self.pull, f"$JS.ACK.{consumer}.proof", f"$JS.ACK._._.{consumer}._._._._.proof"]

    def address(self, subject: str) -> str:
        """Where to publish, for the queue to store a message under this subject."""
        return subjects.OWN_STEP_PREFIX + subject.removeprefix(subjects.STEP_PREFIX) if self.is_own else subject


async def own_queues(bus: Bus) -> list[StepQueue]:
    """The agents' own queues that exist now."""
    names: list[str] = []
    is_grown = (await partitions.in_use(bus)).size > 1
    while is_grown:
        request = {"subject": f"{subjects.OWN_STEP_PREFIX}>", "offset": len(names)}
        page = await jetstream.call(bus, "STREAM.NAMES", request)
        names += page["streams"] or ()
        if not page["streams"] or len(names) >= page["total"]:
            break
    return [StepQueue(name.removeprefix(OWN_PREFIX), True) for name in names if name.startswith(OWN_PREFIX)]


async def all_streams(bus: Bus) -> list[str]:
    """Every stream that may hold steps."""
    return [streams.STEPS, *(queue.stream for queue in await own_queues(bus))]
