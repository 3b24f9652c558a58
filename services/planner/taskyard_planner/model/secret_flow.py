"""Where a model's step may send a secret: back to the agent that gave it, or into a field that is marked secret."""

from taskyard.contract.errors import Error
from taskyard.contract.references import Filler
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard.telemetry.masking import MASK, conceal


def leak(state: State, step: ToolStep, limit: int) -> Error | None:
    """The error for a model's step whose references would carry a secret anywhere else.

    A model never sees a secret, but an instruction planted in a page can have it refer to one in a search.
    """
    tool = step.tool
    if tool is None or step.role or not (state.plan and state.plan.by_model):
        return None
    masked = {
        name: state.shown_outputs[name]
        for name in step.shown.needs
        if state.shown_outputs[name] != state.outputs[name] and _agent_of(state.tool_steps.get(name)) != tool.agent
    }
    if not masked:
        return None
    real = Filler(state.outputs, limit).fill(step.written)
    without = Filler(state.outputs | masked, limit * len(MASK), MASK).fill(step.written)
    if conceal(real, tool.secret, ()) == conceal(without, tool.secret, ()):
        return None
    return Error(
        "denied",
        f"Step {step.id} would pass a secret from {', '.join(masked)} to {tool.name}, on another agent. "
        "A model may do that only in a field that the tool marks secret.",
    )


def _agent_of(step: ToolStep | None) -> str | None:
    return next((tool.agent for tool in step.route.tools if tool.name == step.ran_on), None) if step else None
