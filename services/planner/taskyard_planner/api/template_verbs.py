"""The control verbs for templates."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.result import Result
from taskyard.contract.task import Id
from taskyard.journal.event import Event
from taskyard.journal.state import State
from taskyard.journal.store import Journal
from taskyard_planner.api.request import Request
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.templates import checking, saving, store
from taskyard_planner.templates.template import Template, proper_name, task_of


class _ListTemplates(msgspec.Struct):
    name: str | None = None


class _RemoveTemplate(msgspec.Struct):
    name: str
    shared: bool = False


class _SaveTemplate(msgspec.Struct):
    name: str
    task_id: Id
    parameters: dict[str, str | list[str]] = {}
    description: str = ""
    shared: bool = False


class _FillTemplate(msgspec.Struct):
    name: str
    parameters: dict[str, Any] = {}


class _RunTemplate(_FillTemplate):
    task_id: Id | None = None


class TemplateVerbs:
    def __init__(
        self,
        context: PlannerContext,
        find: Callable[[Journal], Awaitable[tuple[State | Result, list[Event]]]],
        require_operator: Callable[[Request, str], Awaitable[None]],
    ) -> None:
        self._context = context
        self._bus = context.node.bus
        self._find = find
        self._require_operator = require_operator
        self.by_name: dict[str, Callable[[Request], Awaitable[Any]]] = {
            "template-register": self._register_template,
            "template-save": self._save_template,
            "template-list": self._list_templates,
            "template-fill": self._fill_template,
            "template-run": self._run_template,
            "template-remove": self._remove_template,
        }

    async def _register_template(self, request: Request) -> Template:
        return await self._keep_template(request, request.fields())

    async def _save_template(self, request: Request) -> Template:
        asked = request.read(_SaveTemplate)
        state, _ = await self._find(Journal(self._bus, request.caller, asked.task_id))
        if isinstance(state, Result):
            raise TaskyardError("conflict", f"The task is {state.status}. Only a completed task can be saved.")
        chosen = {name: [each] if isinstance(each, str) else each for name, each in asked.parameters.items()}
        document = saving.document_of(state, chosen, await self._context.catalog.tools())
        await saving.check_subtasks(self._bus, state)
        about = {"name": asked.name, "description": asked.description, "shared": asked.shared}
        return await self._keep_template(request, document | about)

    async def _keep_template(self, request: Request, document: dict[str, Any]) -> Template:
        template = checking.read_template(document, await self._context.catalog.tools(), self._context.settings)
        if template.shared:
            await self._require_operator(request, "share a template")
        await store.put(self._bus, request.caller, template)
        return template

    async def _list_templates(self, request: Request) -> Any:
        if (name := request.read(_ListTemplates).name) is not None:
            return {"templates": [await store.find(self._bus, request.caller, name)]}
        return {"templates": await store.visible(self._bus, request.caller)}

    async def _fill_template(self, request: Request) -> Any:
        return {"task": await self._task_of(request.caller, request.read(_FillTemplate))}

    async def _run_template(self, request: Request) -> Result:
        asked = request.read(_RunTemplate)
        request.task_id = asked.task_id or uuid.uuid4().hex
        body = encode(await self._task_of(request.caller, asked) | {"task_id": request.task_id})
        passed = (subjects.CORRELATION_ID, subjects.TRACEPARENT, subjects.REPLY_TO)
        headers = {name: value for name in passed if (value := header(request.message, name))}
        try:
            await jetstream.store(self._bus, subjects.submit(request.caller), body, headers)
        except jetstream.FullError as full:
            raise TaskyardError("overloaded", f"{full} Wait for some tasks to end, and send it again.") from None
        return Result(task_id=request.task_id, status="running", waiting_for="planner")

    async def _task_of(self, caller: str, asked: _FillTemplate) -> dict[str, Any]:
        template = await store.find(self._bus, caller, asked.name)
        return task_of(template, asked.parameters, await self._context.catalog.tools(), self._context.settings)

    async def _remove_template(self, request: Request) -> Any:
        asked = request.read(_RemoveTemplate)
        if asked.shared:
            await self._require_operator(request, "remove a shared template")
        await store.remove(self._bus, None if asked.shared else request.caller, name := proper_name(asked.name))
        return {"removed": name}
