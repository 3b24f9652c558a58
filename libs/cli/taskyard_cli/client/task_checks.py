"""The checks of a parsed task that `validate` makes, and that a planner makes only once it has the task."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.steps.mistakes import late_times, mistakes_in, offered_by
from taskyard.contract.steps.needs import UNDO_NAME, steps_in, uses_in
from taskyard.contract.task import Task

_MOST_MISTAKES = 10


def check_against_tools(task: Task, catalog: Callable[[], Sequence[Manifest]]) -> list[str]:
    """Raise for the task's mistakes, or give the capabilities whose outputs it reads and no known tool offers."""
    read = _capabilities_read(task)
    tools = catalog() if read else ()
    found = itertools.chain(
        mistakes_in(task, tools), _bad_schemas(task), map(str, late_times(task.steps or [], time.time()))
    )
    if mistakes := list(itertools.islice(found, _MOST_MISTAKES)):
        raise TaskyardError("invalid_task", "\n".join(mistakes))
    tools_for = offered_by(tools)
    return [capability for capability in read if not tools_for(capability)]


def _capabilities_read(task: Task) -> list[str]:
    steps = [step for step, _ in steps_in(task.steps)]
    uses = [(step, use) for step in steps for use in uses_in(step)]
    names = {step.id if use.own and use.path[0] == UNDO_NAME else use.path[0] for step, use in uses}
    # The Result of a sub-task holds the outputs of its steps.
    names |= {inner.id for step in steps if step.task and step.id in names for inner, _ in steps_in(step.task.steps)}
    return list(dict.fromkeys(step.capability for step in steps if step.capability and step.id in names))


def _bad_schemas(task: Task) -> Iterator[str]:
    for step, place in steps_in(task.steps):
        if step.wait and step.wait.schema:
            import jsonschema  # It is slow to import.

            try:
                jsonschema.Draft202012Validator.check_schema(step.wait.schema)
            except jsonschema.SchemaError as error:
                yield f"{place}.wait.schema: it is no JSON Schema: at {error.json_path}, {error.message[:300]}."
