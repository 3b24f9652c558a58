"""The blobs that carry large values between the planner and agents."""

import re

from taskyard.bus import blobs
from taskyard.bus.connection import Bus
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import Payload
from taskyard.journal.state import State


class BlobStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def pack(self, agent: str, run: str, value: bytes) -> Payload:
        """A value for an agent: itself if it is small, and else a reference that only that agent can read."""
        return await blobs.pack(self._bus, blobs.of_agent(agent), run, value)

    async def unpack_output(self, agent: str, run: str, output: Payload, limit: int) -> bytes:
        if ref := output.ref:
            # The planner can read every blob, so it must not fetch someone else's for an agent.
            own = re.escape(blobs.prefix(blobs.of_agent(agent), run)) + "[0-9a-f]{32}"
            if not re.fullmatch(own, ref.subject):
                raise TaskyardError("denied", f"{agent} pointed at a blob that is not its own.")
        if (size := ref.size if ref else len(output.json)) > limit:
            message = f"The output has {size:,} bytes, and the limit is {limit:,} (TASKYARD_MAX_VALUE_BYTES)."
            raise TaskyardError("too_large", message)
        return await blobs.unpack(self._bus, output)

    async def erase_copies(self, state: State) -> None:
        """Erase the blobs that carried a task's values to and from other services. The journal has its own."""
        agents = {tool.agent for step in state.steps.values() for _, tool in step.attempts if tool}
        for owner in (blobs.SCOPER, *map(blobs.of_agent, sorted(agents))):
            for run in {state.start.run, state.run}:
                await blobs.erase(self._bus, owner, run)

    async def erase_run(self, run: str) -> None:
        await blobs.erase(self._bus, "*", run)
