"""The control verbs with which an operator pauses and resumes an agent or a tool."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.limits import WHOLE_AGENT, Paused, PausedList
from taskyard.contract.manifest import Manifest
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.timing import rfc3339
from taskyard_planner.adapters.clock import now
from taskyard_planner.api.request import Request, Verbs

verbs = Verbs()

_MOST_PAUSES = 500


class Resume(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    """An agent, a tool or a capability. Write `AGENT/TOOL` or `AGENT/*` if a name could mean either."""


class PauseTools(Resume, kw_only=True):
    reason: Annotated[str, msgspec.Meta(max_length=200)] = ""


@verbs.add("pause")
async def pause(request: Request[PauseTools]) -> PausedList:
    """Have steps wait. After the reply no call starts, and those that are running go on."""
    await request.require_operator("pause an agent or a tool")
    chosen = _named(request.body.name, await request.context.catalog.forms(), [])
    about = {"by": request.caller, "since": rfc3339(int(now())), "reason": request.body.reason}

    def add(paused: list[Paused]) -> list[Paused]:
        new = sorted(chosen - {(each.agent, each.tool) for each in paused})
        if len(paused) + len(new) > _MOST_PAUSES:
            raise TaskyardError("too_large", f"Up to {_MOST_PAUSES} tools can be paused. Pause their agents instead.")
        return [*paused, *(Paused(agent=agent, tool=tool, **about) for agent, tool in new)]

    return PausedList((await request.context.pauses.change({agent for agent, _ in chosen}, add)).paused)


@verbs.add("resume")
async def resume(request: Request[Resume]) -> PausedList:
    """End a pause. For an agent, that includes those of its single tools."""
    await request.require_operator("resume an agent or a tool")
    pauses = request.context.pauses
    chosen = _named(request.body.name, await request.context.catalog.forms(), (await pauses.read()).paused)

    def remove(paused: list[Paused]) -> list[Paused]:
        left = [each for each in paused if not chosen & {(each.agent, each.tool), (each.agent, WHOLE_AGENT)}]
        for each in left:
            if each.tool == WHOLE_AGENT and any(agent == each.agent for agent, _ in chosen):
                raise TaskyardError("conflict", f"All of {each.agent} is paused. Resume that, or the tool still waits.")
        return left

    return PausedList((await pauses.change({agent for agent, _ in chosen}, remove)).paused)


@verbs.add("paused")
async def paused(request: Request[bytes]) -> PausedList:
    """What is paused. Any caller may ask, since its steps may be waiting."""
    return PausedList((await request.context.pauses.read()).paused)


def _named(name: str, catalog: Sequence[Manifest], paused: list[Paused]) -> set[tuple[str, str]]:
    """Each agent and tool that a name stands for. What is `paused` may have left the catalog."""
    known = [(tool.agent, tool.name, [tool.name, *tool.capabilities]) for tool in catalog]
    known += [(each.agent, each.tool, [each.tool]) for each in paused]
    owner, _, wanted = name.strip().rpartition("/")
    of_owner = [each for each in known if not owner or normalize_name(each[0]) == normalize_name(owner)]
    if owner and wanted == WHOLE_AGENT:
        agents, tools = {agent for agent, *_ in of_owner}, set()
    else:
        agents = {agent for agent, *_ in known if not owner and normalize_name(agent) == normalize_name(wanted)}
        tools = {
            (agent, tool)
            for agent, tool, names in of_owner
            if normalize_name(wanted) in map(normalize_name, names) and tool != WHOLE_AGENT
        }
    if agents and tools:
        forms = [*(f"{agent}/{WHOLE_AGENT}" for agent in sorted(agents)), *map("/".join, sorted(tools))]
        raise TaskyardError("invalid_input", f"{name!r} names an agent and a tool. Give one of: {', '.join(forms)}.")
    if not (agents or tools):
        hint = did_you_mean(wanted, {each for agent, _, names in of_owner for each in (agent, *names)})
        raise TaskyardError("not_found", f"The catalog has no agent, tool or capability {name!r}.{hint}")
    return tools or {(agent, WHOLE_AGENT) for agent in agents}
