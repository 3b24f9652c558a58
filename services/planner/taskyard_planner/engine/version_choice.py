"""Which versions of its agent may run a step, and what becomes of a step that none may.

A version fits a step if all of this holds:

- It declares the tool as it was authorized: with the same scope, risk, idempotence, capabilities, `requires` and cost,
  and no further secret field. If an operator approved the step, it has the input schema that they saw.
- It takes the input, and its schema lists each of the input's fields that another version's lists, at any depth. So a
  nested model, `**kwargs` or a relay never drops a field that was meant for another version.
- If the plan reads the step's output, its output schema has each field that the newest such version's has.

A step that no version fits waits until its own version is retired, and gives that up to a lease to come back. Then:

- If the tool is declared otherwise or has been renamed, the step is authorized and approved again, and its `revise`
  event has the action `redeclare`. It fails with `outcome_unknown` if it may have written, and the tool is no longer
  idempotent.
- If there is no tool for it, it falls back or fails with `no_tool`. So does a step whose tool has become a workflow, or
  the other way round.
- If no version takes its input, it fails with `invalid_input`, which gives each version's reason. An input that no
  version ever could take fails at once.
- A workflow that has made calls does not fail. It waits for code.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.fields import has_fields_of, named_fields
from taskyard.contract.manifest import Manifest, ToolRef, schema_digest
from taskyard.contract.spelling import normalize_name
from taskyard.contract.versions import Version
from taskyard_planner import schemas


@dataclass
class VersionChoice:
    """One step against the versions of its tool's agent, newest first and with those that are retired."""

    versions: Sequence[Version]
    tool: ToolRef
    """As the step was authorized."""
    capability: str
    read_input: Callable[[], dict[str, Any]]
    """It is called only if there are versions to compare."""
    started_at: float
    approved_schema: str = ""
    needs_output: bool = False
    """Whether criteria or other steps read the output."""
    refusals: Mapping[str, Error] = field(default_factory=dict)
    """By version: why a replica could not take the input."""

    def __post_init__(self) -> None:
        self.offered = [version for version in self.versions if version.is_offered]

    def fitting(self) -> list[Version]:
        """The versions that may run the step."""
        name = self.tool.name
        found = [version for version in self.offered if self._fits(version)]
        if len(found) > 1:
            found = [each for each in found if set(self.tool.secret) <= set(each.tools[name].secret)] or found
        if len(found) > 1 and self.needs_output:  # The plan may read any field that the catalog shows.
            newest = found[0].tools[name].output_schema
            found = [each for each in found if has_fields_of(each.tools[name].output_schema, newest)]
        return found

    def manifest(self) -> Manifest | None:
        """The tool as an operator should see it: that of the newest version that may run the step, if any may."""
        having = self.fitting() or [version for version in self.offered if self.tool.name in version.tools]
        return having[0].tools[self.tool.name] if having else None

    def replacement(self, route: Sequence[ToolRef], among: Container[str] | None = None) -> ToolRef | None:
        """A tool that is declared otherwise or has been renamed, and takes the input. `among` has versions' ids."""
        in_route = {tool.name for tool in route if tool.agent == self.tool.agent}
        asked = {normalize_name(self.capability)}
        wanted = asked & _names(self.tool.capabilities) or _names(self.tool.capabilities)
        is_gone = not any(self.tool.name in version.tools for version in self.offered)
        for version in (each for each in self.offered if among is None or each.id in among):
            for name, tool in version.tools.items():
                is_heir = name == self.tool.name or (is_gone and name not in in_route)
                serves = name not in version.kept_out and wanted & _names(tool.capabilities)
                if is_heir and serves and tool.workflow == self.tool.workflow and not self._refusal(version, tool):
                    secret = list(dict.fromkeys([*self.tool.secret, *tool.secret]))
                    return msgspec.structs.replace(tool.ref(), secret=secret)
        return None

    def last_fit(self) -> Version | None:
        """The version that would fit and was retired last."""
        name = self.tool.name
        refused = [
            each.tools[name].input_schema for each in self.offered if each.id in self.refusals and name in each.tools
        ]
        gone = [
            each
            for each in self.versions
            if not each.is_offered and self._fits(each) and each.tools[name].input_schema not in refused
        ]
        return max(gone, key=lambda version: version.retired_at or 0.0, default=None)

    def error(self) -> Error:
        """Why no version can run the step."""
        name, agent = self.tool.name, self.tool.agent
        gone = f" Version {last.name}, which could run it, has no replica." if (last := self.last_fit()) else ""
        causes: dict[str, list[str]] = {}
        for version in self.offered:
            if name in version.tools and (cause := self._refusal(version, version.tools[name])):
                causes.setdefault(cause, []).append(version.name)
        if len(causes) == 1:
            return Error("invalid_input", next(iter(causes)) + gone)
        if causes:
            each = " ".join(f"In version {' and '.join(names)}, {cause}" for cause, names in causes.items())
            return Error("invalid_input", f"No version of {agent} that is up takes this input. {each}{gone}")
        if any(name in each.tools and each.tools[name].workflow != self.tool.workflow for each in self.offered):
            kind = "no longer" if self.tool.workflow else "now"
            return Error("no_tool", f"{name} is {kind} a workflow, so a step that was planned before cannot run.{gone}")
        up = ", ".join(version.name for version in self.offered)
        return Error("no_tool", f"No version of {agent} that is up ({up}) offers {name} for {self.capability}.{gone}")

    def _fits(self, version: Version) -> bool:
        tool = version.tools.get(self.tool.name)
        return (
            tool is not None
            and _is_declared_as(tool, self.tool, is_guarded=tool.name not in version.kept_out)
            and (not self.approved_schema or schema_digest(tool) == self.approved_schema)
            and not self._refusal(version, tool)
        )

    def _refusal(self, version: Version, tool: Manifest) -> str | None:
        """Why a version must not get the input. Where there is no other to compare, its replica has the last word."""
        if refused := self.refusals.get(version.id):
            return refused.message
        if len(self.versions) == 1:
            return None
        others = [each for each in self._rivals(version) if each.input_schema != tool.input_schema]
        if not others and len(self.offered) == 1:
            return None
        if problem := schemas.misfit(self._input, tool, has_references=False):
            return problem
        known = named_fields(self._input, tool.input_schema) if others else set()
        for other in others:
            if lost := sorted(named_fields(self._input, other.input_schema) - known):
                place = ".".join(lost[0])
                return f"{tool.name} cannot take this input. {place}: only another version has this field."
        return None

    def _rivals(self, version: Version) -> Iterator[Manifest]:
        """The tool in each other version that the input may have been written for.

        That is any but an older one that had gone before the task began: a field that it alone had was given up.
        """
        is_newer = True
        for other in self.versions:
            is_newer &= other is not version
            is_recent = other.retired_at is None or other.retired_at >= self.started_at
            if other is not version and (is_newer or is_recent) and self.tool.name in other.tools:
                yield other.tools[self.tool.name]

    @cached_property
    def _input(self) -> dict[str, Any]:
        return self.read_input()


def _is_declared_as(tool: Manifest, authorized: ToolRef, *, is_guarded: bool) -> bool:
    """Whether all that the policy, the budget and the retries went by holds for this tool.

    The catalog adds secret fields from other tools, and to a tool that it admits, their risk too.
    """
    return (
        tool.scope == authorized.scope
        and tool.workflow == authorized.workflow
        and tool.idempotent == authorized.idempotent
        and (tool.risk == authorized.risk or (not is_guarded and (tool.risk == "low" or authorized.risk == "high")))
        and set(tool.secret) <= set(authorized.secret)
        and set(tool.capabilities) == set(authorized.capabilities)
        and set(tool.requires) == set(authorized.requires)
        and set(tool.expressions) <= set(authorized.expressions)
        and (tool.cost_usd, tool.cost_tokens, tool.meter)
        == (authorized.cost_usd, authorized.cost_tokens, authorized.meter)
    )


def _names(capabilities: Sequence[str]) -> set[str]:
    return set(map(normalize_name, capabilities))
