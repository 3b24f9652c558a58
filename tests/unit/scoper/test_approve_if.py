"""A tool rule's `approve_if`."""

import pytest

from taskyard import TaskyardError
from taskyard.contract.manifest import ToolRef
from taskyard_scoper.decisions import decide, explain, reads_input
from taskyard_scoper.policy import Policy, load_policy

PAY_BACK = ToolRef(name="pay-back", agent="shop", capabilities=["refund"], scope="orders:write", risk="high")
LARGE = "input.amount > 50"


def policy(**conditions):
    tools = {name: {"approve_if": condition} for name, condition in conditions.items()}
    return Policy.model_validate({"callers": {"*": {"scopes": "*"}}, "tools": tools})


@pytest.mark.parametrize(
    ("condition", "input", "waits"),
    [
        (LARGE, {"amount": 50}, False),
        (LARGE, {"amount": 50.01}, True),
        (LARGE, {"amount": 10**30}, True),
        (LARGE, {"amount": "150"}, True),
        (LARGE, {"amount": None}, True),
        (LARGE, {}, True),
        (LARGE, None, True),
        (LARGE, {"amount": 1, "Amount": 150}, True),
        (LARGE, {"amount": 1, "note": {"Amount": 150}}, False),
        ("input.amount == 150", {"amount": "150"}, True),
        ("input.account in ['42']", {"account": 42}, True),
        ("input.force == true", {"force": "yes"}, True),
        ("has(input.dry_run) && !input.dry_run", {}, False),
        ("has(input.dry_run) && !input.dry_run", {"dryRun": False}, True),
        ("'force' in input", {"FORCE": True}, True),
        ("input.lines.exists(l, l.price > 50)", {"lines": [{"price": 1}]}, False),
        ("input.lines.exists(l, l.price > 50)", {"lines": [{"price": 1, "Price": 99}]}, True),
        (f"{LARGE} && caller != 'ann'", {"Amount": 99}, False),
        (True, {}, True),
        ("false", {}, False),
    ],
)
def test_a_step_runs_unasked_only_if_the_condition_is_surely_false(condition, input, waits):
    assert decide(policy(refund=condition), "ann", [], PAY_BACK, input).needs_approval is waits


def test_it_holds_up_a_low_risk_tool_that_only_reads():
    tool, rules = ToolRef(name="find", scope="orders:read", risk="low"), policy(find=LARGE)

    assert reads_input(rules, tool)
    assert decide(rules, "ann", [], tool, {"amount": 99}).needs_approval


def test_any_rule_that_matches_the_tool_can_make_it_wait():
    rules = policy(Refund=LARGE, pay_back="input.amount < 0")

    assert [decide(rules, "ann", [], PAY_BACK, {"amount": n}).needs_approval for n in (-1, 1, 99)] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("caller", "input", "outcome", "depends", "reason"),
    [
        ("ann", None, "waits", True, "or if that cannot be worked out"),
        ("ops", None, "runs", False, "false here"),
        ("new", None, "waits", False, "true here"),
        ("ann", {"amount": 5}, "runs", False, "false here"),
        ("ann", {"amount": "5"}, "waits", False, "a string cannot be compared with a number"),
        ("ann", {"AMOUNT": 5}, "waits", False, "'amount' in another spelling"),
    ],
)
def test_an_explanation_is_true_with_or_without_an_input(caller, input, outcome, depends, reason):
    found = explain(policy(refund=f"caller == 'new' || {LARGE} && caller != 'ops'"), caller, PAY_BACK, input)

    assert (found.outcome, found.depends_on_input) == (outcome, depends)
    assert reason in " ".join(found.reasons)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ('"input.amount >"', "column 15"),
        ('"amount > 50"', "write input.amount"),
        ('"inputs.amount > 50"', "Did you mean 'input'"),
        ("caller.name == 'ann'", "which is a name"),
        ("50", "true or false is needed"),
        ('""', "column 1"),
        ("false", "in quotes"),
    ],
)
def test_a_condition_that_cannot_work_is_refused_with_its_place(tmp_path, written, cause):
    (path := tmp_path / "policy.yaml").write_text(f"tools:\n  refund:\n    approve_if: {written}\n")

    with pytest.raises(TaskyardError) as raised:
        load_policy(path)

    assert "tools.refund.approve_if: " in raised.value.message
    assert cause in raised.value.message
