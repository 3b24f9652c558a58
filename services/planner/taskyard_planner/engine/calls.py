"""Makes a workflow's calls into steps of its task."""

from collections.abc import Sequence

import msgspec

from taskyard.contract.messages import workflows
from taskyard.contract.messages.attempts import NOTE_CHARS
from taskyard.contract.messages.routing import RouteReply
from taskyard.contract.messages.workflows import ANSWER_SIGNAL, Ask
from taskyard.contract.references import escape
from taskyard.contract.result import PlanStep
from taskyard.contract.task import Step
from taskyard.journal import facts
from taskyard.journal.state import State
from taskyard.journal.step_state import WorkflowStep
from taskyard.telemetry.masking import scrub, scrub_pieces
from taskyard_planner.engine.inputs import Inheritance, Planned, WorkflowAsked
from taskyard_planner.engine.plan import make_plan


def new_asks(workflow: WorkflowStep, asks: Sequence[Ask]) -> list[Ask]:
    """Those that are not on record. A workflow sends each until it hears that it is."""
    return list({ask.key: ask for ask in asks if ask.key not in workflow.calls}.values())


def id_of(workflow: WorkflowStep, key: str) -> str:
    return workflows.step_id(workflow.id, workflow.generation, key)


def steps_of(workflow: WorkflowStep, asks: Sequence[Ask]) -> list[Step]:
    """The calls that a caller could have listed as steps. What a workflow gives is data, and never a reference."""
    steps = []
    for ask in asks:
        name = id_of(workflow, ask.key)
        if ask.kind == "call":
            steps.append(Step(id=name, capability=ask.name, input=escape(ask.input), undo=ask.undo))
        elif ask.kind == "sleep":
            steps.append(Step(id=name, sleep=escape(ask.sleep or 0)))
        elif ask.kind == "wait" and (wait := ask.wait):
            signal = ANSWER_SIGNAL + name if wait.question else escape(wait.signal)
            texts = {"signal": signal, "question": escape(wait.question), "timeout": escape(wait.timeout)}
            steps.append(Step(id=name, wait=msgspec.structs.replace(wait, **texts)))
    return steps


def plan_of(state: State, workflow: WorkflowStep, asks: Sequence[Ask], given: WorkflowAsked, now: float) -> facts.Plan:
    """The fact that adds new calls."""
    steps = steps_of(workflow, asks)
    ids, known = {step.id for step in steps}, [secret for ask in asks for secret in ask.secrets]
    faults = {name: fault for name, fault in given.faults.items() if name in ids}
    planned = Planned(steps, True, RouteReply(routes=given.routes), Inheritance(known_secrets=known), faults=faults)
    made = make_plan(state, planned)
    listed = {step.id: step for step in made.steps}
    secrets = msgspec.convert(made.secrets or {}, facts.PlanSecrets)
    hides_digests = bool(made.secrets or state.known_secrets)
    plan = facts.Plan(steps=[], workflow=workflow.id, faults=made.faults, has_undo=made.has_undo)
    plan.routes = {name: route for name, route in made.routes.items() if state.call_routes.get(name) != route}
    for ask in asks:
        name = id_of(workflow, ask.key)
        call = facts.WorkflowCall(key=ask.key, kind=ask.kind, idempotent=ask.idempotent)
        if shown := PlanStep(name, None, {}, [], local=ask.name) if ask.kind == "step" else listed.get(name):
            shown.workflow, call.step = workflow.id, name
            plan.steps.append(shown)
        elif ask.kind == "progress":
            call.value = ask.value | {"text": _masked_note(ask.value["text"], state)}
        else:
            call.value = now if ask.name == "now" else ask.value  # Replicas' clocks may differ from the journal's.
            call.optional = ask.name == workflows.DEFAULT
        if hides_digests:
            secrets.digests[ask.key] = ask.digest
        else:
            call.digest = ask.digest
        plan.calls.append(call)
    plan.secrets = msgspec.to_builtins(secrets) or None
    return plan


def _masked_note(text: str, state: State) -> str:
    """A note that was cut short may end in a part of a secret."""
    return (scrub_pieces if len(text) >= NOTE_CHARS else scrub)(text, state.known_secrets)
