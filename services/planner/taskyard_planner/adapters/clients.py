"""Questions to the router and the scoper. While either is down, a task waits."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from taskyard.bus import blobs
from taskyard.bus.connection import UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.messages import (
    ExplainRequest,
    Explanation,
    Message,
    PolicyDecision,
    PreviousTask,
    RouteReply,
    RouteRequest,
    ScopeReply,
    ScopeRequest,
    StepToScope,
    encode,
)
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.telemetry import tracing
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine.commands import Authorize
from taskyard_planner.runtime.context import PlannerContext

_REQUEST_BYTES = 256 * 1024
_NAMES_AT_ONCE = 16
_TOOLS_AT_ONCE = 250
_KEPT_ROUTES = 1000


class _Explained(msgspec.Struct):
    tools: list[Explanation] = []
    error: Error | None = None


R = TypeVar("R", RouteReply, ScopeReply, _Explained)


async def route_text(
    context: PlannerContext, state: State, text: str | None, earlier: PreviousTask | None
) -> RouteReply:
    """A text that the rules cannot plan gives a reply with an error, since a model may do better."""
    request = RouteRequest(caller=state.caller, task_id=state.task_id, text=text, earlier=earlier)
    try:
        return await _ask(context, state, subjects.ROUTE, request, RouteReply)
    except TaskyardError as error:
        return RouteReply(error=error.error)


async def route_steps(
    context: PlannerContext, state: State, steps: Sequence[Step], *, semantic: bool = False
) -> RouteReply:
    """A name is routed once for each revision of the catalog. A traced task always asks, so that its trace is whole."""
    await retry(context.catalog.tools)
    revision = context.catalog.revision
    known = {} if tracing.exporter.get() and spans.task_trace(state).sampled else context.routes
    routing, names = RouteReply(), []
    for name in dict.fromkeys(step.capability for step in steps if step.capability):
        if route := known.get((revision, name)):
            routing.routes[name] = route
        else:
            names.append(name)
    for first in range(0, len(names), _NAMES_AT_ONCE):
        some = names[first : first + _NAMES_AT_ONCE]
        request = RouteRequest(caller=state.caller, task_id=state.task_id, capabilities=some, semantic=semantic)
        part = await _ask(context, state, subjects.ROUTE, request, RouteReply)
        routing.routes |= part.routes
        routing.warnings += part.warnings
        if part.revision is not None:
            if len(context.routes) > _KEPT_ROUTES:
                context.routes.clear()
            context.routes |= {(part.revision, name): route for name, route in part.routes.items()}
    return routing


async def rank(context: PlannerContext, state: State, text: str) -> list[str]:
    request = RouteRequest(caller=state.caller, task_id=state.task_id, text=text, rank=True)
    return (await _ask(context, state, subjects.ROUTE, request, RouteReply)).ranked


async def allowed(context: PlannerContext, state: State, tools: Sequence[Manifest]) -> list[tuple[Manifest, bool]]:
    """Those that the policy lets this task use, and whether each would wait for an operator."""
    found: list[Explanation] = []
    for first in range(0, len(tools), _TOOLS_AT_ONCE):
        part = [_bare(tool.ref()) for tool in tools[first : first + _TOOLS_AT_ONCE]]
        request = ExplainRequest(caller=state.caller, task_id=state.task_id, tools=part, scopes=state.start.scopes)
        found += (await _ask(context, state, subjects.EXPLAIN, request, _Explained)).tools
    outcomes = zip(tools, (explanation.outcome for explanation in found), strict=True)
    return [(tool, outcome == "waits") for tool, outcome in outcomes if outcome in ("runs", "waits")]


async def authorize(context: PlannerContext, state: State, wave: Sequence[Authorize]) -> list[PolicyDecision]:
    """A decision for each step, in as few requests as will hold them."""
    batches: list[list[StepToScope]] = [[]]
    size = 0
    for command in wave:
        step = StepToScope(
            step=command.step,
            attempt=command.attempt,
            capability=command.capability,
            tools=[_bare(tool) for tool in command.tools],
            input=await blobs.pack(context.bus, blobs.SCOPER, state.start.run, command.input),
            approved=command.approved,
        )
        # A token or a denial comes back for each tool, and the reply must fit too.
        needed = len(encode(step)) + 1024 * len(command.tools)
        if size and size + needed > _REQUEST_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(step)
        size += needed
    decisions: list[PolicyDecision] = []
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
        decisions += (await _ask(context, state, subjects.SCOPE, request, ScopeReply)).verdicts
    return decisions


def _bare(tool: ToolRef) -> ToolRef:
    """Less what the policy does not read."""
    return msgspec.structs.replace(tool, view=None, criteria=[], secret=[])


async def _ask(context: PlannerContext, state: State, subject: str, request: Message, kind: type[R]) -> R:
    body = encode(request)
    headers = {subjects.TRACEPARENT: state.start.traceparent, subjects.CORRELATION_ID: state.start.correlation_id}

    async def attempt() -> R:
        reply = msgspec.json.decode((await context.bus.request_any(subject, body, headers)).data, type=kind)
        if reply.error and reply.error.code == "unavailable":
            raise UnavailableError(reply.error.message)
        if reply.error:
            raise TaskyardError(reply.error.code, reply.error.message)
        return reply

    await context.caps.take(place := (state.caller, subject))
    try:
        return await retry(attempt)
    finally:
        context.caps.give_back(place)
