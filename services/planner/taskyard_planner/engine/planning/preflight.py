"""Finds the steps of a plan that are sure to fail, before any step has had an effect."""

from collections.abc import Iterator, Mapping, Sequence
from typing import assert_never

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Route
from taskyard.contract.references import paths_in
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Call, SignalWait, Sleep, Step, Task
from taskyard.journal.state import State
from taskyard_planner import schemas, signal_data
from taskyard_planner.engine.planning.plan import calls_in, is_costly


class ToolIndex:
    """The catalog's manifests, by a tool's agent and name, and by normalized capability."""

    def __init__(self, catalog: Sequence[Manifest]) -> None:
        self.catalog = catalog
        self.by_name = {(tool.agent, tool.name): tool for tool in catalog}
        self.by_capability: dict[str, list[Manifest]] = {}
        for tool in catalog:
            for capability in tool.capabilities:
                self.by_capability.setdefault(normalize_name(capability), []).append(tool)


def may_hold_secret(task: Task, index: ToolIndex) -> bool:
    """Whether any input, at any depth, is for a tool with secret fields or for a capability that the catalog lacks."""
    found = (index.by_capability.get(normalize_name(call.capability)) for _, _, call in calls_in(task) if call.input)
    return any(not tools or any(tool.secret for tool in tools) for tools in found)


def is_needed(state: State, steps: Sequence[Step], routes: Mapping[str, Route]) -> bool:
    """Whether to look for faults first. A plan that only reads, with no secrets, loses nothing by failing late."""
    has_secrets = any(tool.secret for route in routes.values() for tool in route.tools)
    return state.start.dry_run or has_secrets or any(is_costly(step, routes) or step.undo for step in steps)


def faults(
    steps: Sequence[Step], routes: Mapping[str, Route], inner_routes: Mapping[str, Route], index: ToolIndex
) -> dict[str, Error]:
    """Why each step that is sure to fail will, by step id. `inner_routes` are the router's for the `unoffered`."""
    tools: dict[str, list[Manifest]] = {}
    for step in steps:
        route = routes.get(step.capability or "") or Route()
        listed = [index.by_name.get((tool.agent, tool.name)) for tool in route.tools]
        tools[step.id] = [tool for tool in listed if tool] if all(listed) and step.for_each is None else []
    problems = {step.id: next(_problems(step, tools, index), None) for step in steps}
    found = {name: Error("invalid_input", problem) for name, problem in problems.items() if problem}
    for name, inner in unoffered(steps, index):
        if (error := inner_routes.get(inner.capability or "", Route()).error) and name not in found:
            found[name] = Error(error.code, f"In step {inner.id!r} of its sub-task: {error.message}")
    return found


def unoffered(steps: Sequence[Step], index: ToolIndex) -> Iterator[tuple[str, Step]]:
    """The steps of sub-tasks whose capability the catalog lacks, each with the id of the step that holds it."""
    for step in steps:
        for task, inner, call in calls_in(step.kind) if isinstance(step.kind, Task) else ():
            if not task.semantic and normalize_name(call.capability) not in index.by_capability:
                yield step.id, Step(id=inner.id, capability=call.capability)


def _problems(step: Step, tools: Mapping[str, list[Manifest]], index: ToolIndex) -> Iterator[str]:
    """Why a step's input cannot be right. `tools` are by step id, and a problem counts only if all of them have it."""
    match step.kind:
        case Call(input=given):
            misfits = [schemas.misfit(given, tool, has_references=True) for tool in tools[step.id]]
            if misfits and all(misfits):
                yield str(misfits[0])
            yield from _missing_fields(given, tools)
        case Task(text=text, steps=steps):
            yield from _missing_fields(text, tools)
            inner = {
                each.id: index.by_capability.get(normalize_name(each.capability or ""), []) for each in steps or ()
            }
            visible = {**tools, **inner}
            for each in steps or ():
                yield from (
                    f"In step {each.id!r} of its sub-task: {problem}" for problem in _problems(each, visible, index)
                )
        case SignalWait(schema=schema):
            if schema and (problem := signal_data.schema_problem(schema)):
                yield f"wait.schema: {problem}"
        case Sleep():
            pass
        case unknown:
            assert_never(unknown)


def _missing_fields(value: object, tools: Mapping[str, list[Manifest]]) -> Iterator[str]:
    """The references in a value to fields that an earlier step's output cannot have."""
    for source, *path in paths_in(value):
        causes = [schemas.missing_field(path, tool.output_schema) for tool in tools.get(source, ())]
        if causes and all(causes):
            reference = ".".join([source, *path])[:512]
            yield f"Cannot fill in ${{{reference}}}: in the output of {tools[source][0].name}, {causes[0]}"
