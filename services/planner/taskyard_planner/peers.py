"""Questions to the router and the scoper. While either is down, a task waits."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from taskyard import subjects
from taskyard.bus import blobs
from taskyard.bus.connection import UnavailableError, persist
from taskyard.contract import Task
from taskyard.errors import TaskyardError
from taskyard.journal.state import State
from taskyard.messages import RouteReply, RouteRequest, ScopeReply, ScopeRequest, StepToScope, Verdict, encode
from taskyard_planner import threads
from taskyard_planner.core.signals import Authorize, Exporting, Inheritance, Planned
from taskyard_planner.desk import Desk

R = TypeVar("R", RouteReply, ScopeReply)

_REQUEST_BYTES = 256 * 1024
_NAMES_AT_ONCE = 16


async def make_plan(desk: Desk, state: State, task: Task, inherited: Inheritance) -> Planned | Exporting:
    request = RouteRequest(caller=state.caller, task_id=state.task_id, text=task.text, semantic=task.semantic)
    if task.steps is None:
        thread = await threads.recall(desk.bus, state)
        request.earlier = thread.last
        routing = await _ask(desk, state, subjects.ROUTE, request, RouteReply)
        if routing.export:
            if earlier := await threads.answered(desk.bus, state.caller, thread):
                return Exporting(earlier)
            routing.question = "What should be exported? Ask for the data first, and then export it on the same thread."
        if task.planner == "model":
            routing.warnings.append(
                "The task asked for a model's plan, but this mesh has no model. Rules made the plan."
            )
        return Planned(routing.steps, True, routing)
    routing = RouteReply()
    names = list(dict.fromkeys(step.capability for step in task.steps if step.capability))
    for first in range(0, len(names), _NAMES_AT_ONCE):
        request.capabilities = names[first : first + _NAMES_AT_ONCE]
        part = await _ask(desk, state, subjects.ROUTE, request, RouteReply)
        routing.routes |= part.routes
        routing.warnings += part.warnings
    return Planned(task.steps, task.parallel, routing, inherited)


async def authorize(desk: Desk, state: State, wave: Sequence[Authorize]) -> list[Verdict]:
    """A verdict for each step, in as few requests as will hold them."""
    batches: list[list[StepToScope]] = [[]]
    size = 0
    for command in wave:
        step = StepToScope(
            step=command.step,
            attempt=command.attempt,
            capability=command.capability,
            tools=[msgspec.structs.replace(tool, view=None, criteria=[], secret=[]) for tool in command.tools],
            input=await blobs.pack(desk.bus, blobs.SCOPER, state.start.run, command.input),
            approved=command.approved,
        )
        # A token or a denial comes back for each tool, and the reply must fit too.
        needed = len(encode(step)) + 1024 * len(command.tools)
        if size and size + needed > _REQUEST_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(step)
        size += needed
    verdicts: list[Verdict] = []
    for steps in batches:
        request = ScopeRequest(
            caller=state.caller,
            task_id=state.task_id,
            run=state.start.run,
            deadline=state.deadline,
            seconds=(state.budget.seconds or 0.0) + state.seconds_before,
            scopes=state.start.scopes,
            steps=steps,
        )
        verdicts += (await _ask(desk, state, subjects.SCOPE, request, ScopeReply)).verdicts
    return verdicts


async def _ask(desk: Desk, state: State, subject: str, request: RouteRequest | ScopeRequest, kind: type[R]) -> R:
    body = encode(request)
    headers = {subjects.TRACEPARENT: state.start.traceparent, subjects.CORRELATION_ID: state.start.correlation_id}

    async def attempt() -> R:
        reply = msgspec.json.decode((await desk.bus.request_any(subject, body, headers)).data, type=kind)
        if reply.error and reply.error.code == "unavailable":
            raise UnavailableError(reply.error.message)
        if reply.error:
            raise TaskyardError(reply.error.code, reply.error.message)
        return reply

    async with desk.caps.place((state.caller, subject)):
        return await persist(attempt)
