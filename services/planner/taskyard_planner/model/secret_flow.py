"""Where a model's step may send a secret: back to the agent that gave it, or into a field that is marked secret.

A model never sees a secret, but an instruction planted in a page can have it refer to one in a search, or guess one
piece by piece with conditions.
"""

from collections import ChainMap
from collections.abc import Mapping, Set
from typing import Any

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.references import Filler
from taskyard.contract.steps import conditions
from taskyard.journal import loops
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState, ToolStep
from taskyard.telemetry.masking import MASK, conceal


def leak(state: State, step: ToolStep, limit: int) -> Error | None:
    """The error for a model's step whose references would carry a secret anywhere else."""
    tool = step.tool
    if tool is None or step.role or not (state.plan and state.plan.by_model):
        return None
    # Outputs are not compared here, since each of a loop's items would compare them all again.
    masked = {
        name: state.shown_outputs[name]
        for name in step.shown.needs
        if state.shown_outputs.get(name) is not state.outputs.get(name) and _agent_of(state.steps[name]) != tool.agent
    }
    if not masked:
        return None
    real: Mapping[str, Any] = state.outputs
    without: Mapping[str, Any] = ChainMap(masked, state.outputs)
    if loop := step.loop:
        real = loops.with_item(real, loop.exact.for_each, step.position)
        without = loops.with_item(without, loop.exact.for_each, step.position, masked=True)
    sent, harmless = Filler(real, limit).fill(step.written), Filler(without, limit * len(MASK), MASK).fill(step.written)
    if conceal(sent, tool.secret, ()) == conceal(harmless, tool.secret, ()):
        return None
    givers = [name for name in masked if masked[name] != state.outputs[name]]
    return Error(
        "denied",
        f"Step {step.id} would pass a secret from {', '.join(givers)} to {tool.name}, on another agent. "
        "A model may do that only in a field that the tool marks secret.",
    )


def outputs_for(state: State, expression: str, names: Set[str]) -> dict[str, Any]:
    """The named outputs, as a model's condition reads them."""
    paths = [path for path in conditions.step_paths(expression) if path[0] in names]
    real, shown = (
        conditions.pruned({name: outputs[name] for name in names}, paths)
        for outputs in (state.outputs, state.shown_outputs)
    )
    return {name: _without_secrets(state, expression, real[name], shown[name], name) for name in sorted(names)}


def items_for(state: State, expression: str, for_each: loops.ForEach, items: list[Any]) -> list[Any]:
    """A loop's items, as a model's condition reads them."""
    shown = [loops.item_at(state.shown_outputs, for_each, position, masked=True) for position in range(len(items))]
    if not any(path[0] == "item" for path in conditions.step_paths(expression)):
        return shown
    return list(_without_secrets(state, expression, items, shown, "item"))


def _without_secrets(state: State, expression: str, real: Any, shown: Any, name: str) -> Any:
    """The masked value, so that no way of writing a condition can tell anything of a secret.

    It raises if the condition names a masked part, since its answer would then be about the mask.
    """
    masked = conceal(shown, (), state.known_secrets)  # A later step may have shown that a value here is secret.
    if masked != real and _reaches_mask(masked, set(conditions.fields_in(expression))):
        raise TaskyardError("denied", f"A model's condition may not read a secret, and this one reads one in {name}.")
    return masked


def _reaches_mask(value: Any, fields: Set[str]) -> bool:
    if isinstance(value, dict):
        return any(_reaches_mask(value[field], fields) for field in fields if field in value)
    if isinstance(value, list):
        return any(_reaches_mask(item, fields) for item in value)
    return isinstance(value, str) and MASK in value


def _agent_of(step: StepState) -> str | None:
    """The agent that gave a step's output, if one gave it all. Each of a loop's items may have had another tool."""
    if isinstance(step, EachStep) and step.route:
        agents = {tool.agent for tool in step.route.tools}
        return agents.pop() if len(agents) == 1 else None
    tools = step.route.tools if isinstance(step, ToolStep) else ()
    return next((tool.agent for tool in tools if tool.name == step.ran_on), None)
