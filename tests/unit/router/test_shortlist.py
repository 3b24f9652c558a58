"""What the router tells a planner that has a model."""

import pytest

from taskyard import Agent
from taskyard_router.catalog.index import Index
from taskyard_router.planning import rank
from tests.unit.router.conftest import WEDNESDAY, manifests


@pytest.mark.parametrize("text", ["What is 6 * 7?", "AAPL stock price", "Convert 100 USD to EUR", "Weather in Oslo"])
def test_a_plain_request_is_sure(by_meaning, text):
    assert by_meaning(text).sure


@pytest.mark.parametrize(
    "text",
    [
        "Write a haiku about the stock price of AAPL",
        "Find the three largest chip makers and compare their share prices",
        "Should I take an umbrella to the wedding in Oslo, given the weather?",
        "100 dollars in pesos",
        "Plan my week",
    ],
)
def test_a_request_that_says_more_than_a_tool_takes_is_not(by_meaning, text):
    assert not by_meaning(text).sure


def test_the_ranking_has_tools_for_models_and_none_that_text_never_reaches(router, model, built_in):
    agent = Agent("repository")
    for name, text in (("git-log", "model"), ("git-history", "never")):
        agent.tool(name=name, scope="git:read", text=text, description="Shows a repository's commits.")(lambda: None)
    index = Index([*built_in, *manifests(agent)], model, model.encode)
    text = "Show the latest commits in the repository"

    ranked = rank(index, text, WEDNESDAY)

    assert "git-log" in ranked[:3]
    assert "git-history" not in ranked
    assert len(set(ranked)) == len(ranked)
    assert rank(index, "AAPL stock price", WEDNESDAY)[0] == "stock-quote"
    assert "git-log" not in [step.capability for step in router(agent)(text).steps]
