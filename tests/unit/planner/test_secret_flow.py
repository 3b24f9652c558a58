"""Where a model's step may send a secret."""

import pytest

from taskyard.contract.messages.routing import Route, RouteReply
from taskyard.contract.task import Step
from taskyard_planner.engine import inputs
from tests.unit.planner.planner import Planner, tool


@pytest.mark.parametrize(
    ("given", "receiver", "by_model", "goes"),
    [
        ({"query": "${in.token}"}, {"agent": "other"}, True, False),
        ({"query": ["all of ${in}"]}, {"agent": "other"}, True, False),
        ({"key": "${in.token}", "query": "${in.token}"}, {"agent": "other", "secret": ["key"]}, True, False),
        ({"auth": {"key": "Bearer ${in.token}"}}, {"agent": "other", "secret": ["key"]}, True, True),
        ({"query": "${in.user}"}, {"agent": "other"}, True, True),
        ({"query": "${in.token}"}, {}, True, True),
        ({"query": "${in.token}"}, {"agent": "other"}, False, True),
    ],
)
def test_only_to_its_own_agent_or_into_a_secret_field(given, receiver, by_model, goes):
    steps = [{"id": "in", "capability": "login"}, {"id": "keeps-it-open", "capability": "login"}]
    planner = Planner(steps, {"login": [tool("login", secret=["token"])]})
    planner.succeed("in", {"user": "ann", "token": "hunter2"})
    routing = RouteReply(routes={"use": Route(tools=[tool("use", **receiver)])})

    added = inputs.Planned([Step(id="use", capability="use", input=given)], True, routing, number=1, by_model=by_model)
    commands = planner.react(added)

    error = planner.state.steps["use"].error
    assert (len(commands), error and error.code) == ((1, None) if goes else (0, "denied"))
