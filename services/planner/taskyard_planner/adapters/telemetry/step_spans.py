"""What the spans of steps say: attempts, waits, loops and undos. `spans` gives them their ids and their parents.

A step's spans have `taskyard.step`, `.tool`, `.attempt` and `.replica`. These attributes also begin with `taskyard.`:

- `outcome` is `succeeded` or `failed` on a step, a loop or an undo. A wait has one of the metric `taskyard_waits`.
- `reason` says why a step backs off, why a task stops, or which condition was false. On `queue` it is `rate`,
  `exclusive` or `paused`.
- `signal` and `until` name what a wait is for and when it ends, and `by` is who signalled or decided.
- `items.count` and the other `items.*` count a loop's items. One that was skipped or not taken has no span.
- `undoes` is the step that an undo takes back.
- `question`, `signal.data` and `condition.values` are content, so they need `TASKYARD_TRACE_CONTENT`.

A sub-task's step has the tool `task`, and its spans hang below the attempt. The agent is `the caller` for a tool that
the caller runs. A `backoff` is sent as it begins, with its planned length. A wait is marked as failed only if its
timeout fails its step, and a step that was not taken never is.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.steps.timing import rfc3339
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, LocalStep, PauseStep, Phase, StepState, ToolStep, WorkflowStep
from taskyard.telemetry import tracing
from taskyard_planner.adapters.telemetry import endings, workflow_spans
from taskyard_planner.adapters.telemetry.span import WHOLE, Span


def ended_by(state: State, at: float, fact: facts.Fact, *, with_content: bool) -> Iterator[Span]:
    """The spans that end with a fact."""
    match fact:
        case facts.Observe():
            yield from _attempt(state.steps[fact.step], fact.attempt, fact.error)
        case facts.Suspend():
            crash = tracing.span_error("crash", "Its replica stopped.") if fact.reason == "crash" else None
            yield from _attempt(state.steps[fact.step], fact.attempt, crash, fact.reason)
        case facts.Queued() if fact.returned:
            yield from _attempt(state.steps[fact.step], fact.returned, None, "returned")
        case facts.Deny():
            yield Span(f"deny {fact.tool}", state.steps[fact.step], None, {"taskyard.tool": fact.tool}, at, fact.error)
        case facts.Revise() if fact.not_before > at:
            about = {"taskyard.tool": fact.tool, "taskyard.reason": fact.reason}
            yield Span(f"backoff {fact.tool}", state.steps[fact.step], None, about, end=fact.not_before)
        case facts.Plan():
            yield from _reused(state, fact)
    ended = endings.ended_steps(state, fact)
    yield from workflow_spans.ended_by(state, at, fact, ended, with_content)
    waits = {}
    for wait in endings.ended_waits(state, at, fact, ended):
        if wait.kind == "approval":
            assert isinstance(wait.step, ToolStep)
            yield _approval(wait.step, wait.number, wait.outcome)
        elif wait.kind == "queue":
            assert isinstance(wait.step, ToolStep)
            assert wait.step.place is not None
            queued = fact if isinstance(fact, facts.Dequeued) else wait.step.place.queued
            about = {"taskyard.tool": queued.tool, "taskyard.reason": queued.reason, "taskyard.outcome": wait.outcome}
            yield Span(f"queue {queued.tool}", wait.step, None, about, wait.began_at)
        else:
            waits[wait.step.id] = wait.outcome
    for step in ended:
        if endings.left_an_attempt(step):
            yield from _attempt(step, step.attempt, step.error)
        if isinstance(fact, facts.NotTaken):
            yield _not_taken(step, fact, with_content)
        elif step.undoes or not _never_began(step, at):
            yield _whole(state, step, waits.get(step.id) or str(step.outcome), with_content)


def open_spans(state: State, *, with_content: bool) -> Iterator[Span]:
    """The spans that have begun and not ended, each before its children."""
    for step in state.active_in_order:
        if step.phase is Phase.DONE or step.began_at is None:
            continue
        yield _whole(state, step, "", with_content)
        if isinstance(step, ToolStep) and len(step.approval_requests) > len(step.decisions):
            yield _approval(step, len(step.decisions), "")
        if step.is_running or (isinstance(step, ToolStep) and step.awaits_caller):
            yield from _attempt(step, step.attempt, None)
        yield from workflow_spans.open_wait(step)


def _never_began(step: StepState, at: float) -> bool:
    """Whether a step was cut short before its turn. A loop only counts the items that it skipped: they may be many."""
    if step.loop and step.began_at == at and not step.attempts and endings.item_outcome(step) == "skipped":
        return True
    return step.began_at is None


def _whole(state: State, step: StepState, outcome: str, with_content: bool) -> Span:
    """A step's own span. Its name has the step's id and its tool, since a viewer's rows show nothing else."""
    attributes: dict[str, Any] = {"taskyard.outcome": outcome}
    if isinstance(step, PauseStep) and step.pause:
        return _pause(state, step, outcome, with_content)
    if isinstance(step, EachStep):
        counts = Counter(map(endings.item_outcome, step.items or ()) if outcome else ())
        attributes["taskyard.items.count"] = len(step.items or ())
        attributes |= {f"taskyard.items.{ending}": count for ending, count in counts.items()}
        name = f"for_each {step.id}: {step.shown.capability or 'task'}"
    elif isinstance(step, ToolStep):
        if tool := step.ran_on or (step.tool and step.tool.name):
            attributes["taskyard.tool"] = tool
        if step.undoes:
            attributes["taskyard.undoes"] = step.undoes
        name = _subject(step) if isinstance(step, LocalStep) else f"{_subject(step)}: {tool or step.capability}"
    else:
        name = f"step {step.id}: {'wait' if isinstance(step, PauseStep) else 'task'}"
    return Span(name, step, WHOLE, attributes, step.began_at, step.error)


def _subject(step: ToolStep) -> str:
    if step.undoes:
        return f"undo {step.undoes}"
    kind = "workflow" if isinstance(step, WorkflowStep) else "local" if isinstance(step, LocalStep) else "step"
    return f"{kind} {_short_id(step)}"


def _short_id(step: StepState) -> str:
    """A call's id without that of its workflow, whose span is right above."""
    return step.id.removeprefix(step.workflow.id).removeprefix(".") if step.workflow else step.id


def _attempt(step: StepState, attempt: int, error: Error | None, suspension: str = "") -> Iterator[Span]:
    if isinstance(step, LocalStep):  # It is sent to no agent.
        return
    began, tool = step.attempts[attempt - 1]
    agent = tool.agent if tool else "planner"
    attributes = tracing.genai_attributes("invoke_agent", {"agent.name": agent}) | {"taskyard.attempt": attempt}
    if tool:
        attributes["taskyard.tool"] = tool.name
    if tool and not tool.is_run_by_caller:
        attributes |= tracing.messaging_attributes("send", "taskyard.step.{agent}")
    if suspension:
        attributes["taskyard.suspension"] = suspension
    yield Span(f"invoke_agent {agent}", step, attempt, attributes, began, error, "client")


def _approval(step: ToolStep, number: int, outcome: str) -> Span:
    began, tool = step.approval_requests[number]
    attributes = {"taskyard.tool": tool, "taskyard.outcome": outcome}
    if outcome in ("approved", "refused"):
        attributes["taskyard.by"] = step.decisions[number].by or ""
    elif not outcome and step.approval:
        attributes["taskyard.until"] = rfc3339(step.approval.expires_at)
    return Span(f"approval {tool}", step, f"approval-{number}", attributes, began)


def _pause(state: State, step: PauseStep, outcome: str, with_content: bool) -> Span:
    pause = step.pause
    assert pause is not None
    name = f"{'question' if pause.question else 'wait' if pause.signal else 'sleep'} {_short_id(step)}"
    attributes = {"taskyard.outcome": outcome, "taskyard.until": rfc3339(pause.expires_at)}
    if pause.signal:
        attributes["taskyard.signal"] = pause.signal
        # One that references make may hold data, and the id of a workflow's wait has the name already.
        if step.shown.wait and step.shown.wait.signal == pause.signal and not step.workflow:
            name += f": {pause.signal}"
    if with_content and pause.question:
        attributes["taskyard.question"] = tracing.excerpt(pause.question.encode())
    if outcome == "received":
        output = state.shown_outputs[step.id]
        attributes["taskyard.by"] = output["by"]
        if with_content:
            attributes["taskyard.signal.data"] = tracing.excerpt(encode(output["data"]))
    return Span(name, step, WHOLE, attributes, step.began_at, step.error if step.timed_out else None)


def _not_taken(step: StepState, fact: facts.NotTaken, with_content: bool) -> Span:
    attributes = {"taskyard.outcome": "not_taken", "taskyard.reason": fact.reason}
    if with_content and fact.values:
        attributes["taskyard.condition.values"] = tracing.excerpt(encode(fact.values))
    return Span(f"not_taken {step.id}", step, WHOLE, attributes)


def _reused(state: State, plan: facts.Plan) -> Iterator[Span]:
    """The steps whose outputs a retry takes from the task before it."""
    for shown in plan.steps:
        if reused := (plan if plan.workflow else state.plans[0]).reused.get(shown.id):
            step = state.steps[shown.id]
            name = f"reuse {_short_id(step)}" + (f": {reused.tool}" if reused.tool else "")
            yield Span(name, step, WHOLE, {"taskyard.outcome": "reused"})
