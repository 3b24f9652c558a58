"""The control verb `catalog`, for the console: each tool as it stands for one caller, now."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.limits import WHOLE_AGENT, Paused
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.scoping import Explanation
from taskyard.contract.spelling import normalize_name
from taskyard_planner.api.mesh_verbs import explanations, listed
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.model.prompt import by_capability

verbs = Verbs()


class ToolVersion(Struct):
    name: str
    replicas: int


class Entry(Struct, kw_only=True):
    tool: Manifest
    policy: Explanation | None
    versions: list[ToolVersion]
    """Those of its agent that offer it, newest first."""
    paused: Paused | None
    capability: str
    """The one by which a step comes to this tool soonest."""
    behind: list[str]
    """The tools that such a step tries first."""


class Entries(Struct):
    entries: list[Entry]
    policy_error: Error | None
    """Why no entry has a `policy`."""


@verbs.add("catalog")
async def catalog(request: Request[bytes]) -> Entries:
    context = request.context
    tools, versions = await context.catalog.tools(), context.catalog.versions
    try:
        explained, policy_error = await explanations(request, tools), None
    except TaskyardError as error:
        explained, policy_error = {}, Error(error.code, error.message)
    answered = await context.roll_calls.replicas(versions)
    replicas = Counter((agent, each.version_id) for agent, found in answered.items() for each in found)
    pauses = {(each.agent, each.tool): each for each in (await context.pauses.read()).paused}
    ranked = by_capability(tools)
    entries = []
    for tool in tools:
        capability, ahead = _best_route(tool, ranked)
        offering = (each for each in versions[tool.agent] if each.is_offered and tool.name in each.tools)
        entries.append(
            Entry(
                tool=listed(tool),
                policy=explained.get((tool.agent, tool.name)),
                versions=[ToolVersion(each.name, replicas[tool.agent, each.id]) for each in offering],
                paused=pauses.get((tool.agent, WHOLE_AGENT)) or pauses.get((tool.agent, tool.name)),
                capability=capability,
                behind=[each.name for each in ahead],
            )
        )
    return Entries(entries, policy_error)


def _best_route(tool: Manifest, ranked: Mapping[str, Sequence[Manifest]]) -> tuple[str, Sequence[Manifest]]:
    """The capability under which the fewest tools come before this one, and those tools."""
    routes = ((name, ranked[normalize_name(name)]) for name in tool.capabilities)
    return min(((name, order[: order.index(tool)]) for name, order in routes), key=lambda route: len(route[1]))
