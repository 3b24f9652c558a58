"""`${step.field}`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.contract.manifest import build_manifest
from taskyard.contract.references import Filler, escape, referred_paths
from taskyard_utility.calculator import calculate

TRICKY = st.text("${}a.", max_size=10)
VALUES = st.recursive(
    st.none() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=3),
)
OUTPUTS = {"a": {"items": [{"url": "u0"}, {"url": "u1"}], "n": 1.5, "ok": True, "none": None}}


def fill(template, outputs=OUTPUTS, limit=1000):
    return Filler(outputs, limit).fill(template)


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("${a.n}", 1.5),
        ("${ a.n }", 1.5),
        ("${a}", OUTPUTS["a"]),
        ("${a.items.1.url}", "u1"),
        ("${a.items[0].url}", "u0"),
        ("${a.items[-1]}", {"url": "u1"}),
        ("${a.ok} ${a.none} ${a.items.0}", 'true null {"url":"u0"}'),
        ("$5 or $${a.n}", "$5 or ${a.n}"),
    ],
)
def test_a_reference_reads_an_output(template, filled):
    assert fill(template) == filled


@pytest.mark.parametrize("template", ["${a.missing}", "${a.items.2}", "${a.items.url}", "${a.n.deeper}"])
def test_a_path_that_leads_nowhere_is_invalid_input(template):
    with pytest.raises(TaskyardError, match="Cannot fill in") as raised:
        fill(template)
    assert raised.value.code == "invalid_input"


def test_filling_stops_at_the_limit():
    with pytest.raises(TaskyardError) as raised:
        fill("${a}" * 10**5, {"a": "x" * 10**6}, limit=10**7)
    assert raised.value.code == "too_large"


@given(VALUES)
def test_an_escaped_value_refers_to_nothing_and_fills_to_itself(value):
    assert list(referred_paths(escape(value), "")) == []
    assert fill(escape(value)) == value


@given(VALUES)
def test_an_output_is_never_expanded(value):
    assert fill(["${a}"], {"a": value}, 10**6) == [value]


@given(st.lists(st.sampled_from(["${outer}", "${inner}", "$${", "{", "}", "x", "$ "]), max_size=6), TRICKY, TRICKY)
def test_filling_a_sub_task_in_two_stages_equals_filling_it_at_once(pieces, outer, inner):
    template = "".join(pieces)

    half = Filler({"outer": outer}, 1000).fill_input({"value": template}, (), {"inner"})["value"]

    assert fill(half, {"inner": inner}) == fill(template, {"outer": outer, "inner": inner})


def test_a_dollar_sign_can_stand_before_a_reference():
    assert fill("${$}${a.n}") == "$1.5"


def test_a_parents_dollar_sign_does_not_escape_its_sub_tasks_reference():
    handed_down = Filler({"currency": "US$"}, 1000).fill_words("${currency}${a.n}", {"a"})

    assert fill(handed_down) == "US$1.5"


def expression(template, **outputs):
    return Filler(outputs, 1000).fill_input({"sum": template}, {"sum"})["sum"]


@pytest.mark.parametrize(
    ("template", "value", "filled"),
    [
        ("${a} ** 2", -3, "(-3) ** 2"),
        ("${a} ** 2", "-3", "(-3) ** 2"),
        ("${a} * 25", 187.5, "187.5 * 25"),
        ("sqrt(${a})", -3, "sqrt(-3)"),
        ("1${a}", 5, "1(5)"),
        ("${a}${a}", 5, "(5)(5)"),
        ("${a}", -3, "-3"),
        ("${a}", "1+1", "1+1"),
    ],
)
def test_in_an_expression_a_reference_is_one_number(template, value, filled):
    assert expression(template, a=value) == filled


@pytest.mark.parametrize("value", ["1+1", "1,234", "1 234", "", "nan", "0x10", "5%", True, None, [1], {"n": 1}])
def test_in_an_expression_any_other_value_is_refused_and_not_shown(value):
    with pytest.raises(TaskyardError) as raised:
        expression("max(${a}, 500)", a=value)

    assert raised.value.code == "invalid_input"
    assert raised.value.message == (
        "Cannot fill in ${a}: in an expression it must be one number, such as -1234.5, and its value is no number."
    )


NUMBERS = st.integers(-(10**9), 10**9) | st.floats(-1e20, 1e20)


@given(NUMBERS, NUMBERS, st.booleans())
def test_an_expression_has_the_value_of_its_operands_in_one_stage_or_two(a, b, as_text):
    template = {"sum": "${a} ** 2 - ${b} ** 2 * -${a}", "note": "${a}!"}
    outputs = {"a": str(a) if as_text else a, "b": b}

    filled = Filler(outputs, 1000).fill_input(template, {"sum"})
    half = Filler(outputs, 1000).fill_input(template, {"sum"}, {"b"})

    assert calculate(filled["sum"]) == pytest.approx(a**2 - b**2 * -a)
    assert filled["note"] == fill("${a}!", outputs)
    assert Filler(outputs, 1000).fill_input(half, {"sum"}) == filled


@pytest.mark.parametrize(
    ("field", "marked"),
    [
        ({"type": "string", "format": "expression"}, True),
        ({"anyOf": [{"$ref": "#/$defs/Sum"}, {"type": "null"}]}, True),
        ({"type": "array", "items": {"format": "expression"}}, True),
        ({"$ref": "#/$defs/Loop"}, False),
        ({"type": "string"}, False),
        (True, False),
    ],
)
def test_the_schema_says_which_inputs_are_expressions(field, marked):
    defined = {"Sum": {"format": "expression"}, "Loop": {"items": {"$ref": "#/$defs/Loop"}}}
    schema = {"properties": {"sum": field}, "$defs": defined}

    tool = build_manifest({"name": "any", "capabilities": ["any"], "scope": "a:b", "input_schema": schema})

    assert tool.ref().expressions == (["sum"] if marked else [])
