"""The engine alone, with a list for a journal and a clock that tests set."""

from dataclasses import fields
from datetime import UTC, datetime

import msgspec

from taskyard.config.settings import Settings
from taskyard.contract.errors import Error
from taskyard.contract.manifest import ToolRef
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.messages.routing import Route, RouteReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.parsing import parse_task
from taskyard.contract.task import Budget
from taskyard.journal import facts
from taskyard.journal.state import Entry, State, fold
from taskyard_planner.engine import inputs, rules

EPOCH = 1_800_000_000.0
SETTINGS = Settings()
LIMITS = inputs.Limits(
    max_crashes=4,
    max_subtask_depth=8,
    max_items=10_000,
    undo_seconds=3600,
    max_value_bytes=10**6,
    max_outputs_bytes=10**7,
    retry_wait_seconds=30,
    approval_seconds=600,
    max_inputs_bytes=10**8,
    max_steps=1000,
    max_model_rounds=SETTINGS.max_model_rounds,
    model_wait_seconds=SETTINGS.model_wait_seconds,
    context_tools=(),
)


def tool(name="tool", **details):
    return ToolRef(name=name, scope="test:run", **{"agent": "agent", "risk": "low"} | details)


def parse(document):
    return parse_task(msgspec.json.encode(document), SETTINGS)


def planned(task, tools, inherited=None):
    routing = RouteReply(routes={name: Route(tools=offered) for name, offered in tools.items()})
    return inputs.Planned(
        task.steps, task.parallel, routing, inherited or inputs.Inheritance(), on_failure=task.on_failure
    )


def as_stored(entry):
    fact = msgspec.convert(msgspec.json.decode(msgspec.json.encode(entry.fact)), type(entry.fact))
    return Entry(datetime.fromtimestamp(entry.at, UTC).timestamp(), fact)


def first_entry(seconds=3600.0, run="run", dry_run=False):
    start = facts.Start(
        run=run,
        digest="digest",
        correlation_id="task",
        traceparent=f"00-{'1' * 32}-{'2' * 16}-01",
        queued_at=EPOCH,
        driver="driver",
        holder="holder",
        budget=Budget(seconds=seconds),
        dry_run=dry_run,
    )
    return Entry(EPOCH, start)


class Shadowed(State):
    """A live state that is held, after every fact, against the fold of what would have been stored."""

    def __init__(self, journal, task_id="task"):
        live = fold("me", task_id, map(as_stored, journal))
        super().__init__(**{field.name: getattr(live, field.name) for field in fields(State)})
        self.replay = fold("me", task_id, journal)

    def apply(self, at, fact):
        ready = super().apply(at, fact)
        self.replay.apply(*as_stored(Entry(at, fact)))
        self.check()
        return ready

    def check(self):
        for field in fields(State):
            assert getattr(self, field.name) == getattr(self.replay, field.name), f"replay differs in {field.name}"


class Planner:
    """One task, driven by hand."""

    def __init__(self, steps, tools, *, parallel=True, **start):
        self.now = EPOCH
        self.journal = [first_entry(**start)]
        self.state = Shadowed(self.journal)
        self.commands = self.react(planned(parse({"steps": steps, "parallel": parallel}), tools))

    def react(self, given):
        reaction = rules.react(self.state, given, self.now, LIMITS)
        self.journal += reaction.entries
        return reaction.commands

    def rule(self, step, token="token"):
        return self.react(inputs.Authorization(step, self.state.steps[step].version, PolicyDecision(token=token)))

    def succeed(self, step, output=None):
        self.rule(step)
        return self.react(inputs.Replied(step, self.state.steps[step].attempt, AttemptReply(), output))

    def fail(self, step, code="unavailable", **details):
        self.rule(step)
        outcome = AttemptReply(error=Error(code, "It broke."), **{"transient": True} | details)
        return self.react(inputs.Replied(step, self.state.steps[step].attempt, outcome))

    def facts(self, kind):
        return [fact for _, fact in self.journal if isinstance(fact, kind)]


def public(fact):
    """A fact as its event shows it."""
    return msgspec.json.encode(msgspec.structs.replace(fact, secrets=None)).decode()
