"""Masking hides a secret wherever it is copied, and never changes how a task runs."""

import msgspec
import pytest

from taskyard.contract.references import escape
from taskyard.journal import facts
from tests.unit.planner.planner import Planner, public, tool

TOOLS = {"do": [tool(secret=["password"])]}


def chain(*inputs):
    steps = [{"id": f"step{n}", "capability": "do", "input": given} for n, given in enumerate(inputs, 1)]
    return Planner(steps, TOOLS, parallel=False)


def events(planner):
    return "".join(map(public, planner.facts(facts.Fact)))


@pytest.mark.parametrize("password", ["step1", "value", "secret", "1.val"])
def test_a_password_that_reads_like_part_of_a_reference_breaks_nothing(password):
    planner = chain({"password": password}, {"given": "${step1.value}"})
    planner.succeed("step1", {"value": 5})

    (send,) = planner.rule("step2")

    assert msgspec.json.decode(send.input) == {"given": 5}
    assert planner.facts(facts.Dispatch)[0].input == {"password": "[secret]"}


@pytest.mark.parametrize("output", [{"pin": 987654}, {"987654": True}, ["pin 987654"]])
def test_a_secret_is_masked_as_a_number_a_key_or_text(output):
    planner = chain({"password": 987654})

    planner.succeed("step1", output)

    assert "987654" not in events(planner)
    assert planner.state.outputs["step1"] == output


def test_a_reference_that_fails_does_not_list_a_secret_among_the_fields():
    planner = chain({"password": "hunter2"}, {"given": "${step1.missing}"})

    planner.succeed("step1", {"hunter2": 1})

    assert planner.state.finish.error.code == "invalid_input"
    assert "hunter2" not in events(planner)


def test_a_secret_that_a_reference_completes_is_masked_in_the_output():
    planner = chain({}, {"password": "hunter-${step1}"})
    planner.succeed("step1", 2)

    planner.succeed("step2", "You sent hunter-2.")

    assert "hunter" not in events(planner)


def test_a_secret_that_had_to_be_escaped_is_masked_in_the_plan():
    planner = chain(escape({"password": "hun${ter", "note": "It is hun${ter."}))

    assert planner.state.plan.steps[0].input == {"password": "[secret]", "note": "It is [secret]."}
