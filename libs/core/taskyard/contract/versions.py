"""The versions of an agent, and the one catalog that they make together.

Replicas are of one version if they have the same label and declare the same tools. All replicas that run an earlier
release of Taskyard count as one version, `unnamed`, with the tools of the last to start.

A retired version is back as soon as one of its replicas starts. A version that starts after another has stopped
replaces it at once, as does a sole replica that calls `set_tools`. With no replica up, the catalog keeps what it had.
It remembers an agent's last four retired versions, and `taskyard agent forget` clears them.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from taskyard.contract import ownership
from taskyard.contract.manifest import Manifest
from taskyard.contract.ownership import KeptOut, Pins
from taskyard.contract.spelling import normalize_name

NO_ID = ""
"""The id of tools that were stored with none. Their replicas do not look at an attempt's `versions`."""
_NUMBER = re.compile(r"[vV]?[0-9]+(\.[0-9]+)*")


@dataclass(frozen=True, slots=True)
class Version:
    """The tools that some of an agent's replicas have."""

    id: str
    label: str
    """The `version=` of its `Agent`, if that gave one."""
    tools: Mapping[str, Manifest]
    since: float
    """When it first joined the mesh."""
    retired_at: float | None = None
    """Set once its tools have left the catalog."""
    kept_out: frozenset[str] = field(default_factory=frozenset)

    @property
    def name(self) -> str:
        return version_name(self.label, self.id)

    @property
    def is_offered(self) -> bool:
        return self.retired_at is None


def version_id(label: str, tools: Sequence[Manifest]) -> str:
    """Tells versions apart, even if they have one label or none."""
    ordered = sorted(tools, key=lambda tool: tool.name)
    return hashlib.sha256(msgspec.json.encode([label, ordered], order="sorted")).hexdigest()[:12]


def version_name(label: str, id: str) -> str:
    """A version, for people."""
    return label or (f"#{id[:7]}" if id else "unnamed")


def newest_first(versions: Iterable[Version]) -> list[Version]:
    """By their labels, if all that are offered have numbers such as 1.10, and else by when they first joined."""
    found = sorted(versions, key=lambda version: (version.since, version.id), reverse=True)
    if all(_number(version) for version in found if version.is_offered):
        found.sort(key=_number, reverse=True)
    return found


def _number(version: Version) -> tuple[int, ...]:
    return tuple(map(int, version.label.lstrip("vV").split("."))) if _NUMBER.fullmatch(version.label) else ()


def all_offers(versions: Mapping[str, Sequence[Version]]) -> dict[str, list[Manifest]]:
    """For each agent, the tools of all its versions that are offered."""
    return {
        agent: [tool for version in of_agent if version.is_offered for tool in version.tools.values()]
        for agent, of_agent in versions.items()
    }


def admit(
    versions: Mapping[str, Sequence[Version]], owners: Mapping[str, str], pins: Pins
) -> tuple[dict[str, list[Version]], list[KeptOut]]:
    """Apply `ownership.admit` to each version that is offered, as if its agent had no other."""
    offered = {agent: found for agent, each in versions.items() if (found := [v for v in each if v.is_offered])}
    admitted: dict[tuple[str, str], Version] = {}
    kept_out: dict[KeptOut, None] = {}
    for rank in range(max(map(len, offered.values()), default=0)):
        chosen = {agent: each[rank if rank < len(each) else 0] for agent, each in offered.items()}
        tools, refused = ownership.admit({agent: list(v.tools.values()) for agent, v in chosen.items()}, owners, pins)
        guarded = {(tool.agent, tool.name): tool for tool in tools}
        kept_out |= dict.fromkeys(refused)
        for agent, version in chosen.items():
            if (agent, version.id) not in admitted:
                admitted[agent, version.id] = replace(
                    version,
                    tools={name: guarded.get((agent, name), tool) for name, tool in version.tools.items()},
                    kept_out=frozenset(name for name in version.tools if (agent, name) not in guarded),
                )
    return {agent: [admitted.get((agent, v.id), v) for v in each] for agent, each in versions.items()}, list(kept_out)


def tools_of(versions: Sequence[Version]) -> list[Manifest]:
    """What one agent's versions offer together: each tool as the newest that has it declares it.

    A tool has the secret fields of all its versions, since its input is journaled before a version is chosen.
    """
    declared: dict[str, list[Manifest]] = {}
    for version in versions:
        for name, tool in version.tools.items() if version.is_offered else ():
            if name not in version.kept_out:
                declared.setdefault(name, []).append(tool)
    return [tool for forms in declared.values() for tool in (forms if len(forms) == 1 else _merged(forms))]


def _merged(forms: Sequence[Manifest]) -> Iterable[Manifest]:
    """The newest form of a tool, and an older one for any capability that only it has."""
    secret = list(dict.fromkeys(name for tool in forms for name in tool.secret))
    served: set[str] = set()
    for tool in forms:
        if own := [name for name in tool.capabilities if normalize_name(name) not in served]:
            served.update(map(normalize_name, own))
            yield msgspec.structs.replace(tool, capabilities=own, secret=secret)
