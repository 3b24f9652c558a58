"""Finds the steps of a plan that are sure to fail, before any step has had an effect."""

from collections.abc import Iterator, Mapping, Sequence

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import Route
from taskyard.contract.references import paths_in
from taskyard.contract.spelling import squash
from taskyard.contract.task import Step, Task
from taskyard_planner.engine import schemas


class ToolIndex:
    """The catalog's manifests, by a tool's agent and name, and by squashed capability."""

    def __init__(self, catalog: Sequence[Manifest]) -> None:
        self.catalog = catalog
        self.by_name = {(tool.agent, tool.name): tool for tool in catalog}
        self.by_capability: dict[str, list[Manifest]] = {}
        for tool in catalog:
            for capability in tool.capabilities:
                self.by_capability.setdefault(squash(capability), []).append(tool)


def may_hold_secret(task: Task, index: ToolIndex) -> bool:
    """Whether any step's input is for a tool with secret fields, or for a capability that the catalog lacks."""
    for step in task.steps or ():
        tools = index.by_capability.get(squash(step.capability or ""))
        if (step.task and may_hold_secret(step.task, index)) or (
            step.input and (not tools or any(tool.secret for tool in tools))
        ):
            return True
    return False


def is_needed(steps: Sequence[Step], routes: Mapping[str, Route]) -> bool:
    """Whether a late failure could cost anything. A plan that only reads, with no secrets, is left to its agents."""
    tools = (tool for route in routes.values() for tool in route.tools)
    return any(step.task for step in steps) or any(tool.secret or not tool.is_read_only for tool in tools)


def faults(steps: Sequence[Step], routes: Mapping[str, Route], index: ToolIndex) -> dict[str, Error]:
    """By step id: why its input, or one in its sub-task, cannot be right."""
    tools: dict[str, list[Manifest]] = {}
    for step in steps:
        route = routes.get(step.capability or "") or Route()
        found = [index.by_name.get((tool.agent, tool.name)) for tool in route.tools]
        tools[step.id] = [tool for tool in found if tool] if all(found) else []
    problems = {step.id: next(_problems(step, tools, index), None) for step in steps}
    return {name: Error("invalid_input", problem) for name, problem in problems.items() if problem}


def unoffered(steps: Sequence[Step], index: ToolIndex) -> Iterator[tuple[str, Step]]:
    """The steps of sub-tasks whose capability the catalog lacks, each with the id of the step that holds it."""

    def within(task: Task | None) -> Iterator[Step]:
        for step in (task.steps or ()) if task else ():
            if task and step.capability and not task.semantic and squash(step.capability) not in index.by_capability:
                yield step
            yield from within(step.task)

    return ((step.id, inner) for step in steps for inner in within(step.task))


def _problems(step: Step, tools: Mapping[str, list[Manifest]], index: ToolIndex) -> Iterator[str]:
    """`tools` has those of each step that this one can refer to. A problem counts only if each of them has it."""
    own = tools[step.id]
    if own and all(misfits := [schemas.misfit(step.input, tool, is_template=True) for tool in own]):
        yield str(misfits[0])
    for source, *path in paths_in([step.input, step.task and step.task.text]):
        causes = [schemas.missing_field(path, tool.output_schema) for tool in tools.get(source, ())]
        if causes and all(causes):
            reference = ".".join([source, *path])[:512]
            yield f"Cannot fill in ${{{reference}}}: in the output of {tools[source][0].name}, {causes[0]}"
    if step.task and step.task.steps:
        inner = {each.id: index.by_capability.get(squash(each.capability or ""), []) for each in step.task.steps}
        visible = {**tools, **inner}
        for each in step.task.steps:
            yield from (
                f"In step {each.id!r} of its sub-task: {problem}" for problem in _problems(each, visible, index)
            )
