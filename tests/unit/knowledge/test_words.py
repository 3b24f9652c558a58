"""Plain words reach the agent's tools, beside the built-in ones."""

import functools
import os

import pytest

from taskyard.config.settings import load_settings
from taskyard_embeddings.minilm import MiniLM
from taskyard_embeddings.model_files import find_model
from taskyard_knowledge.agent import build
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from tests.mesh import ROOT
from tests.unit.router.conftest import WEDNESDAY, finance, manifests, utility, websearch


@pytest.fixture(scope="module")
def steps():
    if (folder := find_model(load_settings(os.environ))) is None:
        pytest.skip("The embedding model is not downloaded. `make test` fetches it.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TASKYARD_KNOWLEDGE", str(ROOT / "examples" / "knowledge"))
        catalog = manifests(finance(), websearch(), utility(), build())
    model = MiniLM(folder)
    index = Index(catalog, model, functools.cache(model.encode))
    return lambda text: [(step.capability, *step.input.values()) for step in plan(index, text, WEDNESDAY).steps]


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("remember that I prefer euros", ("remember", "I prefer euros")),
        ("Remember that I don't like flying", ("remember", "I don't like flying")),
        ("remember that I live in Paris and work in Rome", ("remember", "I live in Paris and work in Rome")),
        ('remember "I hold 25 shares of Apple"', ("remember", "I hold 25 shares of Apple")),
        ("Remember that I hold 25 shares of Apple", ("remember", "I hold 25 shares of Apple")),
        ("please remember that it rains in Oslo", ("remember", "it rains in Oslo")),
        ("what did I tell you about euros?", ("recall", "euros")),
        ("what did I tell you about Apple?", ("recall", "Apple")),
        ("do you remember that I prefer euros?", ("recall", "prefer euros")),
        ("what do you remember about me", ("memory-list",)),
        ("forget everything", ("memory-list",)),
        ("search our docs for IS4443", ("doc-search", "IS4443")),
        ("what do our docs say about holiday", ("doc-search", "holiday")),
    ],
)
def test_words_reach_their_tool(steps, text, step):
    assert steps(text) == [step]


@pytest.mark.parametrize(
    "text",
    [
        "do you remember that it is Friday?",
        "forget that I prefer euros",
        "don't remember that I prefer euros",
        "forget m-12ab",
    ],
)
def test_words_that_ask_to_erase_change_nothing(steps, text):
    assert {step[0] for step in steps(text)}.isdisjoint({"forget", "remember"})


def test_other_questions_stay_with_their_tools(steps):
    examples = [text for tool in manifests(finance(), websearch(), utility()) for text in tool.examples[:4]]
    near = ["django documentation", "what is computer memory", "periodic table", "what did Powell say about rates"]
    ours = {"remember", "recall", "memory-list", "doc-search", "table-fields"}

    assert [text for text in {*examples, *near} if any(step[0] in ours for step in steps(text))] == []
