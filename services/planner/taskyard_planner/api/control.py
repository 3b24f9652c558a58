"""The control verbs. Every request gets a reply."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import blobs, catalog, jetstream, streams
from taskyard.bus.connection import UnavailableError, header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import tools_named
from taskyard.contract.messages import ExplainRequest, Failure, ListRequest, Role, RoleRequest, encode
from taskyard.contract.parsing import parse_task
from taskyard.contract.result import Result
from taskyard.contract.task import Id
from taskyard.journal.event import Event
from taskyard.journal.result import result_of
from taskyard.journal.state import State
from taskyard.journal.step_state import Phase
from taskyard.journal.store import Journal
from taskyard_planner.adapters import callers, wakes
from taskyard_planner.api import capabilities
from taskyard_planner.api.request import Request
from taskyard_planner.api.template_verbs import TemplateVerbs
from taskyard_planner.runtime.context import PlannerContext
from taskyard_planner.runtime.intake.arrival import is_same_task
from taskyard_planner.runtime.watching import wait_until

_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
"""Between looks for a task that may just have been submitted."""
_REPLY_SECONDS = 20


class _AboutTask(msgspec.Struct, kw_only=True):
    task_id: Id
    owner: str | None = None


class _Get(_AboutTask, kw_only=True):
    events: bool = False
    after: int = 0
    sent: dict[str, Any] | None = None
    """The task as it was submitted. A submit has no reply that could tell of a conflict."""


class _Approve(_AboutTask, kw_only=True):
    step: str
    approved: bool
    approval: Annotated[str, msgspec.Meta(pattern=r"\A[1-9][0-9]{0,5}\Z")] = "1"
    """Without an id it is the first, so that a request that is repeated never reaches a later question."""
    reason: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


class _Explain(msgspec.Struct, kw_only=True):
    tool: Id
    owner: str | None = None
    input: dict[str, Any] | None = None


class _Forget(msgspec.Struct):
    agent: Id


class _Chunk(msgspec.Struct):
    subject: Annotated[str, msgspec.Meta(pattern=r"\A[^\s*>]{1,512}\Z")]


class Control:
    def __init__(self, context: PlannerContext) -> None:
        self._context = context
        self._bus = context.node.bus
        self._verbs: dict[str, Callable[[Request], Awaitable[Any]]] = {
            "get": self._get,
            "list": self._list,
            "cancel": self._cancel,
            "approve": self._approve,
            "tools": self._tools,
            "capabilities": self._capabilities,
            "explain": self._explain,
            "forget": self._forget,
            "status": self._status,
            "role": self._role,
            "chunk": self._chunk,
            "audit": self._audit,
            "dead-letters": self._dead_letters,
            **TemplateVerbs(context, self._find, self._require_operator).by_name,
        }

    async def handle(self, message: Msg) -> None:
        caller, _, verb = message.subject.removeprefix("taskyard.control.").partition(".")
        request = Request(caller, message)
        try:
            if verb not in self._verbs or not subjects.is_caller(caller):
                known = f"Send to taskyard.control.<caller>.<verb>, with one of: {', '.join(self._verbs)}."
                raise TaskyardError("not_found", f"There is no control subject {message.subject[:300]!r}. {known}")
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    answer = await self._verbs[verb](request)
            except TimeoutError:
                raise UnavailableError(f"The mesh did not see {verb} through in {_REPLY_SECONDS} s.") from None
        except Exception as error:
            answer = Failure(error=self._context.node.explain(error))
        correlation_id = (header(message, subjects.CORRELATION_ID) or request.task_id or "")[:1024]
        await self._context.callers.reply(caller, message.reply, correlation_id, answer, request.about)

    async def _get(self, request: Request) -> Any:
        get = request.read(_Get)
        journal = await self._open(request, get)
        found, events = await self._find(journal)
        sent = parse_task(encode(get.sent), self._context.settings) if get.sent is not None else None
        if sent and isinstance(found, State) and not is_same_task(sent, found.start):
            raise TaskyardError("conflict", f"The id {get.task_id!r} belongs to another task. Use a new id.")
        if isinstance(found, State) and found.finish:
            # Its planner does this too, but a caller who follows events may be quicker with a follow-up.
            await self._context.threads.remember(found)
        result = found if isinstance(found, Result) else self._result(request, found)
        if not get.events:
            return result
        later = [event for event in events if event.seq > get.after]
        return msgspec.structs.asdict(callers.linked(result)) | {"events": later}

    async def _cancel(self, request: Request) -> Result:
        journal = await self._open(request, request.read(_AboutTask))
        found, _ = await self._find(journal)
        if isinstance(found, Result) and found.finished:
            return found
        if isinstance(found, Result) or found.finish is None:
            await self._context.queues.send_wake(
                journal.caller, wakes.Cancel(task_id=journal.task_id, by=request.caller)
            )
            while isinstance(found, Result):
                if found.finished:
                    return found  # It left the queue as a rejection.
                found, _ = await self._find(journal)
            found = await wait_until(self._context, journal, lambda _: False)
        return self._result(request, found)

    async def _approve(self, request: Request) -> Result:
        asked = request.read(_Approve)
        await self._require_operator(request, "decide an approval")
        journal = await self._open(request, asked)
        state, _ = await self._find(journal)
        if isinstance(state, Result) or asked.step not in state.steps:
            waiting = "none" if isinstance(state, Result) else ", ".join(state.asking) or "none"
            raise TaskyardError("not_found", f"The task has no step {asked.step[:140]!r}. Waiting steps: {waiting}.")
        step = state.steps[asked.step]
        below = [approval for subtask in step.spawned for approval in state.spawned_approvals.get(subtask, ())]
        if step.phase is Phase.ASKING:
            below = step.approvals if step.subtask else []
        if below:
            inner = ", ".join(f"{approval.task_id} {approval.step}" for approval in below)
            raise TaskyardError("conflict", f"That step waits for its sub-task. Decide there: {inner}.")
        number = int(asked.approval)
        if step.phase is Phase.ASKING and number == len(step.decisions) + 1:
            turn = step.turn
            decision = wakes.ApprovalDecision(
                task_id=state.task_id,
                step=step.id,
                turn=turn,
                approved=asked.approved,
                by=request.caller,
                reason=asked.reason,
            )
            await self._context.queues.send_wake(state.caller, decision)
            state = await wait_until(self._context, journal, lambda state: state.steps[asked.step].turn > turn)
        decided = next(iter(state.steps[asked.step].decisions[number - 1 :]), None)
        if decided is None or decided.approved is None:
            raise TaskyardError("conflict", f"The step {asked.step!r} is not waiting for that approval.")
        if decided.approved != asked.approved:
            how = f"{'approved' if decided.approved else 'refused'} by {decided.by or 'the timeout'}"
            raise TaskyardError("conflict", f"The step {asked.step!r} was already {how}, and the first decision holds.")
        return self._result(request, state)

    async def _list(self, request: Request) -> msgspec.Raw:
        asked = request.read(ListRequest)
        owner = await self._owner(request, asked.owner, everyone=True)
        asked.owner = None if owner == "*" else owner
        return await self._ask_auditor(subjects.AUDIT_LIST, encode(asked))

    async def _audit(self, request: Request) -> msgspec.Raw:
        await self._require_operator(request, "read the audit")
        return await self._ask_auditor(subjects.AUDIT_QUERY, request.body)

    async def _tools(self, _: Request) -> Any:
        replace, tools = msgspec.structs.replace, await self._context.catalog.tools()
        return {"tools": [replace(t, vocabulary={}, skill=t.skill and replace(t.skill, body="")) for t in tools]}

    async def _capabilities(self, request: Request) -> Any:
        tools = await self._context.catalog.tools()
        return {"capabilities": await capabilities.of_caller(request.caller, tools, self._ask)}

    async def _explain(self, request: Request) -> msgspec.Raw:
        asked = request.read(_Explain)
        caller = await self._owner(request, asked.owner)
        tools = tools_named(asked.tool, await self._context.catalog.tools())
        question = ExplainRequest(caller=caller, tools=tools, input=asked.input)
        return msgspec.Raw(await self._ask("scoper", subjects.EXPLAIN, encode(question)))

    async def _forget(self, request: Request) -> Any:
        agent = request.read(_Forget).agent
        await self._require_operator(request, "change the catalog")
        key = streams.bucket_subject(streams.CATALOG, agent)
        if not subjects.NAME.fullmatch(agent) or not await jetstream.get_last(
            self._bus, streams.bucket_stream(streams.CATALOG), key
        ):
            raise TaskyardError("not_found", f"The catalog has no agent {agent!r}.")
        if await self._context.roll_calls.has_replica(agent):
            raise TaskyardError("conflict", f"{agent} is running. Stop its replicas, and then forget it.")
        await catalog.forget(self._bus, agent)
        return {"forgotten": agent}

    async def _status(self, _: Request) -> Any:
        return await self._context.roll_calls.mesh_status()

    async def _role(self, request: Request) -> Any:
        return {"operator": await self._is_operator(request)}

    async def _chunk(self, request: Request) -> Any:
        subject = request.read(_Chunk).subject
        own = subject.startswith(f"taskyard.blob.{blobs.of_caller(request.caller)}.") and all(subject.split("."))
        if not (chunk := own and await jetstream.get_last(self._bus, streams.BLOBS, subject)):
            raise TaskyardError("not_found", f"{request.caller} has no stored value {subject}.")
        return {"chunk": chunk.body}

    async def _dead_letters(self, request: Request) -> Any:
        await self._require_operator(request, "read dead letters")
        letters, sequence = [], 0
        while letter := await jetstream.get_next(self._bus, streams.DEAD, subjects.dead("*"), sequence):
            sequence = letter.sequence
            with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                service = letter.subject.rpartition(".")[2]
                letters.append(msgspec.json.decode(letter.body, type=dict[str, Any]) | {"service": service})
        return {"dead_letters": letters}

    def _result(self, request: Request, state: State) -> Result:
        request.about = state
        return result_of(state, secrets=request.caller == state.caller, exact=True)

    async def _open(self, request: Request, about: _AboutTask) -> Journal:
        return Journal(self._bus, await self._owner(request, about.owner), about.task_id)

    async def _find(self, journal: Journal) -> tuple[State | Result, list[Event]]:
        """A task's state and events, or the Result of one that has no journal."""
        for pause in _PAUSES:
            events = await journal.read()
            if (state := journal.state()) is not None:
                return state, events
            if pause > _PAUSES[0] and await self._context.callers.find_rejection(journal.caller, journal.task_id):
                break
            await self._context.journals.nudge(journal)
            await asyncio.sleep(pause)
        unstarted = await self._find_unstarted(journal)
        events = await journal.read()  # It may have started, and even left the queue, meanwhile.
        if (state := journal.state()) is not None:
            return state, events
        if unstarted is None:
            message = f"{journal.caller} has no task {journal.task_id!r}. Finished tasks expire after a time."
            raise TaskyardError("not_found", message)
        return unstarted, []

    async def _find_unstarted(self, journal: Journal) -> Result | None:
        caller, task_id = journal.caller, journal.task_id
        if self._context.journals.is_held(journal) or await self._context.queues.find_task(caller, task_id):
            return Result(task_id=task_id, status="running", waiting_for="planner")
        return await self._context.callers.find_rejection(caller, task_id)

    async def _owner(self, request: Request, owner: str | None, *, everyone: bool = False) -> str:
        if owner is None or owner == request.caller:
            return request.caller
        if not (subjects.is_caller(owner) or (everyone and owner == "*")):
            raise TaskyardError("invalid_input", f"owner: {owner[:140]!r} cannot name a caller.")
        await self._require_operator(request, "ask about another caller")
        return owner

    async def _is_operator(self, request: Request) -> bool:
        asked = RoleRequest(caller=request.caller, logged_in=bool(header(request.message, subjects.LOGGED_IN)))
        reply = await self._ask("scoper", subjects.ROLE, encode(asked))
        return msgspec.json.decode(reply, type=Role).operator

    async def _require_operator(self, request: Request, action: str) -> None:
        if not await self._is_operator(request):
            advice = "The command speaks as another caller with TASKYARD_CALLER."
            raise TaskyardError(
                "denied", f"Only an operator may {action}, and the policy does not list {request.caller}. {advice}"
            )

    async def _ask_auditor(self, subject: str, body: bytes) -> msgspec.Raw:
        return msgspec.Raw(await self._ask("auditor", subject, body))

    async def _ask(self, service: str, subject: str, body: bytes) -> bytes:
        try:
            return (await self._bus.request_any(subject, body)).data
        except UnavailableError as error:
            raise UnavailableError(f"No {service} answered. {error}") from None
