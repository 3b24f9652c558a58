"""The planner's copy of the catalog."""

import contextlib
from collections.abc import Sequence

from taskyard.bus import jetstream
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard_planner.adapters.clock import now
from taskyard_planner.engine.planning.preflight import ToolIndex


class IndexedCatalog(Catalog):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus)
        self._index = ToolIndex([])
        self._indexed = 0

    async def index(self) -> ToolIndex:
        """The tools by name and by capability. Unlike `tools`, it waits out an outage."""
        return self._indexed_as(await retry(self.tools))

    async def forms(self) -> Sequence[Manifest]:
        """Like `tools`, with each tool once for each version that has it."""
        return self._indexed_as(await self.tools()).forms

    def _indexed_as(self, tools: list[Manifest]) -> ToolIndex:
        if self._indexed != self.revision:
            offered = (version for each in self.versions.values() for version in each if version.is_offered)
            forms = [tool for each in offered for name, tool in each.tools.items() if name not in each.kept_out]
            self._index, self._indexed = ToolIndex(tools, forms), self.revision
        return self._index

    async def offer_again(self, agent: str, id: str) -> None:
        """Try once to bring back a retired version, whose replica is up and cannot ask for that itself."""
        if any(version.id == id and not version.is_offered for version in self.versions.get(agent, ())):
            with contextlib.suppress(jetstream.ConflictError, TaskyardError):
                write = self.entries[agent].write(self.entries[agent].record_of(id), now())
                await jetstream.store(self._bus, write.subject, write.body, after=write.after)
