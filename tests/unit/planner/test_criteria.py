"""Holding an output against criteria."""

import msgspec
import pytest

from taskyard.contract.task import Criteria, expand_criteria
from taskyard_planner.engine.steps.criteria import unmet

OUTPUT = {"price": 0, "open": False, "name": " ", "none": None, "empty": [], "items": [{"title": "Big NEWS"}, {}]}


def criteria(given):
    return msgspec.convert(expand_criteria(given), Criteria)


@pytest.mark.parametrize(
    ("criterion", "fault"),
    [
        ("price", None),
        ("open", None),
        ("items[0].title", None),
        ("name", "name is empty"),
        ("empty", "empty is empty"),
        ("none", "none is missing"),
        ("items.1.title", "items.1.title is missing"),
        ({"field": "empty", "min": 0}, None),
        ({"field": "price", "min": 0.01}, "price is below 0.01"),
        ({"field": "items", "max": 1}, "items has a length above 1"),
        ({"field": "open", "min": 0}, "open is not a number"),
        ({"field": "items", "contains": "news"}, None),
        ({"field": "items", "contains": "title"}, "items does not contain 'title'"),
        ({"field": "none", "one_of": [None]}, None),
        ({"field": "price", "one_of": [False]}, "price is none of the values that are allowed"),
    ],
)
def test_a_criterion_names_what_is_wrong(criterion, fault):
    assert unmet(criteria(criterion), OUTPUT) == ([fault] if fault else [])
