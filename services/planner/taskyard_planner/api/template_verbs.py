"""The control verbs for templates."""

import uuid
from typing import Any

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.result import Result
from taskyard.contract.task import Id, Labels
from taskyard.journal.store import Journal
from taskyard.telemetry import propagation
from taskyard_planner.api.request import Request, Verbs
from taskyard_planner.api.task_verbs import find_task
from taskyard_planner.templates import checking, saving, store
from taskyard_planner.templates.template import Template, proper_name, task_of

verbs = Verbs()


class ListTemplates(msgspec.Struct):
    name: str | None = None


class RemoveTemplate(msgspec.Struct):
    name: str
    shared: bool = False


class SaveTemplate(msgspec.Struct):
    name: str
    task_id: Id
    parameters: dict[str, str | list[str]] = {}
    """For each parameter, the input that it replaces as `step.input`, or a list of them."""
    description: str = ""
    shared: bool = False


class FillTemplate(msgspec.Struct):
    name: str
    parameters: dict[str, Any] = {}


class RunTemplate(FillTemplate):
    task_id: Id | None = None
    labels: Labels = {}


@verbs.add("template-register")
async def register(request: Request[dict[str, Any]]) -> Template:
    return await _check_and_store(request, request.body)


@verbs.add("template-save")
async def save(request: Request[SaveTemplate]) -> Template:
    asked = request.body
    state, _ = await find_task(request.context, Journal(request.bus, request.caller, asked.task_id))
    if isinstance(state, Result):
        raise TaskyardError("conflict", f"The task is {state.status}. Only a completed task can be saved.")
    chosen = {name: [each] if isinstance(each, str) else each for name, each in asked.parameters.items()}
    document = saving.document_of(state, chosen, await request.context.catalog.tools())
    await saving.check_subtasks(request.bus, state)
    about = {"name": asked.name, "description": asked.description, "shared": asked.shared}
    return await _check_and_store(request, document | about)


@verbs.add("template-list")
async def list_templates(request: Request[ListTemplates]) -> dict[str, Any]:
    if request.body.name is not None:
        return {"templates": [await store.find(request.bus, request.caller, request.body.name)]}
    return {"templates": await store.visible(request.bus, request.caller)}


@verbs.add("template-fill")
async def fill(request: Request[FillTemplate]) -> dict[str, Any]:
    task = await _filled_task(request, request.body)
    # The name is apart from the task, where a gateway of the first release would refuse it.
    return {"template": task.pop("template"), "task": task}


@verbs.add("template-run")
async def run(request: Request[RunTemplate]) -> Result:
    request.task_id = request.task_id or uuid.uuid4().hex
    labels = {"labels": request.body.labels} if request.body.labels else {}
    body = encode(await _filled_task(request, request.body) | labels | {"task_id": request.task_id})
    passed = (subjects.CORRELATION_ID, subjects.REPLY_TO)
    headers = {name: value for name in passed if (value := header(request.message, name))}
    headers |= propagation.message_headers(propagation.extract_from_message(request.message.headers))
    try:
        await jetstream.store(request.bus, subjects.submit(request.caller), body, headers)
    except jetstream.FullError as full:
        raise TaskyardError("overloaded", f"{full} Wait for some tasks to end, and send it again.") from None
    return Result(task_id=request.task_id, status="running", waiting_for="planner")


@verbs.add("template-remove")
async def remove(request: Request[RemoveTemplate]) -> dict[str, Any]:
    asked = request.body
    if asked.shared:
        await request.require_operator("remove a shared template")
    await store.remove(request.bus, None if asked.shared else request.caller, name := proper_name(asked.name))
    return {"removed": name}


async def _check_and_store(request: Request[Any], document: dict[str, Any]) -> Template:
    template = checking.read_template(document, await request.context.catalog.forms(), request.context.settings)
    if template.shared:
        await request.require_operator("share a template")
    await store.put(request.bus, request.caller, template)
    return template


async def _filled_task(request: Request[Any], asked: FillTemplate) -> dict[str, Any]:
    template = await store.find(request.bus, request.caller, asked.name)
    return task_of(template, asked.parameters, await request.context.catalog.forms(), request.context.settings)
