"""What a schedule runs: checks it, makes each run's task of it, and shows it without its secrets."""

from typing import Any

import msgspec

import taskyard_conditions
from taskyard.bus.connection import UnavailableError
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.contract.messages import encode
from taskyard.contract.messages.schedules import LABEL, ScheduleSpec
from taskyard.contract.parsing import parse_task, task_document
from taskyard.contract.spelling import normalize_name
from taskyard.contract.steps.mistakes import offered_by
from taskyard.contract.task import Task
from taskyard.telemetry.masking import MASK, scrub_pieces, secrets_in
from taskyard_planner import plan_checks
from taskyard_planner.engine.plan import calls_in
from taskyard_planner.engine.planning.preflight import ToolIndex, may_hold_secret
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.schedules.record import Job, Record
from taskyard_planner.templates import store as templates
from taskyard_planner.templates.template import proper_name, refuse, task_of

_MOST_BYTES = 128 * 1024


async def read_job(context: PlannerContext, owner: str, name: str, spec: ScheduleSpec) -> Job:
    """Refuse what is sure to fail at every tick."""
    if (spec.task is None) == (spec.template is None):
        refuse(f"A schedule needs either a task or a template, and has {'neither' if spec.task is None else 'both'}.")
    if spec.template is not None:
        job = Job(template=proper_name(spec.template), parameters=spec.parameters)
    elif spec.parameters:
        refuse("parameters: only a template has those. Put the values in the task.")
    else:
        _parse(context, spec.task.encode() if isinstance(spec.task, str) else encode(spec.task))
        job = Job(task=task_document(spec.task) if isinstance(spec.task, str) else spec.task)
    if (size := len(encode(job))) > _MOST_BYTES:
        what = "The task has" if job.task else "The parameters have"
        raise TaskyardError("too_large", f"{what} {size:,} bytes, and a schedule's limit is {_MOST_BYTES:,}.")
    task, index = await _task(context, owner, job), await context.catalog.index()
    if field := next((field for field in ("task_id", "retry_of") if getattr(task, field)), None):
        refuse(f"task.{field}: a scheduled task has none, since each run is a new task with an id of its own.")
    if task.labels.get(LABEL, name) != name:
        refuse(f"task.labels: {LABEL!r} is set on each run, to the schedule's name. Give yours another name.")
    _parse(context, _body(task, name, name))
    _check_tools(task, index)
    job.has_secrets = may_hold_secret(task, index)
    return job


async def body_of(context: PlannerContext, record: Record, task_id: str) -> bytes:
    """A run's task. A template is filled in as it is now. No error quotes a parameter, since listings show it."""
    try:
        _parse(context, body := _body(await _task(context, record.owner, record.job), record.name, task_id))
    except UnavailableError:
        raise
    except TaskyardError as error:
        given = record.job.parameters
        if not record.job.has_secrets:
            raise
        # What a task's parser says may quote any part of it.
        message = scrub_pieces(error.message, set(secrets_in(given, given))) if given else "Its task is not valid now."
        raise TaskyardError(error.code, message) from None
    return body


async def shown(context: PlannerContext, record: Record) -> Job:
    """The job for a listing. A secret may reach its field through a list or a parameter, so all values are hidden."""
    job = record.job
    try:
        task = await _task(context, record.owner, job)
    except TaskyardError:
        task = None
    if task and not job.has_secrets and not may_hold_secret(task, await context.catalog.index()):
        return job
    if job.template:
        return Job(template=job.template, parameters=dict.fromkeys(job.parameters, MASK))
    return Job(task=_outline(task) if task else {})


async def _task(context: PlannerContext, owner: str, job: Job) -> Task:
    document = job.task
    if job.template is not None:
        template = await templates.find(context.node.bus, owner, job.template)
        document = task_of(template, job.parameters, await context.catalog.forms(), context.settings)
    return _parse(context, encode(document))


def _parse(context: PlannerContext, body: bytes) -> Task:
    return parse_task(body, context.settings, check_condition=taskyard_conditions.check)


def _body(task: Task, name: str, task_id: str) -> bytes:
    return encode(msgspec.structs.replace(task, task_id=task_id, labels=task.labels | {LABEL: name}))


def _check_tools(task: Task, index: ToolIndex) -> None:
    offered = {*index.by_capability, *(normalize_name(tool.name) for tool in task.tools)}
    for holder, step, call in calls_in(task):
        if not holder.semantic and normalize_name(call.capability) not in offered:
            hint = did_you_mean(call.capability, (name for tool in index.catalog for name in tool.capabilities))
            hint = hint or " `taskyard list-tools` shows what is offered."
            raise TaskyardError("no_tool", f"Step {step.id}: no tool offers {call.capability!r}.{hint}")
    if mistake := next(plan_checks.mistakes(task.steps or [], offered_by(index.forms), task.params), None):
        refuse(f"task.{mistake}")


def _outline(task: Task) -> dict[str, Any]:
    """The steps' ids, their capabilities, and the names of their inputs."""
    steps: list[dict[str, Any]] = []
    for step in task.steps or ():
        steps.append({"id": step.id})
        if step.capability:
            steps[-1] |= {"capability": step.capability, "input": dict.fromkeys(step.input, MASK)}
        elif step.task:
            steps[-1]["task"] = _outline(step.task)
    return {"steps": steps} if steps else {"text": MASK}
