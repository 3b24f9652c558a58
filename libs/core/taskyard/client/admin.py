"""The Client that the command and the gateway use."""

from typing import Any

import msgspec

from taskyard.bus.connection import Bus
from taskyard.client.client import Client
from taskyard.client.connection import Connection
from taskyard.contract.messages.runs import RunHistories, RunHistory, RunsPage
from taskyard.contract.messages.scoping import Explanation


class AdminClient(Client):
    """A Client with the operators' verbs, which also shows its connection. It is not public, so it may change."""

    @property
    def connection(self) -> Connection:
        return self._connection

    @property
    def bus(self) -> Bus:
        return self._bus

    async def audit(self, **query: Any) -> Any:
        """The auditor's reply to a query."""
        return await self._connection.request("audit", **query)

    async def dead_letters(self) -> Any:
        """The messages that were given up on, as `{dead_letters}`."""
        return await self._connection.request("dead-letters")

    async def explain(self, caller: str, tool: str, input: dict[str, Any] | None) -> list[Explanation]:
        """What the policy in force would do if `caller` called the tools of this name."""
        reply = await self._connection.request("explain", owner=caller, tool=tool, input=input)
        return msgspec.convert(reply["tools"], list[Explanation])

    async def open_runs(self, **request: Any) -> RunsPage:
        """A page of the workflow runs that have not ended. It takes the fields of a `RunsRequest`."""
        return await self._connection.request_as(RunsPage, "workflows", **request)

    async def run_histories(self, owner: str, task_id: str) -> list[RunHistory]:
        return (await self._connection.request_as(RunHistories, "workflow-history", owner=owner, task_id=task_id)).runs

    async def forget_agent(self, agent: str) -> None:
        """Remove an agent's tools from the catalog."""
        await self._connection.request("forget", agent=agent)
