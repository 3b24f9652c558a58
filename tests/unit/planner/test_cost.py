"""A plan's cost grows with its steps and no faster. Lines of Python are counted, since time depends on the machine."""

import sys
from collections import deque

import pytest

from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard.journal.result import result_of
from taskyard.journal.state import fold
from taskyard_planner.engine import inputs, rules, waits
from taskyard_planner.engine.commands import Authorize
from tests.unit.planner.planner import EPOCH, LIMITS, first_entry, parse, planned, tool

SHAPES = {
    "ordered": lambda n, count: [],
    "chain": lambda n, count: [n - 1] if n else [],
    "fan-out": lambda n, count: [0] if n else [],
    "fan-in": lambda n, count: range(n) if n == count - 1 else [],
}


def run(shape, count):
    steps = [
        {"id": f"s{n}", "capability": "do", "input": {"value": [f"${{s{k}}}" for k in SHAPES[shape](n, count)]}}
        for n in range(count)
    ]
    journal = [first_entry()]
    state = fold("me", "task", journal)
    inbox = deque([planned(parse({"steps": steps, "parallel": shape != "ordered"}), {"do": [tool()]})])
    while inbox:
        reaction = rules.react(state, inbox.popleft(), EPOCH, LIMITS)
        journal += reaction.entries
        waits.park(state)
        waits.next_alarm(state)
        inbox += (
            inputs.Authorization(command.step, command.version, PolicyDecision(token="token"))
            if isinstance(command, Authorize)
            else inputs.Replied(command.step, command.attempt, AttemptReply(), 1)
            for command in reaction.commands
        )
    assert result_of(fold("me", "task", journal)).status == "completed"


def lines_run(shape, count):
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        run(shape, count)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_steps_is_ten_times_the_work(shape):
    assert lines_run(shape, 1000) <= 11 * lines_run(shape, 100)
