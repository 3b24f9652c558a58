"""The part of a tool's step that differs if the caller runs the tool: it waits for a signal, not for an agent.

The task's `start` holds the caller's tools, so every round of a model and every retry has them.
"""

from taskyard.contract import caller_tools
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.timing import rfc3339
from taskyard.journal import facts, step_input
from taskyard.journal.mailbox import real_data
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard_planner import schemas, signal_data
from taskyard_planner.engine import filling
from taskyard_planner.engine.inputs import Replied, Signalled
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import observing


def check_input(reaction: Reaction, step: ToolStep) -> None:
    """Refuse an input that the caller must not be given. No agent stands before its tool to check one."""
    state, limit = reaction.state, reaction.limits.max_value_bytes
    tool = next(tool for tool in state.start.tools if normalize_name(tool.name) == normalize_name(step.capability))
    given = step_input.filled_input(state, step, limit)
    if (size := len(encode(given))) > caller_tools.MAX_INPUT_BYTES:
        limit_words = f"a tool that the caller runs takes {caller_tools.MAX_INPUT_BYTES:,}"
        raise TaskyardError("too_large", f"The input has {size:,} bytes, and {limit_words}.")
    if given != filling.shown_input(state, step, limit):
        message = f"The input holds a secret. The caller reads the input of {tool.name} from events, which show none."
        raise TaskyardError("denied", message)
    if signal_data.schema_problem(tool.input_schema):
        # Clients generate schemas that cannot be applied whole, such as patterns that look ahead.
        problem = schemas.misfit(given, caller_tools.manifest_of(tool), has_references=False)
    elif problem := signal_data.misfit(given, tool.input_schema):
        problem = f"{tool.name} cannot take this input. input{problem.removeprefix('data')}"
    if problem:
        raise TaskyardError("invalid_input", problem)


def expires_at(step: ToolStep, now: float) -> float:
    assert step.tool is not None
    own = step.shown.budget.seconds if step.shown.budget else None
    return now + min(step.tool.timeout, own or step.tool.timeout)


def not_awaited(state: State, given: Signalled | facts.Signal) -> Error | None:
    """Why no step takes this result. None is kept for later, since only a call that was made can have one."""
    if given.to_step is None:
        return Error("invalid_input", "step: a tool's result needs the step of its call, as `tool_calls` lists it.")
    step = state.tool_steps.get(given.to_step)
    if step is None or step.call is None:
        return Error("not_found", f"The task has no step {given.to_step!r} that has asked its caller to run a tool.")
    if not step.awaits_caller:
        why = "has its result already" if step.observed and step.observed.signal_id else "has timed out or was stopped"
        return Error("conflict", f"The call of step {step.id!r} {why}, so this result was not stored.")
    return None


def take_result(reaction: Reaction, step: ToolStep, signal: facts.Signal) -> None:
    result = caller_tools.read_result(real_data(signal))
    _observe(reaction, step, result, signal.signal_id)


def time_out(reaction: Reaction, step: ToolStep) -> None:
    assert step.call is not None
    message = f"The caller sent no result for {step.call.tool} by {rfc3339(step.call.expires_at or reaction.now)}."
    _observe(reaction, step, caller_tools.ToolResult(error=Error("timeout", message)), None)


def _observe(reaction: Reaction, step: ToolStep, result: caller_tools.ToolResult, signal_id: str | None) -> None:
    output = None if result.error else result.output
    replied = Replied(step.id, step.attempt, AttemptReply(error=result.error), output, len(encode(output)))
    observed, *review = observing.of_reply(reaction.state, step, replied, reaction.limits)
    assert isinstance(observed, facts.Observe)
    observed.signal_id = signal_id
    observing.record(reaction, step, [observed, *review])
