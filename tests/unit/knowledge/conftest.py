"""The agent over a folder of the test's own, with no NATS."""

import os

import pytest

from taskyard.config.settings import load_settings
from taskyard.testing import call_tool
from taskyard_embeddings.model_files import find_model
from taskyard_knowledge.agent import build


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "knowledge").mkdir()
    return tmp_path / "knowledge"


@pytest.fixture
def by_keywords(folder, monkeypatch):
    monkeypatch.setenv("TASKYARD_KNOWLEDGE", str(folder))
    monkeypatch.setenv("TASKYARD_EMBEDDINGS", "off")
    return build()


@pytest.fixture
def by_meaning(folder, monkeypatch):
    if find_model(load_settings(os.environ)) is None:
        pytest.skip("The embedding model is not downloaded. `make test` fetches it.")
    monkeypatch.setenv("TASKYARD_KNOWLEDGE", str(folder))
    return build()


@pytest.fixture
def query(by_keywords, folder):
    """Runs table-query, on `content` as t.csv if it is given."""

    async def run(content=None, table="t", **input):
        if content is not None:
            (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return await call_tool(by_keywords, "table-query", {"table": table, **input})

    return run
