"""A step on its way to an agent and back."""

import asyncio
import contextlib
import re
import time
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import CODES, Error, ErrorCode, TaskyardError
from taskyard.contract.messages import ATTEMPT_FORMAT, Attempt, AttemptReply, CancelRun, SubTaskRequest, Words, encode
from taskyard.contract.references import nested_deeper
from taskyard.contract.result import Spent
from taskyard.journal.state import State
from taskyard.telemetry.masking import found_in
from taskyard_planner.adapters import clients
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.engine import filling
from taskyard_planner.engine.commands import Authorize, SendAttempt
from taskyard_planner.engine.inputs import Replied
from taskyard_planner.runtime import removed_agents, tool_requests
from taskyard_planner.runtime.wakeup import Wakeup

if TYPE_CHECKING:
    from taskyard_planner.runtime.runner import TaskRunner

_decode = msgspec.json.Decoder(AttemptReply | SubTaskRequest | Words).decode
_OUTPUT_DEPTH = 200
_MESSAGE_CHARS = 4000
_SECRET_CHARS = 16 * 1024


class AttemptSender:
    """Sees one attempt through. A reply can be lost, so it checks now and then that the step is still queued."""

    def __init__(self, runner: "TaskRunner", send: SendAttempt) -> None:
        self._runner = runner
        self._context = runner.context
        self._bus = runner.context.bus
        self._send = send
        self._run = runner.state.start.run
        self._step = runner.state.steps[send.step]
        key = f"{self._step.index}-{send.attempt}"
        self._subject = subjects.step(send.tool.agent, self._run, key)
        self._reply_to = subjects.reply(send.tool.agent, self._context.inbox, f"{self._run}-{key}")
        self._outcome: AttemptReply | None = None
        self._answered = Wakeup()

    async def run(self) -> None:
        context, state, send = self._context, self._runner.state, self._send
        context.listen(self._reply_to, self._on_message)
        try:
            if send.token is None and await self._find():
                await self._see_through(queued=True)  # An earlier planner's copy is still queued or running.
            else:
                # Sub-tasks have places of their own, since their parents' tools may be holding all of these.
                await context.caps.take(place := (state.caller, send.tool.agent, state.depth))
                try:
                    await self._see_through(queued=False)
                finally:
                    context.caps.give_back(place)
        finally:
            context.stop_listening(self._reply_to, self._on_message)
        assert self._outcome is not None
        await context.health.observe(state.caller, send.tool, self._outcome)
        await context.ledgers.settle(self._runner.state, send.step, send.attempt, send.tool, self._outcome)
        self._runner.post(await self._read(self._outcome))

    async def _see_through(self, *, queued: bool) -> None:
        earlier = None
        if self._send.token is None:
            # A tool that an earlier planner started still speaks to that one, even if NATS has lost the step.
            subject = subjects.reply(self._send.tool.agent, "*", self._reply_to.rpartition(".")[2])
            earlier = await self._bus.subscribe(subject, self._overhear)
        try:
            if not queued and not await self._end_if_forgotten():
                await self._queue()
            while not await self._answered_within(self._context.settings.lease_seconds / 2):
                if self._step.role and time.time() > self._step.attempts[-1][0] + self._patience()[0]:
                    await self._do_without()
                elif await self._end_if_forgotten():
                    return
                elif await self._find() is None and not await self._answered_within(0.1):
                    await self._queue()
        finally:
            if earlier is not None:
                await self._bus.unsubscribe(earlier)

    def _overhear(self, message: Msg) -> None:
        if message.subject != self._reply_to:
            self._on_message(message)

    def _patience(self) -> tuple[float, str]:
        """For a step that serves the planner: its seconds, and what sets them."""
        if (budget := self._step.shown.budget) and budget.seconds:
            return budget.seconds * 1.2, "its share of budget.seconds"  # Later than the agent, which knows the cost.
        return self._context.settings.model_wait_seconds, "TASKYARD_MODEL_WAIT_SECONDS"

    async def _do_without(self) -> None:
        """The catalog outlives an agent, and a task need not wait for a model that is gone."""
        waited = "{:g} s ({})".format(*self._patience())
        self._settle(
            AttemptReply(error=Error("timeout", f"{self._send.tool.agent} did not answer in {waited}."), ran=False)
        )
        await self._unqueue()

    async def _end_if_forgotten(self) -> bool:
        if not await removed_agents.is_forgotten(self._context, self._send.tool.agent):
            return False
        self._settle(await removed_agents.outcome_of(self._context, self._runner.state, self._send))
        await self._unqueue()
        return True

    async def _unqueue(self) -> None:
        if queued := await self._find():
            await retry(partial(jetstream.delete, self._bus, streams.STEPS, queued.sequence))

    async def _answered_within(self, seconds: float) -> bool:
        if self._outcome is None:
            await self._answered.wait(seconds)
        return self._outcome is not None

    async def _find(self) -> jetstream.Stored | None:
        return await retry(lambda: jetstream.get_last(self._bus, streams.STEPS, self._subject))

    async def _order(self) -> Attempt | None:
        """None if the policy no longer allows the step."""
        state, send = self._runner.state, self._send
        step = state.steps[send.step]
        real = send.input or filling.real_input(state, step, self._context.limits.max_value_bytes)
        token = send.token or await self._sign_again(real)
        if token is None:
            return None
        owner, secrets = blobs.of_agent(send.tool.agent), found_in(real, state.known_secrets)
        are_many = sum(map(len, secrets)) > _SECRET_CHARS
        return Attempt(
            format=ATTEMPT_FORMAT,
            caller=state.caller,
            task_id=state.task_id,
            run=self._run,
            step=send.step,
            attempt=send.attempt,
            tool=send.tool.name,
            input=await blobs.pack(self._bus, owner, self._run, real),
            token=token,
            seconds=step.shown.budget.seconds if step.shown.budget else None,
            reserved=Spent(usd=send.tool.cost_usd, tokens=send.tool.cost_tokens) if send.tool.meter else None,
            secret_fields=send.tool.secret,
            secrets=[] if are_many else secrets,
            more_secrets=await blobs.pack(self._bus, owner, self._run, encode(secrets)) if are_many else None,
            schema=step.approved_schema if step.approved_by else "",
            idempotency_key=filling.idempotency_key(state, step),
        )

    async def _queue(self) -> None:
        async with contextlib.nullcontext() if self._send.input else self._context.large_inputs:
            order = await self._order()
        if order is None:
            return
        state, send = self._runner.state, self._send
        step = state.steps[send.step]
        headers = {
            subjects.REPLY_TO: self._reply_to,
            subjects.CORRELATION_ID: state.start.correlation_id,
            subjects.TRACEPARENT: spans.step_trace(state, step, send.attempt).header,
        }
        while self._outcome is None:
            await self._runner.confirm()
            try:
                await jetstream.store(self._bus, self._subject, encode(order), headers)
                return
            except UnavailableError:
                await asyncio.sleep(0.25)
                if await self._find() is not None:
                    return

    async def _sign_again(self, input: bytes) -> str | None:
        """Tokens are not journaled, so a successor asks for a new one, for the attempt that is on record."""
        state, send = self._runner.state, self._send
        step = state.steps[send.step]
        approved = step.approved_by is not None
        ask = Authorize(send.step, 0, send.attempt, step.shown.capability or "", [send.tool], input, approved)
        (decision,) = await clients.authorize(self._context, state, [ask])
        if decision.token is None:
            code: ErrorCode = "denied" if send.tool.idempotent else "outcome_unknown"
            cause = decision.denials[0].message if decision.denials else "It now needs an approval."
            self._settle(AttemptReply(error=Error(code, f"The policy changed while the step was out. {cause}")))
        return decision.token

    def _on_message(self, message: Msg) -> None:
        try:
            answer = _decode(message.data)
        except (msgspec.DecodeError, RecursionError) as error:
            answer = AttemptReply(
                error=Error("tool_failed", f"{self._send.tool.agent} sent a reply that is not valid: {error}")
            )
        if isinstance(answer, SubTaskRequest):
            tool_requests.serve(self._runner, self._send, answer, message.reply)
        elif not isinstance(answer, Words):
            self._settle(answer)
        elif self._step.role == "answer":
            subject = subjects.text(self._runner.state.caller, self._runner.state.task_id)
            self._context.node.spawn(
                self._bus.publish(subject, answer.text.encode(), {subjects.OFFSET: str(answer.offset)})
            )

    def _settle(self, outcome: AttemptReply) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._answered.set()

    async def _read(self, outcome: AttemptReply) -> Replied:
        send = self._send
        if error := outcome.error:
            code = error.code if error.code in CODES else "tool_failed"
            outcome.error = Error(code, error.message[:_MESSAGE_CHARS])
            if len(encode(outcome.instead)) > _MESSAGE_CHARS or nested_deeper(outcome.instead, 8):
                outcome.instead = None
            return Replied(send.step, send.attempt, outcome)
        try:
            raw = await self._output(outcome)
            output = msgspec.json.decode(raw)
            if raw.count(b"[") + raw.count(b"{") > _OUTPUT_DEPTH and nested_deeper(output, _OUTPUT_DEPTH):
                raise RecursionError
        except RecursionError:
            outcome.error = Error("too_large", f"The output is nested more than {_OUTPUT_DEPTH} deep.")
        except (msgspec.DecodeError, UnicodeError) as problem:
            outcome.error = Error("tool_failed", f"The output of {send.tool.name} is not JSON: {problem}")
        except TaskyardError as problem:
            outcome.error = problem.error
        else:
            return Replied(send.step, send.attempt, outcome, output, len(raw))
        return Replied(send.step, send.attempt, outcome)

    async def _output(self, outcome: AttemptReply) -> bytes:
        if outcome.output is None:
            return b"null"
        if ref := outcome.output.ref:
            # The planner can read every blob, so it must not fetch someone else's for an agent.
            own = re.escape(blobs.prefix(blobs.of_agent(self._send.tool.agent), self._run)) + "[0-9a-f]{32}"
            if not re.fullmatch(own, ref.subject):
                raise TaskyardError("denied", f"{self._send.tool.agent} pointed at a blob that is not its own.")
        size = ref.size if ref else len(outcome.output.json)
        if size > (limit := self._context.limits.max_value_bytes):
            message = f"The output has {size:,} bytes, and the limit is {limit:,} (TASKYARD_MAX_VALUE_BYTES)."
            raise TaskyardError("too_large", message)
        return await blobs.unpack(self._bus, outcome.output)


async def recall(bus: Bus, state: State) -> None:
    """Stop the steps that were out when a task ended: the running ones, and those still queued."""
    run = state.start.run
    agents = {step.tool.agent for step in state.steps.values() if step.abandoned and step.tool}
    for agent in agents:
        await bus.publish(subjects.cancel(agent), encode(CancelRun(run=run)))
    for agent in agents:
        find = partial(jetstream.get_next, bus, streams.STEPS, subjects.step(agent, run, "*"))
        sequence = 0
        while queued := await retry(partial(find, sequence)):
            sequence = queued.sequence
            await retry(partial(jetstream.delete, bus, streams.STEPS, sequence))


async def erase_copies(bus: Bus, state: State) -> None:
    """Free the blobs that carried values to and from other services. The journal has its own."""
    agents = {tool.agent for step in state.steps.values() for _, tool in step.attempts if tool}
    for owner in (blobs.SCOPER, *map(blobs.of_agent, agents)):
        await blobs.erase(bus, owner, state.start.run)
