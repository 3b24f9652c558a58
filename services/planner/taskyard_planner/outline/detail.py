"""One step in full: what went in and came out, what it cost, and what was decided about it."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.workflows import Version
from taskyard.contract.result import Pause
from taskyard.contract.task import Call
from taskyard.journal import facts
from taskyard.journal.progress import wait_of
from taskyard.journal.step_state import UNDO_SUFFIX, EachStep, PauseStep, StepState, SubTaskStep, ToolStep
from taskyard_planner.outline.chronicle import Chronicle
from taskyard_planner.outline.inputs import input_of
from taskyard_planner.outline.rows import Row, Rows
from taskyard_planner.outline.statuses import parts_of

_VALUE_BYTES = 32 * 1024
_MOST_LISTED = 50


class Value(Struct, omit_defaults=True):
    """A JSON value, or if it is large, its size and how its text begins."""

    value: Any = None
    size: int = 0
    beginning: str | None = None


class Note(Struct):
    kind: str
    text: str


class NotTaken(Struct):
    reason: str
    values: dict[str, Any]


class Detail(Struct, kw_only=True, omit_defaults=True):
    row: Row
    tool: str | None = None
    agent: str | None = None
    replica: str = ""
    code_version: Version | None = None
    reason: str | None = None
    """Why its tool was chosen."""
    scopes: list[str] = []
    tries: int = 0
    replays: int = 0
    usd: float = 0.0
    tokens: int = 0
    input: Value | None = None
    output: Value | None = None
    cause: Error | None = None
    """Its error. Under that name, a Client would take the whole reply for a refusal."""
    not_taken: NotTaken | None = None
    notes: list[Note] = []
    pause: Pause | None = None
    """A sleep's or a wait's own, also once it has ended."""
    pauses: list[Pause] = []
    """What it or its sub-tasks wait for now."""
    subtasks: list[str] = []
    undo: Call | None = None
    undone_by: Row | None = None


def detail_of(chronicle: Chronicle, rows: Rows, step: StepState, *, whole: bool) -> Detail:
    """Without `whole`, a large input or output is cut."""
    state, wait = chronicle.state, wait_of(chronicle.state, step)
    undo = state.steps.get(step.id + UNDO_SUFFIX)
    detail = Detail(
        row=rows.row(step),
        tool=step.ran_on,
        cause=step.error,
        not_taken=NotTaken(step.not_taken.reason, step.not_taken.values) if step.not_taken else None,
        notes=[note for _, fact in chronicle.by_step[step.id] if (note := _note(fact))][-_MOST_LISTED:],
        pause=step.pause if isinstance(step, PauseStep) else None,
        pauses=list(wait.pauses[:_MOST_LISTED]) if wait else [],
        subtasks=step.subtasks[:_MOST_LISTED],
        undo=step.shown.undo,
        undone_by=rows.row(undo) if undo else None,
    )
    if isinstance(step, ToolStep):
        detail.input = _value(input_of(chronicle, step), whole=whole)
    elif isinstance(step, EachStep | SubTaskStep):
        detail.input = _value(step.shown.task or step.shown.input, whole=whole)
    if step.id in state.shown_outputs:
        detail.output = _value(state.shown_outputs[step.id], whole=whole)
    _add_attempts(detail, chronicle, step)
    for each in _with_parts(step):
        _add_costs(detail, chronicle, each)
    return detail


def _value(value: Any, *, whole: bool) -> Value:
    text = encode(value)
    if whole or len(text) <= _VALUE_BYTES:
        return Value(value)
    return Value(size=len(text), beginning=text[: _VALUE_BYTES // 8].decode(errors="ignore"))


def _add_attempts(detail: Detail, chronicle: Chronicle, step: StepState) -> None:
    is_suspended = False
    for _, fact in chronicle.by_step[step.id]:
        match fact:
            case facts.Routed():
                detail.reason = fact.reason
            case facts.Dispatch():
                detail.agent = fact.agent
                detail.replays += is_suspended
                detail.tries += not is_suspended
                is_suspended = False
            case facts.Suspend():
                is_suspended = True
            case facts.Execution():
                detail.replica, detail.code_version = fact.replica, fact.run_version or fact.version
            case facts.Observe():
                detail.replica = fact.replica or detail.replica


def _add_costs(detail: Detail, chronicle: Chronicle, step: StepState) -> None:
    prices = {tool.name: tool.cost_usd for _, tool in step.attempts if tool}
    for _, fact in chronicle.by_step[step.id]:
        if isinstance(fact, facts.Grant) and fact.scope not in detail.scopes:
            detail.scopes = [*detail.scopes, fact.scope]
        elif isinstance(fact, facts.Observe) and fact.spent:
            detail.usd += fact.spent.usd
            detail.tokens += fact.spent.tokens
        elif isinstance(fact, facts.Observe) and fact.ran:
            detail.usd += prices.get(fact.tool or "", 0.0)


def _with_parts(step: StepState) -> Iterator[StepState]:
    yield step
    for part in parts_of(step):
        yield from _with_parts(part)


def _note(fact: facts.Fact) -> Note | None:
    match fact:
        case facts.Deny():
            return Note("Denied", f"{fact.tool}: {fact.error.message}")
        case facts.Dequeued():
            return Note("Queued", f"{fact.tool}: {fact.seconds:.1f} s ({fact.reason})")
        case facts.ApprovalDecided(approved=bool(approved)):
            said = ": ".join(filter(None, [fact.by or "Nobody decided in time", fact.reason]))
            return Note("Approved" if approved else "Refused", said)
        case facts.Review(accepted=False):
            return Note("Unmet criteria", "; ".join(fact.unmet))
        case facts.Revise() if fact.action != "replay":
            changes = f" {encode(fact.changes).decode()}" if fact.changes else ""
            return Note(f"Revision: {fact.action}", f"{fact.tool}: {fact.reason}{changes}")
    return None
