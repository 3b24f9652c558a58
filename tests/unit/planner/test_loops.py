"""How a loop ends."""

from taskyard_planner.engine import inputs
from tests.unit.planner.planner import Planner, tool


def test_a_loop_that_is_stopped_half_way_does_not_say_that_it_never_ran():
    loop = {"id": "pay", "capability": "pay", "for_each": [1, 2, 3], "max_parallel": 1, "undo": {"capability": "pay"}}
    planner = Planner([loop], {"pay": [tool()]})
    planner.succeed("pay[0]")

    planner.react(inputs.Cancelled("me"))

    error = planner.state.steps["pay"].error
    assert (error.code, error.message.partition(":")[0]) == ("skipped", "2 of 3 items were skipped. pay[1]")
