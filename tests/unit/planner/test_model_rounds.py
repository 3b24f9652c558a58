"""The model's loop in memory, with a model that says anything, and a planner that may die after any event."""

import asyncio
from random import Random
from unittest.mock import AsyncMock

import msgspec
import pytest

from taskyard.bus import streams
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest, Skill
from taskyard.contract.messages import Payload, encode
from taskyard.contract.messages.attempts import Attempt, AttemptReply
from taskyard.contract.messages.prompt import MODEL_AGENT
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import Entry, fold
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.memory.bus import MemoryNats
from taskyard_planner.adapters.memory.services import MemoryRouter, MemoryScoper
from taskyard_planner.adapters.memory.virtual_time import VirtualTimeLoop
from taskyard_planner.engine import inputs, rules
from taskyard_planner.model import prompt, rounds
from taskyard_planner.model.observations import observations
from taskyard_planner.runtime import planning
from taskyard_planner.runtime.runner import TaskRunner
from tests.unit.planner.memory import new_mesh, planner_context
from tests.unit.planner.planner import EPOCH, SETTINGS, Planner, as_stored, first_entry, tool


def manifest(name, agent="agent", **details):
    defaults = {"capabilities": [name], "scope": "test:run", "risk": "low", "idempotent": True}
    return Manifest(name=name, agent=agent, **defaults | details)


def skill(name, agent=MODEL_AGENT, **details):
    return manifest(f"skill-{name}", agent, text="never", skill=Skill(id=name, **details))


CATALOG = [
    *(manifest(f"model-{role}", MODEL_AGENT, text="never") for role in ("plan", "review", "escalate", "answer")),
    manifest("good"),
    manifest("bad"),
    manifest("later", requires=["good"]),
    manifest("owned"),
    skill("deep", tools=["owned"], deferred=True),
]
FLOWS = [*[{}] * 4, {"if": "false"}, {"for_each": [1, 2], "if": "item > 1", "input": {"value": "${item}"}}]


def reply(seed, attempt):
    """The same for the same step, as an agent's is."""
    random, name = Random(f"{seed}/{attempt.step}"), attempt.tool
    if name == "bad" or random.random() < 0.07:
        return AttemptReply(error=Error("tool_failed", "It broke."))
    chosen = random.choices(["good", "bad", "later", "owned", "unknown"], [6, 2, 2, 2, 1], k=random.randint(0, 2))
    output = {
        "model-plan": {
            "steps": [{"capability": each} | random.choice(FLOWS) for each in chosen],
            "last": random.random() < 0.5,
            "criteria": [f"set by {attempt.step}"],
            "skills": ["deep"] * (random.random() < 0.2),
        },
        "model-review": {"verdict": random.choice(["accept", "retry", "escalate"])},
        "model-answer": {"text": "Words."},
    }.get(name, {"value": 1})
    return AttemptReply(output=Payload(json=msgspec.Raw(encode(output))))


class Bench:
    """One real planner's context, and agents that answer at once."""

    async def start(self, seed=0):
        self._bus = await new_mesh(SETTINGS, CATALOG)
        router = MemoryRouter({each.name: [each.ref()] for each in CATALOG})
        self.context = await planner_context(self._bus, SETTINGS, router=router, scoper=MemoryScoper())
        self._sent = []

        def answer(message):
            self._sent.append(attempt := msgspec.json.decode(message.data, type=Attempt))
            self._bus.server.send(message.headers[subjects.REPLY_TO], encode(reply(seed, attempt)))

        await self._bus.subscribe("taskyard.step.>", answer)
        return self

    async def run(self, stored):
        """Run a task on from these entries, as after a crash. Gives its journal, its Result and what agents got."""
        for stream in (streams.JOURNAL, streams.STEPS):
            self._bus.server.streams[stream].messages.clear()
        self._sent, journal = [], self.context.journals.open("me", "task")
        await journal.append(stored[0].fact, stored)
        runner = TaskRunner(self.context, journal, journal.state(), task=Task(text="Do it"), on_stored=AsyncMock())
        result = result_of(await runner.run())
        return list(map(as_stored, journal.entries)), result, self._sent


def begun():
    at, start = first_entry()
    return [Entry(at, msgspec.structs.replace(start, text="Do it"))]


@pytest.mark.parametrize("seed", range(25))
def test_a_crash_after_any_event_changes_nothing_and_repeats_no_finished_call(monkeypatch, seed):
    def react_twice(state, *arguments, react=rules.react):
        reaction = react(state, *arguments)
        assert react(state, *arguments).entries == [], "a repeat changed something"
        return reaction

    async def main():
        bench = await Bench().start(seed)
        whole, result, sent = await bench.run(begun())
        state = fold("me", "task", whole)

        assert "AssertionError" not in result.answer
        assert 0 < sum(each.tool == "model-plan" for each in sent) <= SETTINGS.max_model_rounds
        briefs = {each.step: msgspec.json.decode(each.input.json).get("brief") for each in sent}
        asks = [step for step in state.steps.values() if step.role]
        later = [briefs[step.id] for step in asks if state.work and step.index > state.work[0].index]
        assert len({tuple(brief["criteria"]) for brief in later if brief}) <= 1
        for stored in range(1, len(whole)):
            finished = {fact.step for _, fact in whole[:stored] if isinstance(fact, facts.Observe)}
            _, again, resent = await bench.run(whole[:stored])

            assert again == result
            assert sorted((each.step, bytes(each.input.json)) for each in resent) == sorted(
                (each.step, bytes(each.input.json)) for each in sent if each.step not in finished
            )

    monkeypatch.setattr(rules, "react", react_twice)
    VirtualTimeLoop(EPOCH).run(main())


@pytest.mark.parametrize(("left", "seconds"), [(30, 15), (3000, None), (-1, None)])
def test_a_model_that_hangs_leaves_time_to_go_on_without_it(left, seconds):
    state = fold("me", "task", begun())

    async def main():
        context = (await Bench().start()).context
        for role in ("plan", "review", "answer", "escalate"):
            (step,) = (await planning.Planning(context, state)._make(rounds.Ask(role))).steps

            assert (step.budget and step.budget.seconds) == (None if role == "escalate" else seconds)

    VirtualTimeLoop(state.deadline - left).run(main())


def test_a_task_waits_out_a_catalog_that_does_not_answer(monkeypatch):
    def receive(server, subject, *rest, receive=MemoryNats.receive):
        if streams.CATALOG not in subject or not EPOCH + 1 <= now() < EPOCH + 20:
            receive(server, subject, *rest)

    async def main():
        bench = await Bench().start()
        _, undisturbed, _ = await bench.run(begun())
        await asyncio.sleep(10)  # The planner's copy of the catalog is no longer trusted.
        _, result, _ = await bench.run(begun())

        assert (result.status, result.error) == (undisturbed.status, undisturbed.error)

    monkeypatch.setattr(MemoryNats, "receive", receive)
    VirtualTimeLoop(EPOCH).run(main())


def test_a_policy_decision_never_starts_a_step_before_its_needs():
    steps = [{"id": "a", "capability": "any"}, {"id": "b", "capability": "any", "needs": ["a"]}]
    planner = Planner(steps, {"any": [tool()]})

    assert planner.rule("b") == []
    assert planner.facts(facts.Dispatch) == []


def test_only_an_operator_s_skill_opens_a_tool_that_text_never_reaches():
    skills = [skill("mine", tools=["a"]), skill("remote", "bridge-agent", tools=["b"])]
    tools = [manifest(name, text="never") for name in "abc"]
    lookalike = manifest("other", "stranger", capabilities=["c"])

    box = prompt.toolbox([*tools, lookalike, *skills], skills, ())

    assert box.tools == {"a": [tools[0]], "c": [lookalike]}


def test_an_operator_s_skill_outranks_a_remote_one():
    skills = [skill("s", body="mine"), skill("s", "bridge-agent", body="theirs")]

    assert [each.instructions for each in prompt.toolbox(skills, skills, ()).skill_offers()] == ["mine"]


def test_a_denial_is_no_way_round_the_next_tool_s_requirement():
    tools = {"query": [tool("first"), tool("second", requires=["fields"])]}
    planner = Planner([{"id": "q", "capability": "query"}], tools)

    decision = PolicyDecision(denials=[Error("denied", "No.")], token="token")
    planner.react(inputs.Authorization("q", planner.state.steps["q"].version, decision))

    assert planner.facts(facts.Dispatch) == []
    assert "second requires fields" in planner.state.finish.error.message


def test_a_value_that_proves_secret_later_is_masked_in_earlier_observations():
    tools = {"echo": [tool("echo")], "login": [tool("login", secret=["token"])]}
    planner = Planner([{"id": "a", "capability": "echo"}, {"id": "b", "capability": "login"}], tools)
    planner.succeed("a", {"log": "used hunter2"})
    planner.succeed("b", {"token": "hunter2"})

    assert "hunter2" not in repr(observations(planner.state, None))
