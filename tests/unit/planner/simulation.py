"""One task from start to finish, with a network that loses, repeats and delays, and planners that crash."""

from random import Random

from taskyard.journal import facts
from taskyard.journal.state import Entry
from taskyard.journal.step_state import Phase
from taskyard_planner.engine import inputs, rules, waits
from taskyard_planner.engine.commands import Authorize, MakePlan, RunSubTask, SendAttempt
from taskyard_planner.engine.reaction import Reaction
from taskyard_planner.engine.steps import approvals
from tests.unit.planner import promises
from tests.unit.planner.planner import EPOCH, LIMITS, Shadowed, as_stored, first_entry, parse, planned
from tests.unit.planner.world import World

_MOST_MOVES = 5_000


class Simulation:
    def __init__(self, scenario, *, task=None, inherited=None, crash_after=None):
        """With `crash_after`, the planner dies once exactly that many events are stored."""
        self.scenario = scenario
        self.random = Random(scenario.seed + (inherited is not None))
        self.world = World(scenario, self.random)
        self.journal = [first_entry(scenario.seconds)]
        self.state = Shadowed(self.journal)
        self._planned = planned(task or parse(scenario.task), scenario.tools, inherited)
        self._crash_after = crash_after
        self._now = self._ticked_at = EPOCH
        self._resumed = False
        self._work = []
        """The commands that this planner repeats until it hears an answer. They die with it."""
        self._network = []
        """(command, answer) pairs on their way. They outlive planners."""
        self._heard = []

    def run(self):
        for _ in range(_MOST_MOVES):
            if self.state.finish:
                break
            self._now = round(self._now + self.random.random() / 20, 6)
            self._move()
        assert self.state.finish, "the task never ended"
        for _, late in [*self._network, (None, inputs.Cancelled("me")), (None, inputs.Tick())]:
            reaction = rules.react(self.state, late, self._now + 10**6, LIMITS)
            assert (reaction.entries, reaction.commands) == ([], [])
        reaction = rules.resume(self.state, self._now, LIMITS)
        assert (reaction.entries, reaction.commands) == ([], [])
        assert self.state.phases[Phase.DONE] == len(self.state.steps)
        promises.check_journal(self.journal, self.scenario)
        return self

    def _move(self):
        random, state = self.random, self.state
        alarm = waits.next_alarm(state, self._ticked_at)
        asking = [step for step in state.tool_steps.values() if approvals.is_asking(step)]
        if random.random() < self.scenario.cancels:
            self._react(inputs.Cancelled("me"))
        elif not self._resumed and random.random() < 0.7:
            # Not always first: a wake can reach a task before its new planner has looked at it.
            self._resumed, self._ticked_at = True, self._now
            self._store(rules.resume(state, self._now, LIMITS))
        elif alarm is not None and alarm <= self._now and random.random() < 0.5:
            since, self._ticked_at = self._ticked_at, self._now
            self._react(inputs.Tick(since))
        elif self._heard and random.random() < 0.25:
            self._react(random.choice(self._heard))
        elif self._network and random.random() < 0.5:
            self._deliver()
        elif asking and random.random() < 0.2:
            self._operate(random.choice(asking))
        elif self._work:
            self._carry_out(random.choice(self._work))
        elif self._resumed:
            # Left to the deadline, a task that is stuck would pass for one that ended.
            assert state.paused_at or alarm < state.deadline, "the task is stuck"
            if park := waits.park(state):
                self._park(park)
            elif random.random() < 0.1:
                self._now = max(self._now, round(alarm + 0.001, 6))

    def _park(self, park):
        parked = Entry(self._now, park)
        self.state.apply(*parked)
        self._store(Reaction(self.state, self._now, LIMITS, [parked]))

    def _operate(self, step):
        approved = self.random.random() >= self.scenario.failures / 5
        decided = inputs.OperatorDecided(step.id, step.version, approved, "ops")
        if self.state.paused_at and self.random.random() < 0.05:
            # The timer is overdue, and the decision gets there first.
            self._now = round(self._now + LIMITS.approval_seconds + 1, 6)
            self._react(decided)
        else:
            self._network.append((None, decided))

    def _carry_out(self, command):
        match command:
            case MakePlan():
                answer = self._planned
            case Authorize():
                answer = self.world.rule(command, self._now)
            case SendAttempt():
                answer = self.world.work(command)
            case RunSubTask():
                answer = self.world.follow(command)
        self._network.append((command, answer))

    def _deliver(self):
        command, answer = message = self._network.pop(self.random.randrange(len(self._network)))
        fate = self.random.choices(["lost", "repeated", "once"], [1, 2, 4])[0]
        if fate == "repeated":
            self._network.append(message)
        if fate != "lost":
            if not isinstance(answer, inputs.SubTaskWaits):
                self._work = [other for other in self._work if other != command]
            self._heard.append(answer)
            self._react(answer)

    def _react(self, given):
        decision = rules.react(self.state, given, self._now, LIMITS)
        for _, fact in decision.entries:
            if isinstance(fact, facts.Observe) and isinstance(given, inputs.Replied):
                assert fact.attempt == given.attempt, "a reply was taken for another attempt's"
        self._store(decision)

    def _store(self, decision):
        self.state.check()
        known = len(self.journal)
        self.journal += map(as_stored, decision.entries)
        if self._crash_after is not None and self._crash_after <= len(self.journal):
            stored, self._crash_after = max(known, self._crash_after), None
            return self._crash(stored)
        if decision.entries and self.random.random() < self.scenario.crashes:
            return self._crash(self.random.randint(known, len(self.journal)))
        for command in decision.commands:
            if isinstance(command, SendAttempt | RunSubTask):
                promises.check_command(command, self.journal)
        self._work += decision.commands
        return None

    def _crash(self, stored):
        del self.journal[stored:]
        # Steps that were queued are still delivered, with nobody waiting for them.
        for command in self._work:
            if isinstance(command, SendAttempt) and self.random.random() < 0.5:
                self._network.append((None, self.world.work(command)))
        self._work, self._resumed = [], False
        self.state = Shadowed(self.journal)
        takeover = rules.react(self.state, inputs.TookOver("driver", f"holder-{stored}"), self._now, LIMITS)
        assert not takeover.commands
        self.journal += map(as_stored, takeover.entries)
