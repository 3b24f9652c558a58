"""Which agents may serve each capability.

A capability belongs to the agent that first offered it. Another agent's tool for it is kept out of the catalog, unless
the policy pins the capability to agents that include that one.

Planners record the owners in the catalog, where no agent of a secure mesh can write, so they outlast restarts and are
in a backup. If two agents offer a capability before any planner has seen it, a built-in one comes first, and then the
one that has run for longer. bridge-agent does not count as built in.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import get_args

import msgspec

from taskyard.contract.manifest import Manifest, Risk
from taskyard.contract.messages.prompt import MODEL_AGENT
from taskyard.contract.spelling import normalize_name

Offers = Mapping[str, Sequence[Manifest]]
"""Each agent's tools, in the order in which the agents offered them."""
Pins = Mapping[str, Collection[str]]
"""For each normalized name that the policy pins, the agents that it lists."""

_RISKS: tuple[Risk, ...] = get_args(Risk)
_BUILT_IN = (MODEL_AGENT, "finance-agent", "websearch-agent", "utility-agent", "knowledge-agent")


class KeptOut(msgspec.Struct, frozen=True):
    """A tool that is not in the catalog, since its agent may not serve one of its capabilities."""

    agent: str
    tool: str
    capability: str
    served_by: tuple[str, ...]
    pinned: bool
    """Whether the policy chose those agents."""

    def __str__(self) -> str:
        whose = ", ".join(self.served_by)
        why = (
            f"the policy pins {self.capability} to {whose}" if self.pinned else f"{self.capability} belongs to {whose}"
        )
        rule = f"tools: {{{self.capability}: {{agents: [{whose}, {self.agent}]}}}}"
        return f"The tool {self.tool} of {self.agent} is kept out, since {why}. To admit it, give the policy `{rule}`."


def find_owners(offers: Offers, recorded: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """The owner of each capability, by its normalized name. `recorded` has what each agent is known to own.

    An owner keeps a capability that it has stopped offering, or a tool that is away for a moment would be taken over.
    """
    # The planner calls the model by its agent's name, so no other agent could serve these.
    owners = {name: MODEL_AGENT for name in _names(offers.get(MODEL_AGENT, ())) if name.startswith("model")}
    for agent, names in recorded.items():
        for name in names:
            owners.setdefault(name, agent)
    # With no record of an owner, built-in agents go first: a restart stores an offer again, which loses its order.
    for agent in sorted(offers, key=lambda agent: agent not in _BUILT_IN):
        for name in _names(offers[agent]):
            owners.setdefault(name, agent)
    return owners


def admit(offers: Offers, owners: Mapping[str, str], pins: Pins) -> tuple[list[Manifest], list[KeptOut]]:
    """The catalog's tools, by agent, and those that are kept out.

    Each tool gets the highest risk and all the secret fields of the tools that share a capability with it. The
    owner's count even if the policy pins the capability to others, so that a replacement is never less guarded.
    """
    offered = [tool for agent in sorted(offers) for tool in offers[agent]]
    # A pin counts once a listed agent offers the capability. Until then the owner's tools stay, for the scoper to deny.
    pinned = {name for tool in offered for name in _names([tool]) if tool.agent in pins.get(name, ())}
    tools, kept_out = [], []
    risks: dict[str, int] = {}
    secrets: dict[str, set[str]] = {}
    for tool in offered:
        refusals = []
        for capability in tool.capabilities:
            name = normalize_name(capability)
            if tool.agent not in (pins[name] if name in pinned else (owners[name],)):
                served_by = tuple(pins.get(name) or [owners[name]])
                refusals.append(KeptOut(tool.agent, tool.name, capability, served_by, bool(pins.get(name))))
        # The whole tool is kept out, or its other capability would be a way round the policy's rules for this one.
        if refusals:
            kept_out.append(refusals[0])
        else:
            tools.append(tool)
        for name in _names([tool]):
            if not refusals or owners[name] == tool.agent:
                risks[name] = max(risks.get(name, 0), _RISKS.index(tool.risk))
                secrets.setdefault(name, set()).update(tool.secret)
    return [_guarded(tool, risks, secrets) for tool in tools], kept_out


def _guarded(tool: Manifest, risks: Mapping[str, int], secrets: Mapping[str, set[str]]) -> Manifest:
    """The tool, with the highest risk and all the secret fields of its capabilities."""
    names = _names([tool])
    risk = _RISKS[max(risks[name] for name in names)]
    more = {field for name in names for field in secrets[name]}.difference(tool.secret)
    if risk == tool.risk and not more:
        return tool
    return msgspec.structs.replace(tool, risk=risk, secret=[*tool.secret, *sorted(more)])


def _names(tools: Iterable[Manifest]) -> list[str]:
    return [normalize_name(capability) for tool in tools for capability in tool.capabilities]
