"""While a large agent is being indexed, texts for the others are answered."""

import asyncio
import contextlib
import threading

import pytest

from taskyard.config.settings import Settings
from taskyard.contract.manifest import Manifest
from taskyard_router.catalog import indexer as indexer_module
from taskyard_router.catalog.index import Index
from taskyard_router.catalog.indexer import Indexer
from taskyard_router.planning import plan
from tests.unit.router.conftest import WEDNESDAY


def tool(agent, name, *examples):
    return Manifest(
        name=name, agent=agent, capabilities=[name], scope="a:read", risk="low", idempotent=True, examples=[*examples]
    )


LARGE = [tool("erp", f"ledger-{n}", *(f"show book {n} page {page}" for page in range(40))) for n in range(15)]
LARGE.append(tool("erp", "count-pallets", "how many pallets are in the warehouse"))
TIDES = tool("sea", "tide-table", "when is high tide")


@pytest.fixture
async def slow(monkeypatch, tmp_path):
    """An indexer whose index of the large agent is built only once `gate` is set."""
    gate = threading.Event()

    def index(tools, *more):
        assert LARGE[0] not in tools or gate.wait(60)
        return Index(tools, *more)

    monkeypatch.setattr(indexer_module, "Index", index)
    with contextlib.closing(Indexer(Settings(cache=tmp_path), {})) as indexer:
        yield indexer, gate
        gate.set()


def ask(indexer, text):
    return asyncio.create_task(indexer.answer(text, lambda index: plan(index, text, WEDNESDAY)))


async def capability(asked):
    return (await asyncio.wait_for(asked, 30)).steps[0].capability


async def test_only_a_text_for_the_large_agent_waits_for_its_index(slow, built_in):
    indexer, gate = slow
    indexer.follow([*built_in, *LARGE])
    own = [ask(indexer, "count the pallets"), ask(indexer, "how many pallets are in the warehouse")]
    other = ask(indexer, "weather in Oslo")
    assert await capability(other) == "weather"
    assert other.result().warnings == ["The router is still indexing tools of erp, so it did not consider them."]

    indexer.follow([*built_in, *LARGE, TIDES])
    assert await capability(ask(indexer, "when is high tide")) == "tide-table"
    assert not any(each.done() for each in own)

    gate.set()
    assert [await capability(each) for each in own] == ["count-pallets"] * 2
    assert (await ask(indexer, "weather in Oslo")).warnings == []


async def test_an_earlier_index_answers_for_what_has_not_changed_and_for_nothing_else(slow, built_in):
    indexer, gate = slow
    gate.set()
    indexer.follow([*built_in, *LARGE, TIDES])
    await indexer.use(lambda _: None)

    gate.clear()
    indexer.follow([*built_in, *LARGE])
    assert await capability(ask(indexer, "count the pallets")) == "count-pallets"
    assert await capability(ask(indexer, "when is high tide")) != "tide-table"
