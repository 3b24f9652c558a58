"""Finds the steps of a plan that are sure to fail, before any step has had an effect.

Each input is held against its tool's schema, and each reference against the fields of its step's output schema. A step
that is sure to fail gets `invalid_input` or `no_tool`, and if any other step may change something, all the others are
`skipped`. A value that comes from a reference is checked once it is known, before anyone is asked to approve it. Only
the agent runs a tool's own validators.
"""

from collections.abc import Iterator, Mapping, Sequence

from taskyard.contract.errors import Error, ErrorCode
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import Route
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.mistakes import Mistake, late_times
from taskyard.contract.task import Step, Task
from taskyard.journal.state import State
from taskyard_planner import plan_checks
from taskyard_planner.engine.plan import calls_in, is_costly


class ToolIndex:
    """The catalog's manifests, by a tool's agent and name, and by normalized capability."""

    def __init__(self, catalog: Sequence[Manifest], forms: Sequence[Manifest] | None = None) -> None:
        self.catalog = catalog
        self.forms = catalog if forms is None else forms
        """Each tool once for each version that has it, newest first. An input is wrong only if all would refuse it."""
        self.by_name: dict[tuple[str, str], list[Manifest]] = {}
        self.by_capability: dict[str, list[Manifest]] = {}
        for tool in self.forms:
            self.by_name.setdefault((tool.agent, tool.name), []).append(tool)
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
    task: Task,
    routes: Mapping[str, Route],
    inner_routes: Mapping[str, Route],
    index: ToolIndex,
    now: float,
    *,
    is_subtask: bool,
) -> dict[str, Error]:
    """Why each step that is sure to fail will, by step id. `inner_routes` are the router's for the `unoffered`."""

    def tools_for(capability: str) -> list[Manifest]:
        if capability not in routes:
            return index.by_capability.get(normalize_name(capability), [])
        listed = [index.by_name.get((tool.agent, tool.name)) for tool in routes[capability].tools]
        return [tool for forms in listed for tool in forms or ()] if all(listed) else []

    steps = task.steps or []
    found: dict[str, Error] = {}
    for mistake in (
        *plan_checks.mistakes(steps, tools_for, task.params, is_filled_in=is_subtask),
        *late_times(steps, now),
    ):
        found.setdefault(mistake.steps[0], _error("invalid_input", mistake))
    for position, step in enumerate(steps):
        if step.undo and (error := routes.get(step.undo.capability, Route()).error):
            message = f"It could not have been undone. steps[{position}].undo: {error.message}"
            found.setdefault(step.id, Error(error.code, message))
    for ids, place, capability in _unoffered(steps, index):
        if error := inner_routes.get(capability, Route()).error:
            found.setdefault(ids[0], _error(error.code, Mistake(ids, place, error.message)))
    return found


def unoffered(steps: Sequence[Step], index: ToolIndex) -> list[Step]:
    """A step for each capability that a sub-task names, for a step or an undo, and that the catalog lacks."""
    names = dict.fromkeys(capability for *_, capability in _unoffered(steps, index))
    return [Step(id=f"step{number}", capability=name) for number, name in enumerate(names, 1)]


def _unoffered(
    steps: Sequence[Step], index: ToolIndex, ids: tuple[str, ...] = (), place: str = ""
) -> Iterator[tuple[tuple[str, ...], str, str]]:
    for position, step in enumerate(steps):
        if (task := step.task) is None:
            continue
        above, here = (*ids, step.id), f"{place}steps[{position}].task."
        for at, inner in enumerate(() if task.semantic else task.steps or ()):
            for field, name in (("capability", inner.capability), ("undo", inner.undo and inner.undo.capability)):
                if name and normalize_name(name) not in index.by_capability:
                    yield (*above, inner.id), f"{here}steps[{at}].{field}", name
        yield from _unoffered(task.steps or (), index, above, here)


def _error(code: ErrorCode, mistake: Mistake) -> Error:
    inside = f"In step {mistake.steps[-1]!r} of its sub-task, at " if mistake.steps[1:] else ""
    return Error(code, f"{inside}{mistake}")
