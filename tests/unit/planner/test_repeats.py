"""A model cannot have an effect twice, however it spells the step."""

from random import Random

import msgspec
import pytest

from taskyard.contract.errors import TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.prompt import Proposal
from taskyard.contract.messages.routing import Route, RouteReply
from taskyard.journal import facts
from taskyard_planner.engine import inputs
from taskyard_planner.model.validation import validate
from tests.unit.planner.planner import Planner, tool

SCHEMA = {"properties": {"to": {}, "usd": {"type": "number"}, "tags": {}, "urgent": {}, "currency": {"default": "USD"}}}
PAID = {"to": "A-1", "usd": 5, "tags": {"a": [1, 2], "b": "x"}, "urgent": True}
FIND = Manifest(name="find", agent="agent", capabilities=["find"], scope="test:read", idempotent=True)


def after_paying(code=None, **details):
    """A task that has found an account and paid it, and a function that vets more steps for it."""
    pay = Manifest(name="pay", capabilities=["pay", "transfer"], input_schema=SCHEMA, **{"scope": "a:run"} | details)
    steps = [{"id": "found", "capability": "find"}, {"id": "paid", "capability": "pay", "input": PAID}]
    routes = {"find": [FIND.ref()], "pay": [pay.ref()], "hold": [tool("hold")]}
    planner = Planner([*steps, {"id": "keeps-it-open", "capability": "hold"}], routes)
    planner.succeed("found", {"account": "A-1"})
    planner.fail("paid", code, transient=False) if code else planner.succeed("paid", {})

    def propose(*inputs, capability="pay", before=()):
        proposed = [*before, *({"capability": capability, "input": each} for each in inputs)]
        tools = {"find": FIND, "pay": pay, "transfer": pay}
        return validate(msgspec.convert({"steps": proposed}, Proposal), planner.state, tools)

    return planner, routes, propose


def respelt(random):
    fields = {
        "to": random.choice(["A-1", "${found.account}"]),
        "usd": random.choice([5, 5.0, "5", "5.00"]),
        "tags": random.choice([{"b": "x", "a": [1.0, 2]}, {"a": [1, 2], "b": "x", "c": None}]),
        "urgent": random.choice([True, "true"]),
    } | random.choice([{}, {"currency": "USD"}])
    return dict(random.sample(list(fields.items()), len(fields)))


@pytest.mark.parametrize("seed", range(20))
def test_a_finished_effect_goes_back_in_any_spelling_and_another_does_not(seed):
    random = Random(seed)
    *_, propose = after_paying()
    capability = random.choice(["pay", "Pay", "transfer"])
    change = random.choice([{"usd": 6}, {"to": "a-1"}, {"currency": "EUR"}, {"tags": {"a": [2, 1], "b": "x"}}])

    with pytest.raises(TaskyardError, match="repeats paid, which has taken effect"):
        propose(respelt(random), capability=capability)
    assert len(propose(respelt(random) | change, capability=capability)) == 1
    with pytest.raises(TaskyardError, match="not safe to run twice"):
        propose(respelt(random) | change, respelt(random) | change)


@pytest.mark.parametrize("given", [PAID, PAID | {"usd": 6}])
def test_a_tool_that_may_have_written_goes_back_with_any_input(given):
    *_, propose = after_paying("outcome_unknown")

    with pytest.raises(TaskyardError, match="repeats paid, which may have taken effect"):
        propose(given)


def test_a_tool_that_only_reads_may_be_tried_with_another_input():
    *_, propose = after_paying("timeout", scope="a:read")

    assert len(propose(PAID | {"usd": 6})) == 1
    with pytest.raises(TaskyardError, match="repeats paid"):
        propose(PAID)


@pytest.mark.parametrize(("code", "idempotent"), [("invalid_input", False), ("timeout", True), (None, True)])
def test_a_step_that_had_no_effect_or_is_idempotent_may_be_repeated(code, idempotent):
    *_, propose = after_paying(code, idempotent=idempotent)

    assert len(propose(PAID)) == 1


def test_of_two_steps_whose_references_prove_equal_only_one_is_sent():
    planner, routes, propose = after_paying()
    finds = [{"id": name, "capability": "find"} for name in "xy"]
    steps = propose({"to": "${x.account}"}, {"to": "${y.account}"}, before=finds)
    routing = RouteReply(routes={name: Route(tools=tools) for name, tools in routes.items()})
    planner.react(inputs.Planned(steps, True, routing, number=1, by_model=True))
    for name in "xy":
        planner.succeed(name, {"account": "B-2"})
    first, second = (step.id for step in steps[2:])

    planner.rule(second)
    planner.rule(first)

    assert [fact.step for fact in planner.facts(facts.Dispatch)][-2:] == ["y", second]
    assert planner.state.steps[first].error.code == "conflict"
