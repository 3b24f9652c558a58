"""Runs a random workflow on real workers and real planners, in memory and in virtual time, and crashes them."""

import asyncio
import contextlib
import uuid
from dataclasses import dataclass, field
from functools import partial
from random import Random
from unittest.mock import patch

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from nacl.signing import SigningKey

from taskyard import Agent, Context, ToolError, clock
from taskyard.agent.worker import Worker
from taskyard.bus import catalog, streams
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages import Payload
from taskyard.contract.messages.attempts import Attempt
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.journal import facts
from taskyard.runtime.service import Node
from taskyard.security import tokens
from taskyard_planner.adapters.agents import questions
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.api import signal_verb
from taskyard_planner.engine import inputs
from taskyard_planner.service import running_tasks
from tests.unit.planner import simulation, workflow_promises
from tests.unit.planner import workflow_programs as programs
from tests.unit.planner.faults import LossyBus, Process
from tests.unit.planner.flow_simulation import FlowSimulation, Sent
from tests.unit.planner.memory import planner_context
from tests.unit.planner.scenarios import SETTINGS

_WORKERS = 2
_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))


@dataclass
class WorkflowScenario:
    seed: int
    root: programs.Node
    paths: list[str] = field(default_factory=lambda: [""])
    """With more than one, the task is a loop that runs the workflow for each."""
    broken: list[dict[str, str]] = field(default_factory=list)
    """For the task and then each retry: the writes that fail, with their codes. Only `invalid_input` has no effect."""
    retries: int = 0
    force: bool = False
    crashes: float = 0.0
    """The chance of a kill, a freeze or a stop, before each callback of a planner's or a worker's work."""
    losses: float = 0.0
    splits_appends: bool = False
    cancels: float = 0.0
    tools_by_name: dict = field(default_factory=dict)

    @property
    def nodes(self):
        return {label: node for path in self.paths for node, label in self.root.walk(path)}

    @property
    def task(self):
        step = {"id": "w", "capability": "job", "input": {"name": self.root.name}}
        if self.paths != [""]:
            step |= {"for_each": self.paths, "input": step["input"] | {"path": "${item}"}}
        return {"steps": [step]}


def workflow_scenario(seed, size=10):
    random = Random(seed)
    failures, undos = random.choice([0, 0, 0.1]), random.choice([0, 0.5])
    return WorkflowScenario(seed, programs.random_workflow(random, size=size, failures=failures, undos=undos))


def retry_scenario(seed, size=8):
    """A workflow that fails at a random write, and perhaps at others as it is retried."""
    random = Random(seed)
    root = programs.random_workflow(random, size=size, failures=0, undos=random.choice([0, 0, 0.5, 1]))
    scenario = WorkflowScenario(seed, root, random.choice([[""], [""], ["-a", "-b"]]), force=random.random() < 0.15)
    writes = [label for label, node in scenario.nodes.items() if programs.has_effect(node)]
    for _ in range(random.choice([1, 1, 2, 3]) if writes else 0):
        labels = random.choices(writes, k=random.choice([1, 1, 2]))
        scenario.broken.append({label: random.choice(["invalid_input"] * 7 + ["tool_failed"]) for label in labels})
    scenario.retries = len(scenario.broken)
    return scenario


shop = Agent("shop")


@shop.tool(scope="shop:write")
async def write(label: str, carry: int, ctx: Context) -> int:
    return await ctx.state.write(ctx.task_id, label, carry)


@shop.tool(scope="shop:write")
async def unwrite(label: str, receipt: int, ctx: Context) -> None:
    ctx.state.undo(ctx.task_id, [label])


@shop.tool(scope="shop:write", name="unwrite-all")
async def unwrite_all(name: str, path: str, ctx: Context) -> None:
    inside = {label for _, label in ctx.state.nodes[name + path].walk(path)}
    ctx.state.undo(ctx.task_id, sorted(inside.intersection(workflow_promises.standing(ctx.state.log))))


@shop.tool(scope="shop:read", risk="low", idempotent=True)
async def read(label: str, carry: int, ctx: Context) -> int:
    return await ctx.state.read(label, carry)


@shop.tool(scope="shop:read", risk="low", idempotent=True)
async def fail(label: str, carry: int, ctx: Context) -> None:
    await ctx.state.fail(label, carry)


_MANIFESTS = {agent: [tool.manifest for tool in agent._tools.values()] for agent in (programs.flows, shop)}
_ROUTES = {
    each.name: [msgspec.convert(each, ToolRef, from_attributes=True)] for some in _MANIFESTS.values() for each in some
}


class World(MemoryScoper):
    """The state of both agents, which keeps the effects. It is also a scoper that signs a token for every step."""

    def __init__(self, scenario, random, _):
        self.log = []
        """Each write as its task, label and carry, and each undo as its task, label and None."""
        self.choices = {}
        self.nodes = scenario.nodes
        self.tasks = ["task", *(f"retry-{number + 1}" for number in range(scenario.retries))]
        self._chosen_in = {}
        self._scenario, self._random = scenario, random
        self._key = SigningKey(_KEY.private_bytes_raw())

    async def write(self, task_id, label: str, carry: int) -> int:
        await self.take_a_while()
        code = dict(zip(self.tasks, self._scenario.broken, strict=False)).get(task_id, {}).get(label)
        if code != "invalid_input":
            self.log.append((task_id, label, carry))
        if code:
            raise ToolError(code, f"{label} is broken.")
        return await self.read(label, carry)

    async def read(self, label: str, carry: int) -> int:
        await self.take_a_while()
        return programs.mix(label, carry)

    async def fail(self, label: str, carry: int) -> None:
        await self.take_a_while()
        raise ToolError("no_data", f"{label} failed.")

    def note_choice(self, task_id, attempt, label, value):
        """The latest execution's counts, since an earlier one may have died before its choice was stored."""
        if (when := (self.tasks.index(task_id), attempt)) >= self._chosen_in.get(label, when):
            self._chosen_in[label], self.choices[label] = when, value
        return value

    async def authorize(self, state, wave):
        await asyncio.sleep(self._random.random() ** 6 / 5)
        return [PolicyDecision(token=self._token(state, ask)) for ask in wave]

    async def open_circuit_breakers(self, bus):
        """None is open."""

    async def serve_agents(self, bus):
        await bus.start()
        await tokens.publish_key(bus, _KEY.public_key())
        for name in ("shop", "flows"):
            await retry(partial(streams.create_consumer, bus, SETTINGS, streams.STEPS, name, f"taskyard.step.{name}.>"))

    def _token(self, state, ask):
        tool, digest = ask.tools[0], tokens.input_digest(Payload(json=msgspec.Raw(ask.input)))
        step = state.caller, state.task_id, state.run, ask.step, ask.attempt
        binding = tokens.Binding(*step, tool.agent, tool.name, tool.scope, digest)
        return tokens.sign(binding, clock.now() + 3600, self._key, tokens.key_id(_KEY.public_key()))

    def undo(self, task_id, labels):
        self.log += [(task_id, label, None) for label in labels]

    async def take_a_while(self):
        await asyncio.sleep(self._random.random() ** 6)


class WorkflowSimulation(FlowSimulation):
    new_world = World

    def __init__(self, scenario, *, fault=None, after=None, late=False):
        """Once `after` events are stored, a fault of `FAULTS` comes: at once, or with `late` a moment after."""
        super().__init__(scenario, crash_after=after)
        self.has_lost_worker = False
        self.log = []
        self._fault, self._is_late = fault, late
        self._workers = []
        self._signalled = set()

    def _check(self):
        workflow_promises.check(self)

    async def _run_tasks(self):
        for agent, manifests in _MANIFESTS.items():
            await catalog.register(self._bus, agent.name, manifests)
        self._shop = self._serve(shop)
        for _ in range(_WORKERS):
            self._start_worker()
        try:
            await self._run_chain()
            self.log = list(self.world.log)
        finally:
            self._start_worker = lambda: None
            self._processes += [self._shop, *self._workers]

    async def _run_chain(self):
        await (bus := LossyBus(self._network)).start()
        self._api = await planner_context(bus, SETTINGS)
        task = self.scenario.task
        for task_id in self.world.tasks:
            await self._see_through(task | {"task_id": task_id, "budget": {"seconds": 3600, "steps": 1000}})
            if task_id in self.rejections:
                break
            self.roots.append(task_id)
            if self.state(task_id).finish.status == "completed":
                break
            task = {"retry_of": task_id, "force": self.scenario.force}

    # Processes

    def _start_planner(self):
        async def main(bus):
            await bus.start()
            context = await planner_context(bus, SETTINGS, router=MemoryRouter(_ROUTES), scoper=self.world)
            await questions.serve(context.node, context.catalog)
            async with running_tasks(context):
                await asyncio.Event().wait()

        self._processes.append(Process(self._network, main))

    def _start_worker(self):
        self._workers.append(self._serve(programs.flows))

    def _serve(self, agent):
        async def main(bus):
            bus.new_inbox = lambda: f"{subjects.service_inbox(agent.name)}.{uuid.uuid4().hex}"
            await bus.start()
            node = Node(agent.name, f"replica-{len(self._workers)}", SETTINGS, None, bus)
            bus.nats.subscribe = lambda subject, cb: bus.subscribe(subject, lambda message: node.spawn(cb(message)))
            async with Worker(node, agent._tools, concurrency=8).taking_steps(self.world):
                await asyncio.Event().wait()

        return Process(self._network, main)

    def _is_time_to_crash(self, task_id):
        if super()._is_time_to_crash(task_id):
            if self._is_late:
                self._later(self.random.random() / 5, self._bring_fault)
            else:
                self._bring_fault()
        return False

    def _bring_fault(self):
        for how, whom in FAULTS[self._fault]:
            for process in self._workers if whom == "workers" else self._processes:
                if process.is_alive:
                    self._end(process, how)

    def _maybe_crash(self, process):
        if process not in self._workers:
            super()._maybe_crash(process)
        elif process.is_alive and self._crashes_left and self.random.random() < self.scenario.crashes / 4:
            self._crashes_left -= 1
            if (how := self.random.choice(["kill", "freeze", "stop"])) == "freeze":
                self.has_lost_worker = True
                self._freeze(process, self.random.uniform(0, 2.5 * SETTINGS.lease_seconds))
            else:
                self._end(process, how)

    def _end(self, process, how):
        getattr(process, how)()
        is_worker = process in self._workers
        self.has_lost_worker |= is_worker and how == "kill"
        self._later(self.random.random(), lambda: self._start_worker() if is_worker else self._start_planner())

    # The people who send signals and answer questions

    def _on_fact(self, task_id, fact):
        if isinstance(fact, facts.Suspend) and fact.reason == "code":
            self._broken.append(f"the same code was found to differ: {fact.differs}")
        elif isinstance(fact, facts.Start):
            for label, node in self.scenario.nodes.items():
                if node.kind == "wait" and node.flag:
                    self._signal(task_id, label, label, 0)
        elif isinstance(fact, facts.WaitBegan) and fact.signal not in (None, "never"):
            seconds = self.random.choice([0.05, 1, programs.DAY]) * self.random.random()
            data = f"{task_id} {fact.step}" if fact.signal == "shared" else fact.question or fact.signal
            self._signal(task_id, fact.signal, data, seconds)

    def _signal(self, task_id, name, data, seconds):
        def start():
            request = signal_verb.SendSignal(
                task_id=task_id, name=name, data=data, signal_id=str(programs.mix(task_id, data))
            )
            self._senders.add(sender := asyncio.create_task(self._send(Sent(request, clock.now()))))
            sender.add_done_callback(self._sender_ended)

        if (task_id, data) not in self._signalled:
            self._signalled.add((task_id, data))
            self._later(seconds, start)

    def _on_attempt(self, message):
        attempt = msgspec.json.decode(message.data, type=Attempt)
        sent = [(fact.step, fact.attempt) for _, fact in self.journals[attempt.task_id] if type(fact) is facts.Dispatch]
        assert (attempt.step, attempt.attempt) in sent, "an attempt has no dispatch"

    @contextlib.contextmanager
    def _instrumented(self):
        async def offer(*_):
            """The tools are in the catalog from the start, and have one version."""

        with (
            super()._instrumented(),
            patch.object(simulation, "_REPEATABLE", inputs.Replied | inputs.WorkflowLoaded | inputs.WorkflowAsked),
            patch("taskyard.agent.membership.Membership.offer", offer),
            patch("taskyard.agent.worker.time", _VirtualTime),
            patch("taskyard.agent.attempts.handler.time", _VirtualTime),
            patch("taskyard.security.tokens.time", _VirtualTime),
            patch("random.random", Random(self.scenario.seed).random),
        ):
            yield


class _VirtualTime:
    time = staticmethod(clock.now)
    monotonic = staticmethod(clock.monotonic)


FAULTS = {
    "worker": [("kill", "workers")],
    "planner": [("kill", "planners")],
    "both": [("kill", "workers"), ("kill", "planners")],
    "drain": [("stop", "workers")],
    "deploy": [("stop", "workers"), ("stop", "planners")],
}
