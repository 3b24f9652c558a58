"""A router and a scoper that need no catalog, model or policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.messages.routing import PreviousTask, Route, RouteReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard_planner.engine.commands import Authorize


@dataclass
class MemoryRouter:
    """Routes by exact name alone."""

    tools: Mapping[str, list[ToolRef]]
    """By capability, best first."""

    async def route_steps(self, state: State, steps: Sequence[Step], *, semantic: bool = False) -> RouteReply:
        return RouteReply(routes={name: self._route(name) for step in steps for name in step.capabilities})

    async def route_text(self, state: State, text: str | None, earlier: PreviousTask | None) -> RouteReply:
        return RouteReply(question="Which capability do you mean?")

    async def rank(self, state: State, text: str) -> list[str]:
        return list(self.tools)

    def _route(self, name: str) -> Route:
        tools = self.tools.get(name)
        return Route(tools=tools) if tools else Route(error=Error("no_tool", f"No tool offers {name!r}."))


class MemoryScoper:
    """Allows every step. Its tokens are not signed, so only a scripted agent takes them."""

    async def authorize(self, state: State, wave: Sequence[Authorize]) -> list[PolicyDecision]:
        return [PolicyDecision(token="unsigned") for _ in wave]

    async def allowed(self, state: State, tools: Sequence[Manifest]) -> list[tuple[Manifest, bool]]:
        return [(tool, False) for tool in tools]
