"""Catalogs to route in. Tests that need the model skip if it has not been downloaded."""

import functools
import os
from collections.abc import Callable
from datetime import date

import pytest

from taskyard import Agent
from taskyard.config.settings import load_settings
from taskyard.contract.manifest import Manifest
from taskyard.contract.messages.routing import RouteReply
from taskyard_embeddings.minilm import MiniLM
from taskyard_embeddings.model_files import find_model
from taskyard_finance.agent import build as finance
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from taskyard_router.text.encoders import WordEncoder
from taskyard_utility.agent import build as utility
from taskyard_websearch.agent import build as websearch

WEDNESDAY = date(2026, 3, 11)


def manifests(*agents: Agent) -> list[Manifest]:
    return [tool.manifest for agent in agents for tool in agent.tools.values()]


@pytest.fixture(scope="session")
def built_in() -> list[Manifest]:
    return manifests(finance(), websearch(), utility())


@pytest.fixture(scope="session")
def model() -> MiniLM:
    folder = find_model(load_settings(os.environ))
    if folder is None:
        pytest.skip("The embedding model is not downloaded. `make test` fetches it.")
    return MiniLM(folder)


@pytest.fixture(scope="session")
def router(model: MiniLM, built_in: list[Manifest]) -> Callable[..., Callable[[str], RouteReply]]:
    """`router(*agents)` gives a function that plans a text, with those agents' tools beside the built-in ones."""
    encode = functools.cache(model.encode)

    def learn(*agents: Agent, tools: list[Manifest] = built_in) -> Callable[[str], RouteReply]:
        catalog = [*tools, *manifests(*agents)]
        index = Index(catalog, model, encode)
        return lambda text: plan(index, text, WEDNESDAY)

    return learn


@pytest.fixture(scope="session")
def by_meaning(router) -> Callable[[str], RouteReply]:
    return router()


@pytest.fixture(scope="session")
def by_words(built_in: list[Manifest]) -> Callable[[str], RouteReply]:
    index = Index(built_in, WordEncoder())
    return lambda text: plan(index, text, WEDNESDAY)
