"""The model's loop in memory, with a model that says anything, and a planner that may die after any event."""

from random import Random
from types import SimpleNamespace

import msgspec
import pytest

from taskyard.contract.errors import Error
from taskyard.contract.manifest import Manifest, Skill
from taskyard.contract.messages import AttemptReply, PolicyDecision, RouteReply
from taskyard.contract.prompt import MODEL_AGENT
from taskyard.contract.task import Task
from taskyard.journal import facts
from taskyard.journal.result import result_of
from taskyard.journal.state import Entry, fold
from taskyard_planner.adapters.stores.threads import Thread
from taskyard_planner.engine import inputs, rules
from taskyard_planner.engine.commands import Authorize, MakePlan
from taskyard_planner.model import prompt, rounds
from taskyard_planner.runtime import planning
from tests.unit.planner.planner import EPOCH, LIMITS, SETTINGS, Planner, as_stored, first_entry, tool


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


def answering(answer):
    async def call(*arguments):
        return answer(*arguments)

    return call


DESK = SimpleNamespace(
    settings=SETTINGS,
    catalog=SimpleNamespace(tools=answering(lambda: CATALOG)),
    health=SimpleNamespace(pattern=answering(lambda *_: None)),
    scoper=SimpleNamespace(allowed=answering(lambda _, tools: [(each, False) for each in tools])),
    router=SimpleNamespace(
        rank=answering(lambda *_: [each.name for each in CATALOG]),
        route_text=answering(lambda *_: RouteReply(question="Which?")),
    ),
    threads=SimpleNamespace(recall=answering(lambda _: Thread()), history=answering(lambda _: [])),
)


def reply(seed, send):
    """The same for the same step, as an agent's is."""
    random, name = Random(f"{seed}/{send.step}"), send.tool.name
    if name == "bad" or random.random() < 0.07:
        return inputs.Replied(send.step, send.attempt, AttemptReply(error=Error("tool_failed", "It broke.")))
    chosen = random.choices(["good", "bad", "later", "owned", "unknown"], [6, 2, 2, 2, 1], k=random.randint(0, 2))
    output = {
        "model-plan": {
            "steps": [{"capability": each} for each in chosen],
            "last": random.random() < 0.5,
            "criteria": [f"set by {send.step}"],
            "skills": ["deep"] * (random.random() < 0.2),
        },
        "model-review": {"verdict": random.choice(["accept", "retry", "escalate"])},
        "model-answer": {"text": "Words."},
    }.get(name, {"value": 1})
    return inputs.Replied(send.step, send.attempt, AttemptReply(), output)


async def drive(journal, answer):
    """Take a task from its journal to its end. Gives the state, and what was sent to agents."""
    state, sent = fold("me", "task", journal), []
    decision = rules.resume(state, EPOCH, LIMITS)
    commands = []
    while True:
        journal += map(as_stored, decision.entries)
        commands += decision.commands
        if state.finish:
            return state, sent
        assert commands, "the task is stuck"
        match commands.pop(0):
            case MakePlan(0):
                given = await planning.first_plan(DESK, state, Task(text="Do it"), inputs.Inheritance())
            case MakePlan():
                given = await planning.steer(DESK, state, rounds.next_move(state, SETTINGS.max_model_rounds))
            case Authorize() as ask:
                given = inputs.Authorization(ask.step, ask.version, PolicyDecision(token="token"))
            case send:
                sent.append(send)
                given = answer(send)
        decision = rules.react(state, given, EPOCH, LIMITS)
        assert rules.react(state, given, EPOCH, LIMITS).entries == [], "a repeat changed something"


def begun():
    at, start = first_entry()
    return [Entry(at, msgspec.structs.replace(start, text="Do it"))]


@pytest.mark.parametrize("seed", range(25))
async def test_a_crash_after_any_event_changes_nothing_and_repeats_no_finished_call(seed):
    whole = begun()
    state, sent = await drive(whole, lambda send: reply(seed, send))

    assert sum(send.tool.name == "model-plan" for send in sent) <= SETTINGS.max_model_rounds
    briefs = {send.step: msgspec.json.decode(send.input).get("brief") for send in sent}
    after_work = [briefs[step.id] for step in state.steps.values() if state.work and step.index > state.work[0].index]
    assert len({tuple(brief["criteria"]) for brief in after_work if brief}) <= 1
    for stored in range(1, len(whole)):
        finished = {fact.step for _, fact in whole[:stored] if isinstance(fact, facts.Observe)}
        again, resent = await drive(whole[:stored], lambda send: reply(seed, send))

        assert result_of(again) == result_of(state)
        assert [(send.step, send.input) for send in resent] == [
            (send.step, send.input) for send in sent if send.step not in finished
        ]


@pytest.mark.parametrize(("left", "seconds"), [(30, 15), (3000, None), (-1, None)])
async def test_a_model_that_hangs_leaves_time_to_go_on_without_it(monkeypatch, left, seconds):
    state = fold("me", "task", begun())
    monkeypatch.setattr(planning, "now", lambda: state.deadline - left)

    for role in ("plan", "review", "answer", "escalate"):
        (step,) = (await planning.steer(DESK, state, rounds.Ask(role))).steps

        assert (step.budget and step.budget.seconds) == (None if role == "escalate" else seconds)


def test_only_an_operator_s_skill_opens_a_tool_that_text_never_reaches():
    skills = [skill("mine", tools=["a"]), skill("remote", "bridge-agent", tools=["b"])]
    tools = [manifest(name, text="never") for name in "abc"]
    lookalike = manifest("other", "stranger", capabilities=["c"])

    shelf = prompt.shelf([*tools, lookalike, *skills], skills, ())

    assert shelf.tools == {"a": [tools[0]], "c": [lookalike]}


def test_an_operator_s_skill_outranks_a_remote_one():
    skills = [skill("s", body="mine"), skill("s", "bridge-agent", body="theirs")]

    assert [each.instructions for each in prompt.shelf(skills, skills, ()).skill_offers()] == ["mine"]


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

    assert "hunter2" not in repr(prompt.observations(planner.state, None))
