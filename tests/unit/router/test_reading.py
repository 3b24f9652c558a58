"""Values read out of English."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard_router.inputs.arithmetic import read_expression
from taskyard_router.inputs.currency import find_currencies
from taskyard_router.text.days import find_days
from taskyard_router.text.numbers import signed_numbers
from taskyard_router.text.sentence import Sentence
from taskyard_utility.calculator import calculate


def values(found):
    return [each.value for each in found]


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("Please calculate (1 + 2) * 3.", 9),
        ("two hundred and five times 3", 615),
        ("2 million - 500 thousand", 1_500_000),
        ("what's 1,000 x .5?", 500),
        ("30% off 200", 140),
        ("50% of 2^4", 8),
        ("12 / half of 6", 4),
        ("subtract 4 from 9", 5),
        ("sum of 1, 2 and 3.5", 6.5),
        ("the square root of 81 plus 1", 10),
        ("max(1,234)", 234),
        ("10 % 3", 1),
        ("20 is what percent of 80", 25),
        ("increase 80 by fifteen percent", 92),
        ("average of 4, 8 and 12", 8),
        ("two thirds of 90", 60),
        ("a quarter of half a million", 125_000),
        ("convert 5 miles to km", 8.04672),
        ("how many ounces are in a pound?", 16),
        ("-40 degrees Fahrenheit in Celsius", -40),
        ("100 c to f", 212),
    ],
)
def test_arithmetic_is_read_whole(text, result):
    assert calculate(read_expression(text)) == pytest.approx(result)


@pytest.mark.parametrize(
    "text",
    [
        "2 + 3!",
        "80 plus 15%",
        "80 + 15% - 2",
        "solve 2x + 3 = 7",
        "1,5 + 2",
        "2 and a bit times 4",
        "100 / 1/2 of 10",
        "the antilog of 3 + 2",
        "2 + 2, doubled",
        "sum of 3 and 4 times 2",
        "2026-10-12",
        "5 km + 300 m",
        "42",
        "5 miles in kg",
        "2 gallons in litres",
    ],
)
def test_arithmetic_that_is_only_partly_understood_is_not_read(text):
    assert read_expression(text) is None


OPERATORS = {"+": "plus", "-": "minus", "*": "times", "/": "divided by"}


@given(st.integers(1, 10**7), st.lists(st.tuples(st.sampled_from(list(OPERATORS)), st.integers(1, 10**7)), min_size=1))
def test_words_and_signs_give_the_same_expression(first, rest):
    rest = rest[:20]
    signs = f"{first}" + "".join(f" {sign} {number}" for sign, number in rest)
    words = f"{first:,}" + "".join(f" {OPERATORS[sign]} {number:,}" for sign, number in rest)
    assert read_expression(f"What is {words}?") == read_expression(signs) == signs


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("twenty-five, or twenty five", [25, 25]),
        ("a thousand and one", [1001]),
        ("2.5 million or 1.5k", [2_500_000, 1500]),
        ("two three", [2, 3]),
        ("-$20 on A-17", [-20]),
        ("-₹20", [-20]),
    ],
)
def test_numbers(text, numbers):
    assert values(signed_numbers(Sentence(text))) == numbers


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("the day after tomorrow", ["2026-03-13"]),
        ("in three days", ["2026-03-14"]),
        ("on Monday", ["2026-03-16"]),
        ("what was it on Monday", ["2026-03-09"]),
        ("I was hoping for Monday", ["2026-03-16"]),
        ("three months ago", ["2025-12-11"]),
        ("last Friday", ["2026-03-06"]),
        ("this weekend", ["2026-03-14", "2026-03-15"]),
        ("April 9, 2037", ["2037-04-09"]),
        ("the 2nd of March", ["2026-03-02"]),
        ("February 30", [None]),
        ("on 3/4", [None]),
        ("in October", [None]),
        ("may I", []),
    ],
)
def test_days_from_a_wednesday(text, days):
    found = find_days(Sentence(text), date(2026, 3, 11))
    assert values(found) == [day and date.fromisoformat(day) for day in days]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("usd/jpy", ["USD", "JPY"]),
        ("$20 CAD in pounds sterling", ["CAD", "GBP"]),
        ("HK$5 in New Zealand dollars", ["HKD", "NZD"]),
        ("Mexican pesos or just pesos", ["MXN", None]),
        ("Fijian dollars, Zimbabwe dollars, pesos of Chile", ["FJD", "ZWG", "CLP"]),
        ("Surinamese dollars", [None]),
        ("who won the real race, try $meta", []),
    ],
)
def test_currencies(text, codes):
    assert values(find_currencies(Sentence(text))) == codes
