"""A workflow sends a request again if its reply is lost, so the engine must take each item once."""

from taskyard.contract.messages.workflows import Ask
from taskyard.journal import facts
from taskyard_planner.engine import inputs
from tests.unit.planner.planner import Planner, tool


def test_a_value_that_is_given_up_twice_is_dropped_once():
    planner = Planner([{"id": "w", "capability": "job"}], {"job": [tool("job", workflow=True)]})
    planner.rule("w")
    value = Ask(key="random", kind="value", name="random", value=0.5)
    request = inputs.WorkflowAsked("w", 1, [value], drops=["random"])

    planner.react(request)
    planner.react(request)

    assert [fact.key for fact in planner.facts(facts.Drop)] == ["random"]
