import json
import math
import operator
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import ToolError
from taskyard_utility.calculator import calculate


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("231.4 * 25", 5785),
        ("-1e-05 * 2", -2e-05),
        ("0.1 + 0.2", 0.3),
        ("1 / 3", 1 / 3),
        ("2 + 3 * 4 - 10 / 4", 11.5),
        ("7 // 2 + 7 % 2", 4),
        ("-2 ** 2", -4),
        ("2 ** -1", 0.5),
        ("2 ^ 3 ^ 2", 512),
        ("6 \N{MULTIPLICATION SIGN} 7 ÷ 2", 21),
        ("SQRT(16) + abs(-3)", 7),
        ("round(2.5) + round(2.675, 2)", 5.68),
        ("round(1250, -2)", 1300),
        ("min(3, 1, 2) * max(4)", 4),
        ("007 + .5", 7.5),
        pytest.param("2 ** 1000", 2**1000, id="largest-exponent"),
        pytest.param("+".join("1" * 4000), 4000, id="long-sum"),
    ],
)
def test_arithmetic(expression, result):
    assert calculate(expression) == result


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("2 ** 1001", "exponent"),
        ("9**9**9", "exponent"),
        ("(9**999)**999", "too large"),
        ("*".join(["9**999"] * 500), "too large"),
        ("9" * 5000, "too large"),
        ("1e999", "finite"),
        ("1e308 * 10", "finite"),
        ("10**400 / 3", "finite"),
        ("round(1, -10**9)", "places"),
        ("round(1, 0.5)", "places"),
        ("(-8) ** 0.5", "real number"),
        ("sqrt(-1)", "real number"),
        ("1 % 0", "zero"),
        ("0 ** -1", "zero"),
        ("(" * 2000 + "1" + ")" * 2000, "nested"),
        ("-" * 5000 + "1", "nested"),
        ("1+" * 6000 + "1", "longer"),
        ("sqrt(1, 2)", "at most 1"),
        ("", "ends too soon"),
        ("1,000 + 1", "','"),
        ("2j", "'j'"),
        ("__import__('os')", "'__import__'"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_their_cause(expression, cause):
    with pytest.raises(ToolError, match=cause) as raised:
        calculate(expression)
    assert raised.value.code == "invalid_input"


def _joined(parts):
    (left_text, left), (sign, function), (right_text, right) = parts
    if sign in ("//", "%") and right == 0:
        return left_text, left
    return f"({left_text}) {sign} ({right_text})", function(left, right)


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
SUMS = st.recursive(
    st.integers().map(lambda number: (str(number), number)),
    lambda inner: st.tuples(inner, st.sampled_from(list(OPERATORS.items())), inner).map(_joined),
    max_leaves=12,
)
PIECES = [*"0192.+-*/%^(),e ", "**", "//", "999", "1e308", "sqrt(", "round(", "min(", "abs("]


@given(SUMS)
def test_whole_numbers_are_exact(case):
    text, value = case
    assert calculate(text) == value


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_number_that_a_step_can_give_is_read_back(number):
    assert math.isclose(calculate(json.dumps(number)), number, rel_tol=1e-14)


@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=15).map("".join))
def test_any_text_gives_a_json_number_or_a_refusal(text):
    with suppress(ToolError):
        result = calculate(text)
        assert json.loads(json.dumps(result, allow_nan=False)) == result


async def test_the_largest_result_survives_the_trip_as_json(tools):
    assert await tools.call("calculator", expression="9999**1000") == {"expression": "9999**1000", "result": 9999**1000}
