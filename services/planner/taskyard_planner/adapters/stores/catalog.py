"""The planner's copy of the catalog."""

from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard_planner.engine.planning.preflight import ToolIndex


class IndexedCatalog(Catalog):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus)
        self._index = ToolIndex([])

    async def index(self) -> ToolIndex:
        """The tools by name and by capability. Unlike `tools`, it waits out an outage."""
        if (tools := await retry(self.tools)) is not self._index.catalog:
            self._index = ToolIndex(tools)
        return self._index
