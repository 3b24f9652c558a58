"""Sends one attempt of a step to its agent, and gives the engine the reply."""

import asyncio
import contextlib

import msgspec

from taskyard.contract import subjects
from taskyard.contract.errors import Error, ErrorCode
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import (
    ATTEMPT_FORMAT,
    Attempt,
    AttemptNote,
    AttemptReply,
    SubTaskRequest,
    step_key,
)
from taskyard.contract.messages.erasure import ToolErasure
from taskyard.contract.messages.workflows import WorkflowRequest
from taskyard.contract.result import Spent, StepNote
from taskyard.journal.step_state import LocalStep, StepState, WorkflowStep
from taskyard.telemetry.masking import found_in
from taskyard_planner.adapters.agents.notes import masked
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.ports import AttemptId, FromAgent
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine import calls, filling
from taskyard_planner.engine.commands import Authorize, SendAttempt
from taskyard_planner.runtime.passing import Steering
from taskyard_planner.runtime.running_task import RunningTask
from taskyard_planner.runtime.sending import tool_erasures, tool_requests
from taskyard_planner.runtime.sending.replies import read_reply
from taskyard_planner.runtime.sending.workflow_channel import WorkflowChannel
from taskyard_planner.runtime.wakeup import Wakeup

_SECRET_CHARS = 16 * 1024
_RESUMED_CHECK_SECONDS = 0.25
"""The first check on an earlier planner's attempt comes soon, since its reply may have left just before we listened."""


class AttemptSender:
    """A reply can be lost, so while it waits it checks that the attempt is still queued, and else sends it again."""

    def __init__(self, runner: RunningTask, send: SendAttempt) -> None:
        self._runner = runner
        self._context = runner.context
        self._agents = runner.context.agents
        self._send = send
        self._step = runner.state.tool_steps[send.step]
        self._id = AttemptId(send.tool.agent, runner.state.run, f"{self._step.index}-{send.attempt}")
        self._reply: AttemptReply | None = None
        self._replied = Wakeup()
        self._steering = Steering(runner.context, runner.state, self._step)
        self._attempt: Attempt | None = None
        self._passed: AttemptReply | None = None
        """Set from when a replica passes the attempt on until it is queued again."""
        self._may_have_run = send.token is None
        self._declared: ToolRef | None = None
        self._place: tuple[str, str, int, int] | None = None
        """Set while it counts against its caller's cap at the agent."""
        self._priority_notice: asyncio.TimerHandle | None = None
        self._channel = WorkflowChannel(runner, send, self._id, self._set_reply) if send.tool.workflow else None

    async def run(self) -> None:
        context, state, send = self._context, self._runner.state, self._send
        with (
            self._agents.listen(self._id, self._on_message),
            context.notes.listen(self._id.agent, self._id.run, send.step, send.attempt, self._on_note),
            self._channel or contextlib.nullcontext(),
        ):
            if send.token is None and await self._agents.is_queued(self._id):
                await self._steering.aim()
                await self._get_reply(queued=True)  # An earlier planner's copy is still queued or running.
            else:
                await self._take_place()
                try:
                    await self._get_reply(queued=False)
                finally:
                    self._leave_place()
        assert self._reply is not None
        self._steering.free_slot()
        if self._priority_notice:
            self._priority_notice.cancel()
        if self._reply.returned == "paused":  # The agent's copy may be out of date, if a resume was cut short.
            await context.pauses.tell(send.tool.agent)
        await context.health.observe(state.caller, send.tool, self._reply)
        await context.ledgers.settle(self._runner.state, send.step, send.attempt, send.tool, self._reply)
        replied = await read_reply(context, self._id, send.step, send.attempt, send.tool.name, self._reply)
        self._runner.post(msgspec.structs.replace(replied, declared=self._declared) if self._declared else replied)

    async def _take_place(self) -> None:
        state, caps = self._runner.state, self._context.attempts_out
        # Sub-tasks and workflows' calls have places of their own, since their parents may hold all of these.
        place = (state.caller, self._id.agent, state.depth, self._step.depth)
        if caps.is_full(place):  # Less urgent attempts may hold the places, and give them up as they yield.
            self._tell_priority()
        await caps.acquire(place, state.start.priority)
        self._place = place

    def _leave_place(self) -> None:
        if self._place:
            self._context.attempts_out.release(self._place)
            self._place = None

    def _tell_priority(self, *, has_yielded: bool = False) -> None:
        state, notices = self._runner.state, self._context.priorities
        if self._priority_notice:
            self._priority_notice.cancel()
        self._priority_notice = notices.sent(self._id.agent, state.caller, state.start.priority, at_once=has_yielded)

    async def _get_reply(self, *, queued: bool) -> None:
        # A tool that an earlier planner started still replies to that one, even if NATS has lost the attempt.
        is_resumed = self._send.token is None
        async with self._agents.overhear(self._id, self._on_message) if is_resumed else contextlib.nullcontext():
            if not queued and not await self._end_if_agent_removed():
                await self._queue()
            half_a_lease = self._context.settings.lease_seconds / 2
            pause = min(_RESUMED_CHECK_SECONDS, half_a_lease) if queued else half_a_lease
            while not await self._replied_within(pause):
                pause = half_a_lease
                if self._step.role and now() > self._step.attempts[-1][0] + self._model_timeout()[0]:
                    await self._give_up_on_model()
                elif self._passed:
                    await self._pass_on(self._passed)
                elif await self._end_if_agent_removed():
                    return
                elif not (await self._agents.is_queued(self._id) or await self._replied_within(0.1) or self._passed):
                    self._may_have_run = True
                    await self._queue()

    async def _pass_on(self, passed: AttemptReply) -> None:
        """Queue the attempt for another replica, unless no version that is up fits it."""
        if passed.passed and passed.passed.yields:
            if metrics := self._context.node.metrics:
                metrics.yields.labels(metrics.agent(self._id.agent)).inc()
            if self._place:
                self._leave_place()
                await self._take_place()
            await self._queue(self._attempt, has_yielded=True)
            return
        tool, outcome = self._send.tool, await self._steering.after_pass(passed)
        # For a tool that is not idempotent, its claim tells.
        ran = tool.idempotent and not tool.workflow and (self._may_have_run or self._steering.deliveries > 0)
        if isinstance(outcome, float):
            if self._reply is None and outcome:
                await self._steering.pause(outcome, self._replied)
            await self._queue(self._attempt)
        elif isinstance(outcome, Error):
            if tool.workflow and self._runner.state.workflow(self._step.id).calls:  # It waits for its code to return.
                outcome = Error("unavailable", outcome.message)
            await self._end(
                AttemptReply(error=outcome, ran=ran, instance=self._steering.instance),
                f"{tool.agent} has been replaced",
            )
        else:
            changed = f"No version of {tool.agent} that is up can run the step as it was authorized."
            reply = AttemptReply(error=Error("unavailable", changed), ran=ran, transient=not ran)
            await self._end(reply, f"{tool.agent} has been replaced")
            self._declared = outcome if self._reply == reply else None

    def _model_timeout(self) -> tuple[float, str]:
        """For a call that the planner makes to a model: its seconds, and what sets them."""
        if (budget := self._step.shown.budget) and budget.seconds:
            return budget.seconds * 1.2, "its share of budget.seconds"  # Later than the agent, which knows the cost.
        return self._context.settings.model_wait_seconds, "TASKYARD_MODEL_WAIT_SECONDS"

    async def _give_up_on_model(self) -> None:
        """The catalog outlives an agent, and a task need not wait for a model that is gone."""
        waited = "{:g} s ({})".format(*self._model_timeout())
        self._set_reply(
            AttemptReply(error=Error("timeout", f"{self._id.agent} did not answer in {waited}."), ran=False)
        )
        await self._agents.withdraw(self._id)

    async def _end_if_agent_removed(self) -> bool:
        tool = self._send.tool
        if not await self._agents.is_removed(tool.agent):
            return False
        gone = f"{tool.agent} has been taken out of the catalog"
        await self._end(AttemptReply(error=Error("no_tool", f"{gone}, so {tool.name} cannot run."), ran=False), gone)
        return True

    async def _end(self, reply: AttemptReply, gone: str) -> None:
        """End with this reply, unless the tool is not idempotent and a replica had begun the attempt."""
        state, send, tool = self._runner.state, self._send, self._send.tool
        if not (tool.idempotent or tool.workflow):
            key = f"{step_key(state.caller, state.task_id, self._id.run, send.step)}-{send.attempt}"
            reason = f"{gone}, and it had begun {tool.name}, which is not idempotent. Check whether it took effect."
            unknown = AttemptReply(error=Error("outcome_unknown", reason))
            reply = await self._agents.close_claim(tool.agent, key, reply, unknown)
        self._set_reply(reply)
        await self._agents.withdraw(self._id)

    async def _replied_within(self, seconds: float) -> bool:
        if self._reply is None and self._passed is None:
            await self._replied.wait(seconds)
        return self._reply is not None

    async def _queue(self, made: Attempt | None = None, *, has_yielded: bool = False) -> None:
        async with contextlib.nullcontext() if self._send.input else self._context.large_inputs:
            self._attempt = made or await self._make_attempt()
            if self._attempt is None:
                return
            attempt, self._passed = await self._steering.addressed(self._attempt), None
        state, send = self._runner.state, self._send
        headers = {
            subjects.CORRELATION_ID: state.start.correlation_id,
            **spans.step_trace(state, state.tool_steps[send.step], send.attempt).headers,
        }
        if state.start.baggage:
            headers[subjects.BAGGAGE] = state.start.baggage
        while self._reply is None:
            await self._runner.confirm_held()
            attempt.priority, attempt.sent_at = state.start.priority, now()
            if await self._agents.send(self._id, attempt, headers):
                self._tell_priority(has_yielded=has_yielded)
                return

    async def _make_attempt(self) -> Attempt | None:
        """None if the policy no longer allows the step."""
        state, send, blobs = self._runner.state, self._send, self._context.blobs
        step, (agent, run, _) = state.tool_steps[send.step], self._id
        real = send.input or filling.real_input(state, step, self._context.limits.max_value_bytes)
        token = send.token or await self._new_token(real)
        if token is None:
            return None
        secrets = found_in(real, state.known_secrets)
        are_many = sum(map(len, secrets)) > _SECRET_CHARS
        return Attempt(
            format=ATTEMPT_FORMAT,
            caller=state.caller,
            task_id=state.task_id,
            run=run,
            step=send.step,
            attempt=send.attempt,
            tool=send.tool.name,
            input=await blobs.pack(agent, run, real),
            token=token,
            seconds=step.shown.budget.seconds if step.shown.budget else None,
            reserved=Spent(usd=send.tool.cost_usd, tokens=send.tool.cost_tokens) if send.tool.meter else None,
            secret_fields=send.tool.secret,
            secrets=[] if are_many else secrets,
            more_secrets=await blobs.pack(agent, run, encode(secrets)) if are_many else None,
            schema=step.approved_schema if step.approved_by else "",
            idempotency_key=filling.idempotency_key(state, step),
        )

    async def _new_token(self, input: bytes) -> str | None:
        """Tokens are not journaled, so a planner that takes over asks for a new one, for the attempt on record."""
        state, send = self._runner.state, self._send
        step = state.tool_steps[send.step]
        approved = step.approved_by is not None
        ask = Authorize(send.step, 0, send.attempt, step.capability, [send.tool], input, approved)
        (decision,) = await self._context.scoper.authorize(state, [ask])
        if decision.token is None:
            code: ErrorCode = "denied" if send.tool.idempotent else "outcome_unknown"
            cause = decision.denials[0].message if decision.denials else "It now needs an approval."
            self._set_reply(AttemptReply(error=Error(code, f"The policy changed while the step was out. {cause}")))
        return decision.token

    def _on_message(self, message: FromAgent, inbox: str) -> None:
        if isinstance(message, AttemptReply) and self._steering.is_pass(message):
            self._passed = message
            self._replied.set()
        elif isinstance(message, AttemptReply):
            self._set_reply(message)
        elif isinstance(message, SubTaskRequest):
            self._context.node.spawn(tool_requests.answer(self._runner, self._send, message, inbox))
        elif isinstance(message, ToolErasure):
            self._context.node.spawn(tool_erasures.answer(self._runner, self._send, message, inbox))
        elif isinstance(message, WorkflowRequest):
            if self._channel:
                self._channel.receive(message, inbox)
        elif self._step.role == "answer":
            self._context.node.spawn(self._context.callers.send_words(self._runner.state, message))

    def _on_note(self, note: AttemptNote) -> None:
        state = self._runner.state
        step: StepState | None = state.steps[note.step]
        if note.key:
            local = state.steps.get(calls.id_of(step, note.key)) if isinstance(step, WorkflowStep) else None
            step = local if isinstance(local, LocalStep) else None
        if step and step.is_running:
            shown = masked(state, note)
            self._context.node.spawn(
                self._context.callers.send_note(state, StepNote(step.id, shown.text, shown.fraction))
            )

    def _set_reply(self, reply: AttemptReply) -> None:
        if self._reply is None:
            self._reply = reply
            self._replied.set()
