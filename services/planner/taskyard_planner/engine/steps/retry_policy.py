"""After a failed attempt: try again, amend the input, fall back to the next tool, or fail the step."""

import zlib
from typing import Any

import msgspec

from taskyard.contract.errors import Error, ErrorCode
from taskyard.contract.manifest import ToolRef
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import ToolStep
from taskyard_planner.engine.inputs import Limits

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
_PATIENCE_WITH_FALLBACK = 2.0
_MOST_AMENDMENTS = 2
_INPUT_FAULTS = ("invalid_input", "too_large")


def after_failure(state: State, step: ToolStep, now: float, limits: Limits) -> facts.Revise | facts.Fail:
    seen, tool = step.observed, step.tool
    if seen is None or seen.error is None:
        return facts.Fail(step=step.id, error=_why_denied(step))
    error, fallback = seen.error, _fallback(step)
    assert tool is not None
    if error.code in _INPUT_FAULTS or (state.stop and not step.is_part_of_undo):
        return _fail(step, error)
    if seen.ran and not tool.idempotent:
        passed_over = f" {tool.name} is not idempotent, so {fallback.name} was not tried." if fallback else ""
        return _fail(step, Error(error.code, error.message + passed_over))
    if new := seen.declared:
        if (seen.ran or step.entered_before) and not tool.is_read_only and not new.idempotent:
            again = f" It may have run before, and {new.name} is not idempotent now, so it was not run again."
            return _fail(step, Error("outcome_unknown", error.message + again))
        return _revise(step, "redeclare", new, error)
    if changes := _amendment(step, seen):
        return msgspec.structs.replace(_revise(step, "amend", tool, error), changes=changes)
    patience = max(0.0, limits.retry_wait_seconds - step.waited)
    pause = _pause(state, step)
    # A limit on the rate is waited out, not counted. So is a refusal that ran nothing, such as of a replaced key.
    waits = (error.code == "rate_limited" and not fallback and pause < patience) or (not seen.ran and step.tries < 3)
    if seen.transient and (waits or step.tries <= tool.retries):
        asked = seen.retry_after or 0.0
        at = now + asked + pause
        if asked <= (min(patience, _PATIENCE_WITH_FALLBACK) if fallback else patience) and at < state.deadline:
            return _revise(step, "retry", tool, error, at)
        if asked:
            error = Error(error.code, f"{error.message} It can be tried again in {asked:.0f} s.")
    return _revise(step, "fallback", fallback, error) if fallback else _fail(step, error)


def after_refusal(
    state: State, step: ToolStep, error: Error, until: float, now: float, limits: Limits
) -> facts.Revise | facts.Fail:
    """Fall back, wait or fail, when the circuit breaker holds a step's tool back `until` a time."""
    assert step.tool is not None
    if step.observed and step.observed.error and step.tries:
        error = Error(step.observed.error.code, f"{step.observed.error.message} {error.message}")
    if fallback := _fallback(step):
        return _revise(step, "fallback", fallback, error)
    # A step that asks a model does not wait, since rules can plan sooner than the model comes back.
    if not step.role and until - now <= limits.retry_wait_seconds - step.waited and until < state.deadline:
        return _revise(step, "wait", step.tool, error, max(until, now) + _FIRST_PAUSE * _jitter(state, step))
    return _fail(step, Error(error.code, f"{error.message} It is tried again in {max(until - now, 1):.0f} s."))


def _amendment(step: ToolStep, seen: facts.Observe) -> dict[str, Any] | None:
    """What the tool suggests after finding nothing. The policy rules on the new input as on any other."""
    fresh = all(seen.instead != earlier.changes for earlier in step.amendments)
    found_nothing = seen.error is not None and seen.error.code == "no_data"
    return seen.instead if found_nothing and fresh and len(step.amendments) < _MOST_AMENDMENTS else None


def _fallback(step: ToolStep) -> ToolRef | None:
    return next(iter(step.route.tools[step.tool_at + 1 : step.tool_at + 2]), None)


def _revise(step: ToolStep, action: str, tool: ToolRef, error: Error, at: float = 0.0) -> facts.Revise:
    return facts.Revise(
        step=step.id, action=action, tool=tool.name, reason=error.message, code=error.code, not_before=at
    )


def _fail(step: ToolStep, error: Error) -> facts.Fail:
    return facts.Fail(step=step.id, error=_with_setbacks(step, error))


def _pause(state: State, step: ToolStep) -> float:
    """The seconds before the next attempt, which double with each try."""
    return min(_FIRST_PAUSE * 2.0 ** min(step.tries - 1, 16), _LONGEST_PAUSE) * (0.5 + _jitter(state, step) / 2)


def _jitter(state: State, step: ToolStep) -> float:
    """From 0 to 1. It comes from a hash, so that the engine stays a function of its arguments."""
    return zlib.crc32(f"{state.start.run}/{step.index}/{step.attempt}".encode()) / 2**32


def _why_denied(step: ToolStep) -> Error:
    """Why a step ends when an operator refused it, or the policy left it no tool."""
    if (decision := step.decision) and step.approval:
        who = f"{decision.by} refused it" if decision.by else "nobody decided in time (TASKYARD_APPROVAL_SECONDS)"
        reason = f": {decision.reason}" if decision.reason else "."
        return _with_setbacks(step, Error("denied", f"{step.approval.tool} needed an approval, and {who}{reason}"))
    errors = [error for _, error in step.setbacks]
    # If a tool did run, its failure says more than the denial of its fallback.
    code: ErrorCode = next((error.code for error in reversed(errors) if error.code != "denied"), "denied")
    return Error(code, " ".join(dict.fromkeys(error.message for error in errors)))


def _with_setbacks(step: ToolStep, error: Error) -> Error:
    earlier = "".join(f" Before that, {tool}: {setback.message}" for tool, setback in step.setbacks)
    # The first tool's reason, such as `no_data`, tells the caller more than a fallback's `tool_failed`.
    codes = [setback.code for _, setback in step.setbacks if setback.code not in ("denied", "blocked", "tool_failed")]
    return Error(codes[0] if codes and error.code == "tool_failed" else error.code, error.message + earlier)
