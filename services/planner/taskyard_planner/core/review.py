"""After a failed attempt: try again, fall back to the next tool, or fail the step."""

import zlib

from taskyard.errors import Error
from taskyard.journal import facts
from taskyard.journal.state import State, StepState
from taskyard_planner.core.signals import Limits

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
_PATIENCE_WITH_FALLBACK = 2.0
_INPUT_FAULTS = ("invalid_input", "too_large")


def review(state: State, step: StepState, now: float, limits: Limits) -> facts.Revise | facts.Fail:
    seen, tool = step.observed, step.tool
    if seen is None or seen.error is None:
        return facts.Fail(step=step.id, error=_refusal(step))
    if tool is None or seen.error.code in _INPUT_FAULTS or (seen.ran and not tool.idempotent):
        return facts.Fail(step=step.id, error=_with_setbacks(step, seen.error))
    fallback = step.route.tools[step.tool_at + 1 : step.tool_at + 2]
    error = seen.error
    if seen.transient and step.tries <= tool.retries:
        asked = seen.retry_after or 0.0
        patience = max(0.0, limits.retry_wait_seconds - step.waited)
        at = now + asked + _pause(state, step)
        if asked <= (min(patience, _PATIENCE_WITH_FALLBACK) if fallback else patience) and at < state.deadline:
            return facts.Revise(step=step.id, action="retry", tool=tool.name, reason=error.message, not_before=at)
        if asked:
            error = Error(error.code, f"{error.message} It can be tried again in {asked:.0f} s.")
    if fallback:
        return facts.Revise(step=step.id, action="fallback", tool=fallback[0].name, reason=error.message)
    return facts.Fail(step=step.id, error=_with_setbacks(step, error))


def _pause(state: State, step: StepState) -> float:
    """Doubles with each try. The jitter comes from a hash, so that the core stays a function of its arguments."""
    jitter = zlib.crc32(f"{state.start.run}/{step.index}/{step.attempt}".encode()) / 2**32
    return min(_FIRST_PAUSE * 2.0 ** (step.tries - 1), _LONGEST_PAUSE) * (0.5 + jitter / 2)


def _refusal(step: StepState) -> Error:
    """Why a step ends when an operator refused it, or the policy left it no tool."""
    if decision := step.decision:
        who = f"{decision.by} refused it" if decision.by else "nobody decided in time (TASKYARD_APPROVAL_SECONDS)"
        reason = f": {decision.reason}" if decision.reason else "."
        return _with_setbacks(step, Error("denied", f"{step.approvals[0].tool} needed an approval, and {who}{reason}"))
    errors = [error for _, error in step.setbacks]
    # If a tool did run, its failure says more than the denial of its fallback.
    code = next((error.code for error in reversed(errors) if error.code != "denied"), "denied")
    return Error(code, " ".join(dict.fromkeys(error.message for error in errors)))


def _with_setbacks(step: StepState, error: Error) -> Error:
    earlier = "".join(f" Before that, {tool}: {setback.message}" for tool, setback in step.setbacks)
    return Error(error.code, error.message + earlier)
