"""The next move in a task that a model plans, once every step so far is done. It follows from the journal alone.

The moves are to plan, review, escalate, answer or end. `prompt.py` decides what the model sees, from masked outputs,
and `validation.py` checks its proposal against the catalog. An answer's words pass through the planner to subscribers,
and are journaled once.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import MODEL_AGENT, Filling, Judgement, Proposal, Role, Written
from taskyard.journal.state import State
from taskyard.journal.step_state import StepState

T = TypeVar("T")

_MOST_REJECTIONS = 2
_BY_RULES = "The model could not plan this task, so rules made the plan."


@dataclass(frozen=True, slots=True)
class Ask:
    """Ask the model to fill a tool, plan, review or answer, or an operator to judge the results."""

    role: Role
    feedback: str | None = None
    rejected: bool = False
    """Whether `feedback` is why a plan was sent back."""


@dataclass(frozen=True, slots=True)
class Validate:
    """Check the model's proposal against the catalog, and then run it or send it back."""

    proposal: Proposal


@dataclass(frozen=True, slots=True)
class Ground:
    """Check the model's one call against the request. If it has declined, go on to a full plan, or to rules."""

    filling: Filling
    warnings: tuple[str, ...] = ()
    """For a plan that rules make in its place."""


@dataclass(frozen=True, slots=True)
class UseRules:
    """Let the router's rules plan the task instead."""

    warning: str


@dataclass(frozen=True, slots=True)
class End:
    text: str = ""
    error: Error | None = None
    question: str | None = None


Move = Ask | Validate | Ground | UseRules | End


def tool_for(role: Role, catalog: Iterable[Manifest]) -> Manifest | None:
    return next((tool for tool in catalog if tool.agent == MODEL_AGENT and tool.name == f"model-{role}"), None)


def next_move(state: State, rounds: int) -> Move:
    batch = state.plans[-1]
    step = state.steps[batch.steps[-1].id]
    match batch.role:
        case "fill":
            filling = output_of(state, step, Filling)
            if filling is None and _fault(step).code == "invalid_input":  # Too long for this model, but not for all.
                return Ground(Filling(), (f"{_BY_RULES} {_fault(step).message}",))
            return Ground(filling) if filling else give_up(state, _fault(step))
        case "context":
            return plan_again(state, rounds)
        case "plan":
            if (proposal := output_of(state, step, Proposal)) is None:
                return give_up(state, _fault(step))
            if proposal.invalid:
                return send_back(state, rounds, proposal.invalid)
            return End(question=proposal.question) if proposal.question and not proposal.steps else Validate(proposal)
        case "review":
            judgement = output_of(state, step, Judgement)
            if judgement is None or judgement.verdict == "accept":
                return Ask("answer")
            if judgement.verdict == "retry":
                return plan_again(state, rounds, f"The reviewer did not accept the results: {judgement.reason}")
            return Ask("escalate", judgement.reason)
        case "escalate":
            if step.succeeded:
                return Ask("answer")
            cause = _fault(step)
            return End(error=Error(cause.code, f"The reviewer left the results to an operator. {cause.message}"))
        case "answer":
            written = output_of(state, step, Written)
            if written and written.text.strip():
                return End(written.text.strip())
            return End() if state.work else give_up(state, _fault(step))
    went_well = not any(state.steps[each.id].error for each in batch.steps)  # A step that was not taken has none.
    # A retry starts with steps that no proposal of its own made.
    is_last = any(proposal.last for proposal in proposals(state)[-1:])
    return Ask("review") if went_well and is_last else plan_again(state, rounds)


def plan_again(state: State, rounds: int, feedback: str | None = None, *, rejected: bool = False) -> Move:
    if sum(batch.role == "plan" for batch in state.plans) < rounds:
        return Ask("plan", feedback, rejected)
    limit = f"The model was not done after {rounds} rounds of planning (TASKYARD_MAX_MODEL_ROUNDS)."
    return give_up(state, Error("over_budget", f"{limit} {feedback or ''}".strip()))


def send_back(state: State, rounds: int, reason: str) -> Move:
    if sum(batch.rejected is not None for batch in state.plans) < _MOST_REJECTIONS:
        return plan_again(state, rounds, reason, rejected=True)
    return give_up(state, Error("tool_failed", f"The model gave {_MOST_REJECTIONS + 1} invalid plans. {reason}"))


def give_up(state: State, cause: Error) -> Move:
    """Stop asking the model. Rules take over only if nothing has run, since their plan could repeat an effect."""
    if state.work:
        return End(error=cause)
    return UseRules(f"{_BY_RULES} {cause.message}")


def proposals(state: State) -> list[Proposal]:
    found = (output_of(state, step, Proposal) for step in state.steps.values() if step.role == "plan")
    return [proposal for proposal in found if proposal]


def criteria_of(state: State) -> list[str]:
    """What the model said success would be. It is fixed before any result is seen, so nothing can lower it later."""
    fixed = state.plans[0].criteria if state.plans else []
    for step in state.steps.values():
        if step.role is None:
            return fixed
        if step.role == "plan" and (proposal := output_of(state, step, Proposal)):
            fixed = proposal.criteria or fixed
    return []


def warnings(state: State) -> list[str]:
    """Warnings about the steps that serve the planner, since the Result does not show them."""
    lost = {
        "context": "The model planned without the context from {tool}.",
        "review": "The results were not reviewed.",
        "answer": "The model did not write the answer.",
    }
    kinds: dict[str, type[object]] = {"review": Judgement, "answer": Written}
    return [
        f"{lost[step.role].format(tool=step.shown.capability)} {_fault(step).message}"
        for step in state.steps.values()
        if step.role in lost
        and (step.error or (step.succeeded and step.role in kinds and not output_of(state, step, kinds[step.role])))
    ]


def output_of(state: State, step: StepState, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(state.outputs[step.id], kind) if step.succeeded else None
    except msgspec.ValidationError:
        return None


def _fault(step: StepState) -> Error:
    return step.error or Error("tool_failed", f"The output of {step.shown.capability} cannot be used.")
