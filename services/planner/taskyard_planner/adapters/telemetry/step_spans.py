"""What the spans of steps say: attempts, waits, loops and undos. `spans` gives them their ids and their parents."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.steps.timing import rfc3339
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, PauseStep, StepState, ToolStep
from taskyard.telemetry import tracing
from taskyard_planner.adapters.telemetry import endings

WHOLE = "whole"
"""The part of a loop or an undo that its other spans hang below."""


class StepSpan(NamedTuple):
    name: str
    step: StepState
    part: int | str
    """An attempt's number, or a name that no other span of the step has."""
    attributes: dict[str, Any]
    start: float | None = None
    """None for a span that takes no time."""
    error: Error | None = None


def ended_by(state: State, fact: facts.Fact, *, with_content: bool) -> Iterator[StepSpan]:
    """The spans that end with a fact."""
    ended = endings.ended_steps(state, fact)
    if isinstance(fact, facts.Observe):
        yield _attempt(state.steps[fact.step], fact.attempt, fact.error)
    for wait in endings.ended_waits(state, fact, ended):
        if wait.kind == "approval":
            yield _approval(wait)
        elif wait.kind != "tool":  # That wait is an attempt, which has its span.
            yield _pause(state, wait, with_content)
    for step in ended:
        if endings.left_an_attempt(step):
            yield _attempt(step, step.attempt, step.error)
        if step.undoes:
            yield _undo(step)
        elif isinstance(step, EachStep) and step.items is not None:
            yield _loop(step)
        elif isinstance(fact, facts.NotTaken):
            yield _not_taken(step, fact, with_content)
        elif isinstance(fact, facts.Fail) and not _shows_its_failure(step):
            yield StepSpan("step", step, "failure", {}, error=fact.error)


def _shows_its_failure(step: StepState) -> bool:
    """Whether another span does. A loop only counts the items that it skipped, since they may be thousands."""
    if step.observed or endings.left_an_attempt(step) or (isinstance(step, PauseStep) and step.pause):
        return True
    return step.loop is not None and endings.item_outcome(step) == "skipped"


def _attempt(step: StepState, attempt: int, error: Error | None) -> StepSpan:
    began, tool = step.attempts[attempt - 1]
    agent = tool.agent if tool else "planner"
    attributes = tracing.genai_attributes("invoke_agent", {"agent.name": agent}) | {"taskyard.attempt": attempt}
    if tool:
        attributes["taskyard.tool"] = tool.name
    if tool and not tool.is_run_by_caller:
        attributes |= tracing.messaging_attributes("send", "taskyard.step.{agent}")
    return StepSpan(f"invoke_agent {agent}", step, attempt, attributes, began, error)


def _approval(wait: endings.EndedWait) -> StepSpan:
    step = wait.step
    assert isinstance(step, ToolStep)
    _, tool = step.approval_requests[wait.number]
    attributes = {"taskyard.tool": tool, "taskyard.outcome": wait.outcome}
    if wait.outcome in ("approved", "refused"):
        attributes["taskyard.by"] = step.decisions[wait.number].by or ""
    return StepSpan(f"approval {tool}", step, f"approval-{wait.number}", attributes, wait.began_at)


def _pause(state: State, wait: endings.EndedWait, with_content: bool) -> StepSpan:
    step = wait.step
    assert isinstance(step, PauseStep)
    assert step.pause is not None
    name, signal = "wait" if wait.kind == "signal" else wait.kind, step.pause.signal
    attributes = {"taskyard.outcome": wait.outcome, "taskyard.until": rfc3339(step.pause.expires_at)}
    if signal:
        attributes["taskyard.signal"] = signal
        if step.shown.wait and step.shown.wait.signal == signal:  # One that references make may hold an id.
            name += f" {signal}"
    if with_content and step.pause.question:
        attributes["taskyard.question"] = tracing.excerpt(step.pause.question.encode())
    if wait.outcome == "received":
        output = state.shown_outputs[step.id]
        attributes["taskyard.by"] = output["by"]
        if with_content:
            attributes["taskyard.signal.data"] = tracing.excerpt(encode(output["data"]))
    return StepSpan(name, step, "wait", attributes, wait.began_at, step.error if step.timed_out else None)


def _loop(loop: EachStep) -> StepSpan:
    counts = Counter(map(endings.item_outcome, loop.items or ()))
    attributes: dict[str, Any] = {"taskyard.outcome": str(loop.outcome), "taskyard.items.count": counts.total()}
    attributes |= {f"taskyard.items.{outcome}": count for outcome, count in counts.items()}
    return StepSpan(f"for_each {loop.shown.capability or 'task'}", loop, WHOLE, attributes, loop.began_at, loop.error)


def _undo(step: StepState) -> StepSpan:
    attributes = {"taskyard.undoes": step.undoes, "taskyard.outcome": str(step.outcome)}
    return StepSpan(f"undo {step.shown.capability}", step, WHOLE, attributes, step.began_at, step.error)


def _not_taken(step: StepState, fact: facts.NotTaken, with_content: bool) -> StepSpan:
    attributes = {"taskyard.outcome": "not_taken", "taskyard.reason": fact.reason}
    if with_content and fact.values:
        attributes["taskyard.condition.values"] = tracing.excerpt(encode(fact.values))
    return StepSpan("not_taken", step, "not-taken", attributes)
