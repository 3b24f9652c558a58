"""The scoper and the agents, scripted to deny, fail and answer late at random."""

import asyncio

import msgspec

from taskyard.bus import streams
from taskyard.bus.queue import Queue
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.messages import Payload, encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply, SubTaskReply, SubTaskRequest
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard_planner.adapters.memory.services import MemoryScoper
from taskyard_planner.adapters.stores.health import HealthStore
from tests.unit.planner.scenarios import SETTINGS, output_of

_FAILURES = ("unavailable", "rate_limited", "timeout", "tool_failed", "no_data", "invalid_input", "outcome_unknown")


class World(MemoryScoper):
    def __init__(self, scenario, random, root_of):
        """`root_of` gives the id of the topmost task above a task."""
        self.effects = {}
        """By topmost task and step, for each tool that ran and is not idempotent: its error's code, or None."""
        self._scenario = scenario
        self._random = random
        self._root_of = root_of
        self._claims = {}
        self._refused = {}

    async def authorize(self, state, wave):
        await self._take_a_while()
        return [self._decide(ask) for ask in wave]

    async def open_circuit_breakers(self, bus):
        health = HealthStore(bus, SETTINGS.cool_seconds)
        for tool in self._scenario.tools_by_name.values():
            if self._unlucky(0.2):
                pause = self._random.choice([0.5, 100.0])
                for _ in range(3):
                    fault = AttemptReply(error=Error("unavailable", "It is down."), transient=True, retry_after=pause)
                    await health.observe("me", tool, fault)

    async def serve_agents(self, bus):
        async def handle(delivery):
            await self._take_a_while()
            attempt, planner = msgspec.json.decode(delivery.body, type=Attempt), delivery.header(subjects.REPLY_TO)
            if reply := await self._answer(bus, planner, attempt):
                await bus.publish(planner, encode(reply))
            await delivery.ack()

        await bus.start()
        await retry(lambda: streams.create_consumer(bus, SETTINGS, streams.STEPS, "agents"))
        Queue(bus, streams.STEPS, "agents", handle, slots=100, lease=SETTINGS.lease_seconds).start()

    async def _answer(self, bus, planner, attempt):
        tool = self._scenario.tools_by_name[attempt.tool]
        if tool.idempotent and attempt.step in self._scenario.spawns:
            await self._spawn(bus, planner, encode(self._scenario.spawns[attempt.step]), tool.agent)
        reply = self._work(attempt)
        await self._take_a_while()
        return reply

    async def _spawn(self, bus, planner, body, agent):
        """Ask for a sub-task until it has ended, as `ctx.run` does. After a while with no answer, go on without it."""
        execution, answers = f"{self._random.getrandbits(64):x}", asyncio.Queue()
        task, final = msgspec.Raw(body), None
        inbox = await bus.subscribe(f"{subjects.service_inbox(agent)}.{execution}", answers.put_nowait)
        request, silences = encode(SubTaskRequest(key=f"{'0' * 32}-1", task=task, execution=execution)), 0
        while silences < 5:
            await bus.publish(planner, request, reply=inbox.subject)
            await asyncio.sleep(2.2)
            heard = [answers.get_nowait().data for _ in range(answers.qsize())]
            if final := next((each for each in heard if each not in (b"", encode(SubTaskReply()))), None):
                break
            silences += not any(heard)
        await bus.unsubscribe(inbox)
        return final and msgspec.json.decode(final, type=SubTaskReply)

    def _decide(self, ask):
        denials = []
        while len(denials) < len(ask.tools) and self._unlucky(0.15):
            denials.append(Error("denied", "The policy says no."))
        decision = PolicyDecision(denials=denials)
        for tool in ask.tools[len(denials) : len(denials) + 1]:
            if tool.risk == "high" and (denials or not ask.approved):
                decision.needs_approval = "high"
            else:
                decision.token = f"{ask.step}/{ask.attempt}/{tool.name}"
        return decision

    def _work(self, attempt):
        """One delivery of an attempt. As in the SDK, a claim is for one attempt."""
        given = msgspec.json.decode(attempt.input.json)
        assert given == self._scenario.inputs[attempt.step], "a tool got the wrong input"
        claim, effect = (attempt.run, attempt.step, attempt.attempt), (self._root_of(attempt.task_id), attempt.step)
        if self._refused.setdefault(claim, self._unlucky(0.3)):
            reply = AttemptReply(error=Error("unavailable", "No key."), ran=False, transient=True)
        elif self._scenario.tools_by_name[attempt.tool].idempotent:
            reply = self._call(attempt.step, given)
        elif (reply := self._claims.get(claim)) is None:
            assert effect not in self.effects, "a step that is not idempotent ran twice"
            reply = self._claims[claim] = self._call(attempt.step, given)
            self.effects[effect] = reply.error and reply.error.code
        reply.replica = f"{attempt.step}/{attempt.attempt}"  # The journal keeps it, which shows whose reply it was.
        return reply

    def _call(self, step, given):
        if not self._unlucky():
            return AttemptReply(output=Payload(json=msgspec.Raw(encode(output_of(step, given)))))
        code = self._random.choices(_FAILURES, [4, 2, 2, 1, 3, 1, 1])[0]
        wait = self._random.choice([1.0, 100.0]) if code == "rate_limited" else None
        return AttemptReply(
            error=Error(code, f"It choked on {given}."), transient=code in _FAILURES[:4], retry_after=wait
        )

    async def _take_a_while(self):
        await asyncio.sleep(self._random.random() ** 6)

    def _unlucky(self, share=1.0):
        return self._random.random() < self._scenario.failures * share
