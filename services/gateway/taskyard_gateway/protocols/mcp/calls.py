"""One call of an MCP tool. It follows a task, and puts the task's questions to the user as elicitations."""

import asyncio
import contextlib
import itertools
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext

from taskyard import TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import Question, Result, StepNote
from taskyard.contract.task import Id
from taskyard.telemetry import propagation, tracing
from taskyard_gateway.protocols.mcp.forms import answer_of, form_of
from taskyard_gateway.protocols.mcp.progress import Notes
from taskyard_gateway.protocols.mcp.replies import how_to_get_outcome
from taskyard_gateway.protocols.pauses import describe_note, is_long_pause, needs_person
from taskyard_gateway.protocols.questions import answer_in, open_questions, send_answer
from taskyard_gateway.protocols.steps import StepEvent, follow_steps

Outcome = Result | types.InputRequiredResult

_ASKS_BY_RESULT = "2026-07-28"
"""From this revision on, a server asks in its result, and the client repeats the call with the answers."""
_MOST_ROUNDS = 8
"""The SDKs' clients raise an error after 10 rounds of questions, and their user would not have the task's id."""
_FORMS_A_ROUND = 8
_REFUSALS = ("invalid_input", "too_large", "conflict", "not_found")


class _State(msgspec.Struct):
    """What a client echoes with its answers. It is not sealed, since it can name only the caller's own task."""

    task_id: Id
    rounds: int


class Call:
    def __init__(
        self, client: AdminClient, context: ServerRequestContext[Any, Any], asked: types.CallToolRequestParams
    ) -> None:
        self.notices: list[str] = []
        """What the user must be told beside the Result."""
        self.is_continued = asked.request_state is not None
        """Whether it repeats an earlier call with answers, and so must not run that again."""
        self._client = client
        self._context = context
        self._asked = asked
        self._notes = Notes(context.session)
        self._answered: list[Question] = []
        self._refusals: dict[str, str] = {}
        self._rounds = 0
        self._is_declined = False

    async def start(self, task: dict[str, Any]) -> Outcome:
        task_id, is_stored = uuid.uuid4().hex, False

        async def submit() -> None:
            nonlocal is_stored
            await self._client.submit(task, task_id=task_id, traceparent=self._traceparent())
            is_stored = True
            await self._notes.say(f"Task {task_id} is stored.")

        try:
            return await self._ask(await self._follow(task_id, submit))
        except TaskyardError as error:
            raise _with_advice(error, task_id) if is_stored else error from None

    async def get(self, task_id: str, wait: float) -> Outcome:
        """Wait for the task to end or ask a question. Whoever waits knows of an approval or a sleep already."""
        result = await self._client.get(task_id)
        if wait and not (result.finished or result.questions):
            try:
                async with asyncio.timeout(wait):
                    result = await self._follow(task_id, stops_at=lambda result: bool(result.questions))
            except TimeoutError:
                result = await self._client.get(task_id)
        return await self._ask(result)

    async def answer(self, task_id: str, name: str, answer: Any) -> Outcome:
        questions = open_questions(await self._client.get(task_id))
        if (question := questions.get(name)) is None:
            others = f"These are: {', '.join(list(questions)[:20])}." if questions else how_to_get_outcome(task_id)
            raise TaskyardError("conflict", f"No question {name[:140]!r} is open, so nothing was answered. {others}")
        value = answer_in(answer, question.schema) if isinstance(answer, str) else answer
        await send_answer(self._client, question, value)
        self._answered.append(question)
        try:
            return await self._ask(await self._follow(task_id))
        except TaskyardError as error:
            raise _with_advice(error, task_id) from None

    async def resume(self) -> Outcome:
        try:
            state = msgspec.json.decode(self._asked.request_state or "", type=_State)
        except msgspec.DecodeError:
            raise MCPError(types.INVALID_PARAMS, "requestState is not one that this server gave.") from None
        self._rounds = state.rounds
        try:
            await self._take(await self._client.get(state.task_id), self._asked.input_responses or {})
            return await self._ask(await self._follow(state.task_id))
        except TaskyardError as error:
            raise error if error.code == "not_found" else _with_advice(error, state.task_id) from None

    async def _follow(
        self,
        task_id: str,
        submit: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
        stops_at: Callable[[Result], bool] = lambda result: needs_person(result) or is_long_pause(result),
    ) -> Result:
        following = follow_steps(
            self._client, task_id, submit, self._answered, stops_at=stops_at, notes_after=self._notes.seen
        )
        async with contextlib.aclosing(following) as updates:
            while not isinstance(item := await anext(updates), Result):
                if isinstance(item, StepEvent):
                    await self._notes.step(item)
                elif isinstance(item, StepNote):
                    await self._notes.say(describe_note(item.step, item))
                elif item is None:
                    await self._notes.say(f"Task {task_id} is still running.")
        return item

    async def _ask(self, result: Result) -> Outcome:
        """Put the open questions to the user, for as long as the client can and will."""
        while result.questions and self._can_elicit() and not self._is_declined and self._rounds < _MOST_ROUNDS:
            self._rounds += 1
            questions = itertools.islice(open_questions(result).items(), _FORMS_A_ROUND)
            forms = {name: self._form(name, question) for name, question in questions}
            if self._context.session.protocol_version >= _ASKS_BY_RESULT:
                requests: types.InputRequests = {name: types.ElicitRequest(params=form) for name, form in forms.items()}
                state = msgspec.json.encode(_State(result.task_id, self._rounds)).decode()
                return types.InputRequiredResult(input_requests=requests, request_state=state)
            for name, form in forms.items():
                if not self._is_declined:
                    await self._take(result, {name: await self._elicit(form)})
            result = await self._follow(result.task_id)
        self.notices += [f"The answer to {name!r} was not taken. {cause}" for name, cause in self._refusals.items()]
        return result

    def _can_elicit(self) -> bool:
        session = self._context.session
        offered = session.client_capabilities.elicitation if session.client_capabilities else None
        # Before there were modes, a client declared forms as `{}`.
        if offered is None or (offered.form is None and offered.url is not None):
            return False
        return session.can_send_request or session.protocol_version >= _ASKS_BY_RESULT

    def _form(self, name: str, question: Question) -> types.ElicitRequestFormParams:
        message = question.question
        if cause := self._refusals.pop(name, None):
            message = f"The answer was not taken. {cause}\n\n{message}"
        return types.ElicitRequestFormParams(message=message, requested_schema=form_of(question.schema))

    async def _elicit(self, form: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        """The user's reply, or None if the client could not give one."""
        with contextlib.suppress(MCPError, ValueError):
            session, request_id = self._context.session, self._context.request_id
            return await session.elicit_form(form.message, form.requested_schema, request_id)
        return None

    async def _take(self, result: Result, responses: Mapping[str, object]) -> None:
        """Send each accepted form as its question's answer."""
        questions = open_questions(result)
        for name, response in responses.items():
            if not isinstance(response, types.ElicitResult) or response.action != "accept":
                self._is_declined = True
                self.notices.append(f"The user was asked {name[:140]!r}, and gave no answer. Do not answer for them.")
            elif (question := questions.get(name)) is None:
                self._refusals[name[:140]] = "That question is no longer open."
            else:
                try:
                    await send_answer(self._client, question, answer_of(response.content or {}, question.schema))
                    self._answered.append(question)
                except TaskyardError as error:
                    if error.code not in _REFUSALS:
                        raise
                    self._refusals[name] = error.message

    def _traceparent(self) -> str | None:
        """Make the context in the call's `_meta` the current one. What it lacks is the HTTP request's."""
        trace, baggage = propagation.extract((self._context.meta or {}).items())
        if baggage:
            tracing.baggage.set(baggage)
        if trace:
            tracing.current.set(trace)
            return trace.header
        return self._context.request.state.traceparent if self._context.request else None


def _with_advice(error: TaskyardError, task_id: str) -> TaskyardError:
    """The task is stored, so a model that called again would run it twice."""
    return TaskyardError(error.code, f"{error} {how_to_get_outcome(task_id)}")
