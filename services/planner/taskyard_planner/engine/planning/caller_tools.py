"""Puts the tools that a task's caller runs beside the catalog's, for that task's plans."""

import dataclasses
from collections.abc import Collection, Iterable

from taskyard.contract.caller_tools import manifest_of
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Choice, Route
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard_planner.model.prompt import Toolbox

_OFFERED = Choice(reason="The caller offered this tool, and runs it.")


def offered(state: State) -> dict[str, Manifest]:
    """The caller's tools, by normalized name."""
    return {normalize_name(tool.name): manifest_of(tool) for tool in state.start.tools}


def routes(state: State, steps: Iterable[Step]) -> dict[str, Route]:
    """The route of each capability in these steps that names one of the caller's tools."""
    tools = offered(state)
    named = {name: tools.get(normalize_name(name)) for step in (steps if tools else ()) for name in step.capabilities}
    return {name: Route(tools=[tool.ref()], choice=_OFFERED) for name, tool in named.items() if tool}


def added_to(box: Toolbox, state: State) -> Toolbox:
    """The toolbox with the caller's tools, which are all offered, since the router cannot rank them."""
    tools = {key: [tool] for key, tool in offered(state).items()}
    return dataclasses.replace(box, tools=box.tools | tools, owned=list(dict.fromkeys([*tools, *box.owned])))


def warnings(state: State, capabilities: Collection[str], *, by_rules: bool) -> list[str]:
    """What a caller should know about its tools. `capabilities` are the catalog's, normalized."""
    if by_rules:
        return ["Rules made the plan, so the caller's tools were not used. Only a model or a JSON step can call one."]
    hiding = [tool.name for key, tool in offered(state).items() if key in capabilities]
    return [f"The caller's tool {name} takes the place of the catalog's capability of that name." for name in hiding]
