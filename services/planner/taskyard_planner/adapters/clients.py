"""The `Router` and `Scoper` ports, over NATS."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from taskyard.bus import blobs
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest, ToolRef
from taskyard.contract.messages import Message, encode
from taskyard.contract.messages.routing import PreviousTask, Route, RouteReply, RouteRequest
from taskyard.contract.messages.scoping import (
    ExplainReply,
    ExplainRequest,
    Explanation,
    PolicyDecision,
    ScopeReplies,
    ScopeReply,
    ScopeRequest,
    ScopeRequests,
    StepToScope,
    UndoToScope,
)
from taskyard.contract.task import Step
from taskyard.journal.state import State
from taskyard.telemetry import tracing
from taskyard_planner.adapters.caps import Caps
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine import stopping
from taskyard_planner.engine.commands import Authorize

_REQUEST_BYTES = 256 * 1024
_NAMES_AT_ONCE = 16
_TOOLS_AT_ONCE = 250
_KEPT_ROUTES = 1000
_WAVES_AT_ONCE = 32
_SHARED_REPLY_SECONDS = 1.0


R = TypeVar("R", RouteReply, ScopeReply, ExplainReply)


class _Client:
    def __init__(self, bus: Bus, cap: int) -> None:
        """`cap` bounds one caller's unanswered requests on each subject."""
        self._bus = bus
        self._requests_out: Caps[tuple[str, str]] = Caps(cap)

    async def _ask(self, state: State, subject: str, request: Message, kind: type[R], *, may_refuse: bool = False) -> R:
        """The reply. Its error is raised, unless it `may_refuse`."""
        body = encode(request)
        headers = spans.task_trace(state).headers | {subjects.CORRELATION_ID: state.start.correlation_id}

        async def attempt() -> R:
            reply = msgspec.json.decode((await self._bus.request_any(subject, body, headers)).data, type=kind)
            if reply.error and reply.error.code == "unavailable":
                raise UnavailableError(reply.error.message)
            if reply.error and not may_refuse:
                raise TaskyardError(reply.error.code, reply.error.message)
            return reply

        await self._requests_out.acquire(place := (state.caller, subject))
        try:
            return await retry(attempt)
        finally:
            self._requests_out.release(place)


class RouterClient(_Client):
    def __init__(self, bus: Bus, catalog: Catalog, cap: int) -> None:
        super().__init__(bus, cap)
        self._catalog = catalog
        self._routes: LRUCache[tuple[int, str], Route] = LRUCache(_KEPT_ROUTES)
        """What the router has said, by the catalog's revision and a capability."""

    async def route_text(self, state: State, text: str | None, earlier: PreviousTask | None) -> RouteReply:
        request = RouteRequest(caller=state.caller, task_id=state.task_id, text=text, earlier=earlier)
        try:
            reply = await self._ask(state, subjects.ROUTE, request, RouteReply, may_refuse=True)
        except TaskyardError as error:
            return RouteReply(error=error.error)
        # Where rules find no tool, a model still may.
        return RouteReply(error=reply.error, shortlist=reply.shortlist, simple=reply.simple) if reply.error else reply

    async def route_steps(self, state: State, steps: Sequence[Step], *, semantic: bool = False) -> RouteReply:
        """A name is routed once for each revision of the catalog. A traced task always asks, for a whole trace."""
        await retry(self._catalog.tools)
        revision = self._catalog.revision
        is_traced = _is_traced(state)
        routing, names = RouteReply(), []
        for name in dict.fromkeys(name for step in steps for name in step.capabilities):
            if not is_traced and (route := self._routes.get((revision, name))):
                routing.routes[name] = route
            else:
                names.append(name)
        for first in range(0, len(names), _NAMES_AT_ONCE):
            some = names[first : first + _NAMES_AT_ONCE]
            request = RouteRequest(caller=state.caller, task_id=state.task_id, capabilities=some, semantic=semantic)
            part = await self._ask(state, subjects.ROUTE, request, RouteReply)
            routing.routes |= part.routes
            routing.warnings += part.warnings
            if part.revision is not None:
                self._routes.update({(part.revision, name): route for name, route in part.routes.items()})
        return routing

    async def rank(self, state: State, text: str) -> list[str]:
        request = RouteRequest(caller=state.caller, task_id=state.task_id, text=text, rank=True)
        return (await self._ask(state, subjects.ROUTE, request, RouteReply)).ranked


class ScoperClient(_Client):
    def __init__(self, bus: Bus, cap: int) -> None:
        super().__init__(bus, cap)
        self._gathered: list[tuple[ScopeRequest, asyncio.Future[ScopeReply | None]]] = []
        self._sharing: set[asyncio.Task[None]] = set()

    async def allowed(self, state: State, tools: Sequence[Manifest]) -> list[tuple[Manifest, bool]]:
        found: list[Explanation] = []
        for first in range(0, len(tools), _TOOLS_AT_ONCE):
            part = [_bare(tool.ref()) for tool in tools[first : first + _TOOLS_AT_ONCE]]
            request = ExplainRequest(caller=state.caller, task_id=state.task_id, tools=part, scopes=state.start.scopes)
            found += (await self._ask(state, subjects.EXPLAIN, request, ExplainReply)).tools
        outcomes = zip(tools, (explanation.outcome for explanation in found), strict=True)
        return [(tool, outcome == "waits") for tool, outcome in outcomes if outcome in ("runs", "waits")]

    async def authorize(self, state: State, wave: Sequence[Authorize]) -> list[PolicyDecision]:
        """A decision for each step, in as few requests as will hold them."""
        batches: list[list[StepToScope]] = [[]]
        size = 0
        for command in wave:
            step = StepToScope(
                step=command.step,
                attempt=command.attempt,
                capability=command.capability,
                tools=[_bare(tool) for tool in command.tools],
                input=await blobs.pack(self._bus, blobs.SCOPER, state.run, command.input),
                approved=command.approved,
            )
            if undo := command.undo:
                known = await blobs.pack(self._bus, blobs.SCOPER, state.run, undo.input)
                step.undo = UndoToScope(tools=[_bare(tool) for tool in undo.tools], input=known, unknown=undo.unknown)
            # A token or a denial comes back for each tool, and the reply must fit too.
            needed = len(encode(step)) + 1024 * (len(command.tools) + bool(undo))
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
                run=state.run,
                deadline=stopping.last_moment(state),
                seconds=0.0 if state.stop else (state.budget.seconds or 0.0) + state.seconds_before,
                scopes=state.start.scopes,
                steps=steps,
            )
            # A traced task asks alone, so that the scoper's span is in its trace. So does one whose input is a blob.
            may_share = (
                len(batches) == 1
                and size <= _REQUEST_BYTES // _WAVES_AT_ONCE
                and not any(step.input.ref or step.undo for step in steps)
                and not _is_traced(state)
            )
            reply = await self._ask_with_others(request) if may_share else None
            decisions += (reply or await self._ask(state, subjects.SCOPE, request, ScopeReply)).verdicts
        return decisions

    async def _ask_with_others(self, request: ScopeRequest) -> ScopeReply | None:
        """Share one request with the waves that come in the same turn of the event loop. None if it must ask alone."""
        if not self._gathered or len(self._gathered) == _WAVES_AT_ONCE:
            self._gathered = []
            self._sharing.add(sharing := asyncio.create_task(self._send_gathered(self._gathered)))
            sharing.add_done_callback(self._sharing.discard)
        reply: asyncio.Future[ScopeReply | None] = asyncio.get_running_loop().create_future()
        self._gathered.append((request, reply))
        return await reply

    async def _send_gathered(self, gathered: list[tuple[ScopeRequest, "asyncio.Future[ScopeReply | None]"]]) -> None:
        if self._gathered is gathered:
            self._gathered = []
        replies: list[ScopeReply] = []
        try:
            # On any failure each wave asks alone, which retries, and keeps one task's fault from the others.
            if len(gathered) > 1:
                with contextlib.suppress(TaskyardError):
                    body = encode(ScopeRequests(requests=[request for request, _ in gathered]))
                    answer = await self._bus.request(subjects.SCOPE_MANY, body, timeout=_SHARED_REPLY_SECONDS)
                    replies = msgspec.json.decode(answer.data, type=ScopeReplies).replies
        finally:
            for (_, waiting), reply in itertools.zip_longest(gathered, replies):
                if not waiting.done():
                    waiting.set_result(reply)


def _is_traced(state: State) -> bool:
    return bool(tracing.exporter.get()) and spans.task_trace(state).sampled


def _bare(tool: ToolRef) -> ToolRef:
    """The tool without the fields that the policy does not read."""
    return msgspec.structs.replace(tool, view=None, criteria=[], secret=[])
