"""The simulation for plans with every kind of step. It also sends signals, skips long waits, and retries."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from taskyard.contract.errors import TaskyardError
from taskyard.journal import facts
from taskyard_planner.adapters import wakes
from taskyard_planner.adapters.clock import now
from taskyard_planner.api import signal_verb
from taskyard_planner.api.request import Request
from tests.unit.planner import flow_promises
from tests.unit.planner.faults import LossyBus
from tests.unit.planner.flow_world import FlowWorld
from tests.unit.planner.memory import planner_context
from tests.unit.planner.scenarios import SETTINGS
from tests.unit.planner.simulation import Simulation

_WAKE_EARLY = 3.0
"""A skip ends this long before the next thing is due, so that the planners are polling again by then."""


@dataclass(eq=False)
class Sent:
    """A signal, as its sender knows it."""

    request: signal_verb.SendSignal
    sent_at: float
    told: list[str] = field(default_factory=list)
    """`stored` or an error's code, for each time that it was sent and answered."""
    told_at: float | None = None


class FlowSimulation(Simulation):
    new_world = FlowWorld

    def __init__(self, scenario, *, crash_after=None):
        """`crash_after` counts the events of all tasks."""
        super().__init__(scenario, crash_after=crash_after)
        self.roots = []
        """The task, and then each retry that ran."""
        self.signals = []
        self._senders = set()
        self._due = []

    def _check(self):
        flow_promises.check(self)

    async def _run_tasks(self):
        scenario = self.scenario
        await (bus := LossyBus(self._network)).start()
        self._api = await planner_context(bus, SETTINGS)
        task = scenario.task | {"task_id": "task", "budget": scenario.budget}
        for number in range(1, scenario.retries + 2):
            self._signal_early(task["task_id"])
            await self._see_through(task)
            while self._senders:
                await asyncio.wait(self._senders)
            self._raise_if_broken()
            if task["task_id"] in self.rejections:
                break
            self.roots.append(task["task_id"])
            if self.state(task["task_id"]).finish.status == "completed":
                break
            task = {"task_id": f"retry-{number}", "retry_of": task["task_id"], "force": scenario.force}
            task["budget"] = {"seconds": 3600, "usd": 50, "steps": 100}

    def _is_time_to_crash(self, task_id):
        return sum(map(len, self.journals.values())) == self._crash_after

    def _at_rest(self, until):
        """Time skips only while no planner holds anything. So a wait that held something would leave the run stuck."""
        alive = {process.bus for process in self._planners()}
        is_quiet = now() - self._handled_at > 0.2  # A timer that was handed back has reached the server.
        if is_quiet and not self._senders and not any(bus in alive for bus, _ in self._handlers):
            until = min([until, *(at for at in self._due if at > now() - 0.001)])  # One may be due this very turn.
            asyncio.get_running_loop().skip(max(0.0, until - now() - _WAKE_EARLY))

    def _later(self, seconds, callback):
        self._due.append(now() + seconds)
        super()._later(seconds, callback)

    def _maybe_cancel(self, task_id):
        """Now and then it is a sub-task that is cancelled, or the cancel comes in the middle of a long wait."""
        random = self.random
        if random.random() < self.scenario.cancels:
            family = [each for each in self.journals if self.root_of(each) == task_id]
            target = random.choice(family) if family and random.random() < 0.3 else task_id
            self._send_later(
                random.choice([1, 1, 1, 5000]) * random.random() ** 2, wakes.Cancel(task_id=target, by="me")
            )

    # Signals

    def _on_fact(self, task_id, fact):
        super()._on_fact(task_id, fact)
        if isinstance(fact, facts.WaitBegan) and fact.signal:
            random, left = self.random, max(0.0, fact.expires_at - now())
            for _ in range(random.choice([0, 1, 1, 1, 1, 2, 3])):
                racing = left + random.uniform(-0.2, 0.1)
                seconds = random.choice([random.random(), random.random(), left / 2, racing, racing, left + 2])
                above = parent.task_id if (parent := self.journals[task_id][0].fact.parent) else task_id
                ways = [(task_id, fact.step), (task_id, None), (above, None), (self.root_of(task_id), None)]
                self._signal_later(seconds, fact.signal, *random.choice(ways))

    def _signal_early(self, task_id):
        for node in self.scenario.nodes.values():
            if node.kind == "wait" and self.random.random() < 0.3:
                name = node.wire["wait"]["signal"]
                self._signal_later(self.random.random(), name if name.isalnum() else node.name, task_id, None)

    def _signal_later(self, seconds, name, task_id, step):
        def start():
            data = {"number": len(self.signals), "fits": self.random.random() < 0.85}
            request = signal_verb.SendSignal(
                task_id=task_id, name=name, data=data, signal_id=str(data["number"]), step=step
            )
            self.signals.append(sent := Sent(request, now()))
            self._senders.add(sender := asyncio.create_task(self._send(sent)))
            sender.add_done_callback(self._sender_ended)

        self._later(seconds, start)

    def _sender_ended(self, sender):
        self._senders.remove(sender)
        if not sender.cancelled() and sender.exception():
            self._broken.append(sender.exception())

    async def _send(self, sent):
        """As a Client does, it asks again until it hears. Some requests are cut short, as if their planner died."""
        answers = self.random.choice([1, 1, 2])
        while len(sent.told) < answers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.random.random() / 5 if self.random.random() < 0.15 else 20):
                    if (answer := await self._call_verb(sent.request)) != "unavailable":
                        sent.told.append(answer)
                        sent.told_at = sent.told_at or now()
            await asyncio.sleep(self.random.random())

    async def _call_verb(self, request):
        try:
            await signal_verb.signal(Request(self._api, "me", None, request))
        except TaskyardError as error:
            return error.code
        return "stored"
