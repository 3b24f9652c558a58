"""Runs one task on two real planners, in memory and in virtual time, while a seed decides what goes wrong."""

import asyncio
import contextlib
import contextvars
import logging
from collections import defaultdict
from random import Random
from unittest.mock import patch

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.contract import subjects
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import Attempt
from taskyard.journal import facts, store
from taskyard.journal.event import Event
from taskyard.journal.state import Entry, fold
from taskyard_planner.adapters import recent_journals, wakes
from taskyard_planner.adapters.callers import NatsCallers
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.memory.bus import MemoryBus
from taskyard_planner.adapters.memory.services import MemoryRouter
from taskyard_planner.engine import inputs
from taskyard_planner.runtime.intake import lifecycle
from taskyard_planner.runtime.runner import TaskRunner
from taskyard_planner.service import running_tasks
from tests.unit.planner import promises
from tests.unit.planner.faults import LossyBus, Network, Process, ProcessLoop
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, Shadowed
from tests.unit.planner.scenarios import SETTINGS
from tests.unit.planner.world import World

_PLANNERS = 2
MOST_CRASHES = 6
STUCK_SECONDS = 900
"""Well short of the longest budget. Left to its deadline, a task that is stuck would pass for one that ended."""
_FACTS = {name: kind for kind, name in facts.EVENT_TYPES.items()}
_REPEATABLE = inputs.Planned | inputs.Authorization | inputs.Replied | inputs.SubTaskFinished | inputs.OperatorDecided
_HANDLING = contextvars.ContextVar("handling", default=False)
"""Whether a callback is part of the work on a message. Crashes are not wasted on a planner that is only polling."""


def _manifest(tool):
    schema = {"input_schema": {"properties": {tool["exclusive"]: {}}}} if tool["exclusive"] else {}
    return Manifest(**tool | schema | {"capabilities": [tool["name"]]})


class Simulation:
    new_world = World

    def __init__(self, scenario, *, retry=False, crash_after=None):
        """With `retry`, the task is then retried. With `crash_after`, planners die once that many events are stored."""
        self.scenario = scenario
        self.random = Random(scenario.seed)
        self.world = self.new_world(scenario, self.random, self.root_of)
        self.journals = defaultdict(list)
        """By task id. The entries have their secrets once the run is over."""
        self.rejections = {}
        self.faults = 0
        """How often a planner was struck at random."""
        self._retry = retry
        self._crash_after = crash_after
        self._crashes_left = 0
        self._processes = []
        self._inputs = defaultdict(list)
        self._broken = []
        self._handlers = []
        """The bus of a planner, and a message that it is at work on."""
        self._handled_at = 0.0

    def run(self):
        loop = ProcessLoop(EPOCH, self._maybe_crash)
        loop.set_exception_handler(lambda _, report: self._broken.append(report.get("exception") or report["message"]))
        with self._instrumented(), self._shadowed():
            loop.run(self._main())
        for task_id, journal in self.journals.items():
            promises.check_journal(journal)
            promises.check_is_final(self.state(task_id), self._inputs[task_id])
        self._check()
        return self

    def _check(self):
        for journal in self.journals.values():
            promises.check_steps(journal, self.scenario)

    def state(self, task_id="task"):
        return fold("me", task_id, self.journals[task_id])

    def root_of(self, task_id):
        parent = self.journals[task_id][0].fact.parent
        return self.root_of(parent.task_id) if parent else task_id

    async def _main(self):
        scenario = self.scenario
        tools = [msgspec.structs.asdict(tool) for tool in scenario.tools_by_name.values()]
        self._bus = await new_mesh(SETTINGS, list(map(_manifest, tools)))
        self._network = Network(self._bus.server, self.random, scenario.losses)
        await self.world.open_circuit_breakers(self._bus)
        await self._watch_the_server()
        await self.world.serve_agents(LossyBus(self._network))
        for _ in range(_PLANNERS):
            self._start_planner()
        try:
            await self._run_tasks()
            for task_id in self.journals:
                await (journal := store.Journal(self._bus, "me", task_id)).read()
                self.journals[task_id] = journal.entries
        finally:
            self._start_planner = lambda: None
            for process in self._processes:  # Their tasks must run once more, to be cancelled.
                process.kill()
                process.thaw()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.sleep(0)

    async def _run_tasks(self):
        scenario = self.scenario
        await self._see_through(scenario.task | {"task_id": "task", "budget": {"seconds": scenario.seconds}})
        if self._retry:
            retry = {"task_id": "retry", "retry_of": "task", "force": scenario.force, "budget": {"seconds": 3600}}
            await self._see_through(retry)

    async def _see_through(self, task):
        """Submit a task, perhaps twice, and wait until nothing is left to do for it or its sub-tasks."""
        task_id, queues = task["task_id"], self._bus.server.streams
        self._crashes_left = MOST_CRASHES
        for _ in range(1 + (self.random.random() < 0.2)):
            await jetstream.store(self._bus, subjects.submit("me"), encode(task))
        self._maybe_cancel(task_id)
        for _ in range(STUCK_SECONDS * 2):
            await asyncio.sleep(0.5)
            self._raise_if_broken()
            if queues[streams.TASKS].messages:
                continue
            queued = [wakes.decode(wake.body) for wake in queues[streams.WAKE].messages.values()]
            ended = all(isinstance(journal[-1].fact, facts.Finish) for journal in self.journals.values())
            if ended and not any(isinstance(wake, wakes.NewSubTask) for wake in queued):
                break
            if queues[streams.bucket_stream(streams.LIMITS)].messages and self._has_queued_step():
                continue  # Its turn is on its way, and is no timer.
            if all(isinstance(wake, wakes.Timer) and wake.at > now() for wake in queued):
                promises.check_at_rest({each: self.state(each) for each in self.journals}, {w.task_id for w in queued})
                self._at_rest(min(wake.at for wake in queued))
        else:
            raise AssertionError("the task is stuck")
        if task_id not in self.journals:
            self.rejections[task_id] = await NatsCallers(self._bus).find_rejection("me", task_id)
            assert self.rejections[task_id], "a task has neither a journal nor a rejection"

    def _has_queued_step(self):
        return any(step.is_queued for each in self.journals for step in self.state(each).tool_steps.values())

    def _at_rest(self, until):
        """Every task is parked, and the first timer is due at `until`."""

    # Planners

    def _start_planner(self):
        async def main(bus):
            await bus.start()
            router = MemoryRouter(self.scenario.tools)
            async with running_tasks(await planner_context(bus, SETTINGS, router=router, scoper=self.world)):
                await asyncio.Event().wait()

        self._processes.append(Process(self._network, main))

    def _maybe_crash(self, process):
        if _HANDLING.get() and process.is_alive and self._crashes_left and self.random.random() < self.scenario.crashes:
            self._crashes_left -= 1
            self.faults += 1
            fault = self.random.choice(["kill", "kill", "freeze", "freeze", "stop", "disconnect"])
            if fault == "freeze":
                self._freeze(process, self.random.uniform(0, 2.5 * SETTINGS.lease_seconds))
            elif fault == "disconnect":
                process.disconnect(self.random.uniform(0, SETTINGS.lease_seconds / 2))
            else:
                getattr(process, fault)()
                self._later(self.random.random(), lambda: self._start_planner())

    def _freeze(self, process, seconds):
        process.freeze()
        self._later(seconds, lambda: process.is_alive and process.thaw())

    def _planners(self):
        return [process for process in self._processes if process.is_alive]

    # The caller, the operator and the checks, which see each message as the server takes it.

    async def _watch_the_server(self):
        watcher = MemoryBus(self._bus.server)
        watcher.deliver = lambda _, handle, message: handle(message)
        await watcher.subscribe("taskyard.events.>", self._on_append)
        await watcher.subscribe("taskyard.step.>", self._on_attempt)
        await watcher.subscribe(subjects.wake("me"), self._on_wake)

    def _on_append(self, message):
        for event in msgspec.json.decode(message.data, type=list[Event]):
            journal = self.journals[event.subject]
            assert event.seq == len(journal) + 1, "a planner wrote to a journal that it had not read to the end"
            fact = msgspec.json.decode(event.data, type=_FACTS[event.type])
            journal.append(Entry(event.time.timestamp(), fact))
            self._on_fact(event.subject, fact)
        self._maybe_cancel(self.root_of(event.subject))
        if self._is_time_to_crash(event.subject):
            for process in self._planners():
                process.kill()
                self._start_planner()

    def _on_fact(self, task_id, fact):
        if isinstance(fact, facts.ApprovalRequired) and fact.approvals[0].task_id == task_id:
            self._decide_later(task_id, fact.step)

    def _is_time_to_crash(self, task_id):
        return task_id == "task" and len(self.journals[task_id]) == self._crash_after

    def _on_attempt(self, message):
        attempt = msgspec.json.decode(message.data, type=Attempt)
        promises.check_attempt(attempt, self.journals[attempt.task_id])

    def _on_wake(self, message):
        if isinstance(wake := wakes.decode(message.data), wakes.NewSubTask):
            promises.check_subtask(wake, self.journals[wake.parent.task_id])

    def _decide_later(self, task_id, step):
        random, version = self.random, self.state(task_id).steps[step].version
        approved = random.random() >= self.scenario.failures / 5
        decision = wakes.ApprovalDecision(task_id=task_id, step=step, version=version, approved=approved, by="ops")
        seconds = random.random() * 2
        if random.random() < self.scenario.failures / 5:
            # Too late. With no planner awake, the timer is overdue too, and either may get there first.
            seconds += SETTINGS.approval_seconds
            if random.random() < 0.5 and self.scenario.crashes:
                self._later(seconds - 3, lambda: [self._freeze(process, 4) for process in self._planners()])
        for again in range(random.choice([1, 1, 2])):
            self._send_later(seconds + again * random.random(), decision)

    def _maybe_cancel(self, task_id):
        if self.random.random() < self.scenario.cancels:
            self._send_later(self.random.random() ** 4, wakes.Cancel(task_id=task_id, by="me"))

    def _send_later(self, seconds, wake):
        self._later(seconds, lambda: self._bus.server.receive(subjects.wake("me"), encode(wake), {}, ""))

    def _later(self, seconds, callback):
        asyncio.get_running_loop().call_later(seconds, callback, context=self._network.context)

    # What cannot be seen from outside a planner

    @contextlib.contextmanager
    def _instrumented(self):
        """Note which callbacks work on a message, make the run repeatable, and catch what is only logged."""
        handling = lifecycle.handling

        @contextlib.asynccontextmanager
        async def mark_handling(delivery):
            _HANDLING.set(True)
            self._handlers.append(handler := (delivery._queue.bus, delivery))
            try:
                async with handling(delivery):
                    yield
            finally:
                self._handlers.remove(handler)
                self._handled_at = now()

        errors = logging.Handler(logging.ERROR)
        errors.emit = lambda record: self._broken.append(record.exc_info[1] if record.exc_info else record.getMessage())
        with (
            patch.object(lifecycle, "handling", mark_handling),
            patch.object(store, "_APPEND_BYTES", 1 if self.scenario.splits_appends else store._APPEND_BYTES),
            patch.object(recent_journals, "_LEAST_EVENTS", 1 if self.scenario.seed % 2 else 200),
            patch("os.urandom", Random(self.scenario.seed).randbytes),
            patch.object(logging.root, "handlers", [errors]),
        ):
            yield

    @contextlib.contextmanager
    def _shadowed(self):
        """Hold each live state against its replay, and give the engine old inputs again."""
        post = TaskRunner.post

        def post_and_repeat(runner, given):
            post(runner, given)
            earlier = self._inputs[runner.state.task_id]
            earlier += [given] if isinstance(given, _REPEATABLE) else []
            if earlier and self.random.random() < 0.25:
                post(runner, self.random.choice(earlier))

        with (
            patch.object(TaskRunner, "post", post_and_repeat),
            patch.object(store, "fold", lambda _, task_id, entries, __: Shadowed(entries, task_id)),
            patch.object(lifecycle, "begin", lambda _, task_id, at, start, __: Shadowed([Entry(at, start)], task_id)),
        ):
            yield

    def _raise_if_broken(self):
        for problem in self._broken:
            raise problem if isinstance(problem, Exception) else AssertionError(problem)
