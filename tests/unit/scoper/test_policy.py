"""Reading a policy, and what it decides."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.contract.manifest import ToolRef
from taskyard_scoper.decisions import covers, decide, has_scope, undo_denial
from taskyard_scoper.policy import Policy, default_policy, load_policy

OPEN = default_policy(secure=False)
SHELL = ToolRef(name="shell", agent="box", capabilities=["run", "exec"], scope="shell:run")
PATTERNS = st.lists(st.sampled_from(["*", "a:*", "b:*", "a:x", "a:y", "b:x"]), max_size=3)


def denial(input, tool=SHELL, **policy):
    found = decide(Policy.model_validate({"callers": {"*": {"scopes": "*"}}} | policy), "ann", [], tool, input).denial
    return found and found.code


@given(PATTERNS, st.lists(PATTERNS, max_size=4), st.sampled_from(["a:x", "a:y", "b:x", "ab:x"]))
def test_a_scope_is_given_only_if_the_policy_and_every_task_above_give_it(granted, narrowed, scope):
    policy = Policy.model_validate({"callers": {"ann": {"scopes": granted}}})

    found = decide(policy, "ann", narrowed, ToolRef(name="t", scope=scope), None)

    def gives(patterns):
        return bool({"*", scope, scope.split(":")[0] + ":*"} & set(patterns))

    assert (found.denial is None) == all(map(gives, [granted, *narrowed]))


def test_a_caller_who_is_listed_with_nothing_does_not_get_everyone_s_scopes():
    policy = Policy.model_validate({"callers": {"ann": None, "*": {"scopes": ["*"]}}})

    assert [covers(policy.rule_for(name).scopes, "a:b") for name in ("ann", "bob")] == [False, True]


def test_with_no_file_only_an_open_mesh_makes_everyone_an_operator():
    secure = default_policy(secure=True)

    assert [OPEN.is_operator("ann"), secure.is_operator("ann"), secure.is_operator("local")] == [True, False, True]


@pytest.mark.parametrize(
    ("declared", "raised", "threshold", "risk", "waits"),
    [
        ("medium", None, "high", "medium", False),
        ("medium", None, "Medium", "medium", True),
        ("low", "high", "high", "high", True),
        ("high", "low", "high", "high", True),
    ],
)
def test_a_policy_raises_a_risk_but_never_lowers_one(declared, raised, threshold, risk, waits):
    policy = Policy.model_validate({"tools": {"T": {"risk": raised}}, "approval_risk": threshold})

    assert decide(policy, "ann", [], ToolRef(name="t", scope="a:b", risk=declared), None)[1:] == (risk, waits)


@pytest.mark.parametrize("name", ["shell", "run", "EXEC"])
def test_a_rule_holds_under_any_of_a_tool_s_names(name):
    assert [denial({}, tools={name: {"agents": agent}}) for agent in ("box", "other")] == [None, "denied"]


@pytest.mark.parametrize(
    ("order", "allowed"),
    [
        *(({"amount": amount}, True) for amount in (100, 0, "99.5", [1, 2])),
        *(({"amount": amount}, False) for amount in (101, -1, "1_000", "nan", "many", True, None, {}, 10**400)),
        ({"amount": 1, "Amount": 500}, False),
        ([{"amount": 1}, {"amount": 500}], False),
        ({}, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_no_spelling_gets_an_argument_past_its_limit(order, allowed):
    limits = {"shell": {"limits": {"order.amount": {"min": 0, "max": 100}}}}

    assert denial({"order": order}, tools=limits) == (None if allowed else "denied")


@pytest.mark.parametrize(
    ("command", "blocked"),
    [
        *(
            (text, True)
            for text in ("rm -rf /", "/bin/RM\t -rfv x", ["rm", "-fr", "x"], "a;DROP\nTABLE t", "\uff52m -rf")
        ),
        *((text, True) for text in ({"deep": [{"er": "git reset --hard"}]},)),
        *((text, False) for text in ("confirm -rf", "the backdrop table", "rm notes.txt")),
    ],
)
def test_the_blocklist_matches_phrases_however_they_are_spaced(command, blocked):
    assert denial({"command": command}) == ("blocked" if blocked else None)


@pytest.mark.parametrize(
    ("tool", "blocked"),
    [
        ({"scope": "web:read", "risk": "low", "idempotent": True}, False),
        ({"scope": "echo:run", "risk": "low", "idempotent": True}, False),
        ({"scope": "notes:read"}, False),
        ({"scope": "db:write", "risk": "low", "idempotent": True}, True),
        ({"scope": "db:exec", "idempotent": True}, True),
    ],
)
def test_the_blocklist_spares_only_tools_that_read(tool, blocked):
    assert denial({"q": "rm -rf"}, ToolRef(name="t", **tool)) == ("blocked" if blocked else None)


def test_a_policy_s_blocklist_replaces_the_default():
    assert [denial({"q": text}, blocklist=["shut down"]) for text in ("rm -rf", "Shut down")] == [None, "blocked"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is empty"),
        ("callers: {ann: {scope: [a]}}", "callers.ann: unknown key 'scope'. Did you mean 'scopes'?"),
        ("callers: {ann: {scopes: ['*:read']}}", "is not a scope"),
        ("callers: {ann: {budget: {usd: -1}}}", "callers.ann.budget.usd"),
        ("callers: {ann: {budget: {seconds: 1e9}}}", "callers.ann.budget"),
        ("tools: {refund: {limits: {amount: {}}}}", "give min, max or one_of"),
        ("operators: [first.last]", "cannot name a caller"),
        ("version: 2", "version"),
    ],
)
def test_a_broken_policy_is_refused_with_its_place(tmp_path, text, says):
    (tmp_path / "policy.yaml").write_text(text)

    with pytest.raises(TaskyardError) as raised:
        load_policy(tmp_path / "policy.yaml")
    assert says in raised.value.message


@pytest.mark.parametrize(
    ("pattern", "given"),
    [("signal:shipped", True), ("Signal:ship*", True), ("signal:*", True), ("signal:paid", False)]
    + [(wide, False) for wide in ("*", "s*", "signal*")],
)
def test_the_scope_for_a_signal_is_given_only_on_purpose(pattern, given):
    policy = Policy.model_validate({"callers": {"ann": {"scopes": pattern}}})

    assert has_scope(policy, "ann", "signal:shipped") is given


@pytest.mark.parametrize(
    ("rule", "input", "unknown", "code"),
    [
        ({"risk": "high", "approve_if": "true"}, {}, [], None),
        ({"agents": "other"}, {}, [], "denied"),
        ({"limits": {"n": {"max": 5}}}, {"n": 9}, ["receipt"], "denied"),
        ({"limits": {"n": {"max": 5}}}, {}, ["receipt"], "denied"),
        ({"limits": {"the_receipt.n": {"max": 5}}}, {}, ["theReceipt"], None),
        ({}, {"command": "rm -rf x"}, ["receipt"], "blocked"),
    ],
)
def test_an_undo_is_denied_ahead_only_for_what_is_already_known(rule, input, unknown, code):
    policy = Policy.model_validate({"callers": {"*": {"scopes": "*"}}, "tools": {"shell": rule}})

    found = undo_denial(policy, "ann", [], [SHELL], input, unknown)

    assert (found and found.code) == code


def test_an_undo_is_denied_ahead_only_if_all_its_tools_are():
    tools = [SHELL, ToolRef(name="spare", scope="spare:run")]

    assert undo_denial(OPEN, "ann", [["spare:run"]], tools, {}, []) is None
    assert "shell:run" in undo_denial(OPEN, "ann", [["web:read"]], tools, {}, []).message


@pytest.mark.parametrize(("value", "allowed"), [("10.10", True), (10.1, True), ("10.1", False), ("10.2", False)])
def test_an_unquoted_choice_keeps_its_spelling(tmp_path, value, allowed):
    (tmp_path / "policy.yaml").write_text(
        "callers: {ann: {scopes: '*', budget: {usd: 0.50}}}\n"
        "tools: {shell: {limits: {v: {one_of: [10.10], max: 20.50}}}}"
    )
    policy = load_policy(tmp_path / "policy.yaml")

    assert (decide(policy, "ann", [], SHELL, {"v": value}).denial is None) == allowed
    assert policy.callers["ann"].budget.as_budget.usd == 0.5
    assert '"10.10"' in policy.document
