"""Manifests: what an agent tells the mesh about its tools, and what the mesh reads from them."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.limits import interval_of
from taskyard.contract.metering import Meter
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Criteria, expand_criteria

Risk = Literal["low", "medium", "high"]
Text = Literal["match", "never", "default", "model"]
"""Whether plain text reaches a tool: when it matches, never, also when nothing else does, or only by a model's plan."""
CATALOG_FORMAT = 1
CALLER_AGENT = "the caller"
"""The `agent` of a tool that a task's caller runs. No agent can have this name, since it holds a space."""
COMPUTED_DEFAULT = "x-computed-default"
"""Marks a field of an input schema whose default the tool works out each time that it runs."""
_TOOLS_A_CAPABILITY = 16
_BYTES_A_CAPABILITY = 16 * 1024

Name = Annotated[str, Meta(pattern=r"\A[\w][\w.-]{0,127}\Z")]
Scope = Annotated[str, Meta(pattern=r"\A[^\s*]{1,128}\Z")]
VersionId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,32}\Z")]
VersionLabel = Annotated[str, Meta(pattern=r"\A[!-~]{0,64}\Z")]


class Chart(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A line through the output's list `rows`, whose objects have a label in `x` and a number in `y`."""

    rows: str
    x: str
    y: str
    unit: str = ""
    """A template for what the numbers count, such as `{currency}`."""


class View(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a tool's output reads in an answer. The planner fills it in, and escapes every value."""

    text: list[str] = []
    """Sentences with `{field}`, or with a format: `{field:,.2f}`, `:money`. One with a missing field is left out."""
    rows: str | None = None
    """The output's list of objects, shown as a table if there are `columns`, and else as links."""
    columns: dict[str, str] = {}
    """A heading and the template of its cells."""
    link: dict[str, str] = {}
    """Templates for a link's `title`, `url` and `note`: one for each row, or for the output itself."""
    chart: Chart | None = None
    title: str = ""
    """A template that names the chart, the artifacts and their files."""
    compare: dict[str, str] = {}
    """A heading and the template of its cell. Steps whose views have the same headings share one table."""


class ToolRef(Struct, kw_only=True, omit_defaults=True):
    """The part of a manifest that a task needs. It is journaled, so a task does not depend on the catalog."""

    name: Name
    agent: str = ""
    capabilities: list[Name] = []
    scope: Scope
    risk: Risk = "medium"
    idempotent: bool = False
    cost_usd: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    cost_tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0
    meter: Meter | None = None
    """For a call to a model, whose cost follows from its input. It takes the place of the two costs above."""
    timeout: Annotated[float, Meta(gt=0)] = 900.0
    retries: Annotated[int, Meta(ge=0, le=100)] = 2
    secret: list[str] = []
    """Names of input and output fields, at any depth, that are kept out of events, logs and spans."""
    criteria: Criteria = []
    view: View | None = None
    requires: Annotated[list[Name], Meta(max_length=8)] = []
    """Capabilities that must have succeeded earlier in the same task."""
    expressions: list[str] = []
    """Inputs whose schema has the format `expression`. A reference in one of them is one number."""
    workflow: bool = False
    """Its calls are steps of the task that runs it, and it is replayed after a crash or a long wait."""
    rate: str | None = None
    """How often it may be called, by all callers on all replicas, such as `5/s`."""
    exclusive: str | None = None
    """An input. For each of its values, one call runs at a time."""

    @property
    def is_run_by_caller(self) -> bool:
        return self.agent == CALLER_AGENT

    @property
    def is_read_only(self) -> bool:
        """Whether the tool is low risk and idempotent, so that running it needlessly does no harm."""
        return self.idempotent and self.risk == "low"

    @property
    def writes(self) -> bool:
        """Whether the guards on writes apply. High risk or a scope's last word decides, and else `is_read_only`."""
        action = self.scope.rpartition(":")[2].casefold()
        return self.risk == "high" or action == "write" or (action != "read" and not self.is_read_only)


class Skill(Struct, kw_only=True, omit_defaults=True):
    """Instructions for a model. A tool carries it into the catalog, and that tool's scope says who gets it."""

    id: str
    body: str = ""
    tags: list[str] = []
    tools: list[str] = []
    artifact: Literal["table", "chart", "export"] | None = None
    deferred: bool = False
    advertise: bool = False


class Manifest(ToolRef, kw_only=True, omit_defaults=False):
    """A tool's entry in the catalog. `Agent.tool` describes the fields that a person sets."""

    capabilities: Annotated[list[Name], Meta(min_length=1)]
    display_name: str = ""
    description: str = ""
    examples: list[str] = []
    priority: int = 0
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}
    vocabulary: dict[str, dict[str, list[str]]] = {}
    """For an input: each known value, and the names that people use for it."""
    text: Text = "match"
    skill: Skill | None = None
    lenient_inputs: list[str] | None = None
    """Inputs that may take more than their schema says, through validators of their own. None if it is not known."""

    def __post_init__(self) -> None:
        # Taken from the schema as the manifest is read, so that an agent in any language only has to set the format.
        fields = self.input_schema.get("properties")
        named = fields.items() if isinstance(fields, dict) else ()
        self.expressions = [name for name, field in named if _is_expression(field, self.input_schema)]
        if self.rate is not None:
            interval_of(self.rate)
        if self.exclusive is not None and self.exclusive not in (names := [name for name, _ in named]):
            hint = did_you_mean(self.exclusive, names)
            raise ValueError(f"exclusive: {self.name} has no input {self.exclusive[:140]!r}.{hint}")
        if any(name == self.exclusive and _is_list(field, self.input_schema) for name, field in named):
            raise ValueError(
                f"exclusive: {self.exclusive} is a list, so calls that share only some of its items would run at once. "
                "Name an input that has one value."
            )
        if self.workflow and (self.rate or self.exclusive):
            raise ValueError("a workflow has no rate or exclusive input. Give them to the tools that it calls")

    def ref(self) -> ToolRef:
        return ToolRef(**{name: getattr(self, name) for name in ToolRef.__struct_fields__})


class CatalogEntry(Struct, omit_defaults=True):
    """All the tools of one version of an agent."""

    format: int
    tools: list[Manifest]
    id: VersionId = ""
    """The version's `version_id`."""
    version: VersionLabel = ""
    """The `version=` of its `Agent`."""


def build_manifest(fields: dict[str, Any]) -> Manifest:
    """Build a manifest, with the checks that a reader of the catalog will apply."""
    return msgspec.convert(fields | {"criteria": expand_criteria(fields.get("criteria", []))}, Manifest)


def _is_list(field: Any, root: dict[str, Any]) -> bool:
    """Whether a field, or one of its forms, is an array. A tuple is one value in parts, and does not count."""
    forms = [field, *alternatives(field, root)] if isinstance(field, dict) else []
    return any(isinstance(form, dict) and form.get("type") == "array" and "prefixItems" not in form for form in forms)


def _is_expression(field: Any, root: dict[str, Any]) -> bool:
    """Whether a field has the format `expression`: itself, in one of its forms, or in its items."""
    waiting, seen = [field], set()
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, list):
            waiting += schema
        elif isinstance(schema, dict) and id(schema) not in seen:
            if schema.get("format") == "expression":
                return True
            seen.add(id(schema))
            waiting += [*alternatives(schema, root), schema.get("allOf"), schema.get("items")]
    return False


def alternatives(schema: dict[str, Any], root: dict[str, Any]) -> list[Any]:
    """The schemas that one stands for, by its `anyOf`, `oneOf` or `$ref`. A `$ref` that leads nowhere gives None."""
    found = [each for key in ("anyOf", "oneOf") if isinstance(schema.get(key), list) for each in schema[key]]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        found.append(target)
    return found


def expression_inputs(capabilities: Iterable[str], catalog: Iterable[Manifest]) -> dict[str, list[str]]:
    """For each of these capabilities that has any, the inputs that are expressions."""
    offered: dict[str, set[str]] = {}
    for tool in catalog:
        for capability in tool.capabilities:
            offered.setdefault(normalize_name(capability), set()).update(tool.expressions)
    # With `semantic`, a name that nothing offers may be routed to any tool.
    of_any_tool = {name for names in offered.values() for name in names}
    return {name: sorted(inputs) for name in capabilities if (inputs := offered.get(normalize_name(name), of_any_tool))}


def schema_digest(tool: Manifest) -> str:
    """A hash of the tool's arguments, their types and their defaults. Titles and descriptions do not count."""
    return hashlib.sha256(msgspec.json.encode(_without_wording(tool.input_schema), order="sorted")).hexdigest()[:32]


def _without_wording(schema: Any, *, is_map: bool = False) -> Any:
    """A schema less its titles, descriptions and examples. With `is_map`, its keys are names, and all stay."""
    if isinstance(schema, list):
        return [_without_wording(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if is_map:
        return {name: _without_wording(item) for name, item in schema.items()}
    return {
        key: item
        if key in ("default", "const", "enum")
        else _without_wording(item, is_map=key in ("properties", "$defs"))
        for key, item in schema.items()
        if key not in ("title", "description", "examples")
    }


def oversized(tools: list[Manifest]) -> str | None:
    """Why an agent's tools are too many or too large for one capability, or None. A route must fit in one message."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for tool in tools:
        size = len(msgspec.json.encode(tool.ref()))
        for capability in set(map(normalize_name, tool.capabilities)):
            counts[capability] += 1
            sizes[capability] += size
            if counts[capability] > _TOOLS_A_CAPABILITY or sizes[capability] > _BYTES_A_CAPABILITY:
                limit = (
                    f"{_TOOLS_A_CAPABILITY} tools, whose names, views and criteria take {_BYTES_A_CAPABILITY:,} bytes"
                )
                return f"With {tool.name}, it passes the limit for one agent and one capability: {limit}."
    return None


def tools_named(name: str, catalog: list[Manifest]) -> list[ToolRef]:
    """The tools that have this name or this capability, in the order in which a step tries them."""
    found = [tool for tool in catalog if normalize_name(name) in map(normalize_name, (tool.name, *tool.capabilities))]
    if not found:
        hint = did_you_mean(name, (known for tool in catalog for known in (tool.name, *tool.capabilities)))
        raise TaskyardError("no_tool", f"The catalog has no tool or capability {name[:140]!r}.{hint}")
    return [tool.ref() for tool in sorted(found, key=lambda tool: -tool.priority)]
