"""doc-search."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskyard import TaskyardError
from taskyard.testing import call_tool, open_agent
from taskyard_knowledge.agent import build
from taskyard_knowledge.documents.passages import split
from taskyard_knowledge.documents.text import blocks_of
from tests.mesh import ROOT


@pytest.fixture(autouse=True)
def _example(folder):
    shutil.copytree(ROOT / "examples" / "knowledge", folder, dirs_exist_ok=True)


def places(output):
    return [(passage["file"], passage["line"]) for passage in output["passages"]]


@pytest.mark.parametrize("mode", ["by_keywords", "by_meaning"])
async def test_a_code_is_found_however_it_is_written_and_never_as_its_neighbour(mode, request):
    async with open_agent(request.getfixturevalue(mode)) as call:
        for query in ("IS4443", "is-4443", "IS 4443", "is_4443?", "4443", "the IS4443-related invoices"):
            found = places(await call("doc-search", {"query": query}))
            assert found[0] == ("incidents.md", 5), query
            assert ("incidents.md", 9) not in found, query
        for query in ("IS4444", "IS4444 expired certificate", "XY4443"):
            output = await call("doc-search", {"query": query})
            assert places(output) == [], query
            assert f"Nothing has {query[:6]}." in output["notice"]
        for slip in ("certficate", "certifciate", "Cértificates"):
            assert places(await call("doc-search", {"query": slip}))[0] == ("incidents.md", 5)
        for nothing in ("", "???", "giraffe", "a" * 16_000):
            assert (await call("doc-search", {"query": nothing}))["passages"] == []


async def test_meaning_finds_what_shares_no_word(by_meaning):
    output = await call_tool(by_meaning, "doc-search", {"query": "vacation allowance"})

    assert places(output)[0] == ("handbook.md", 9)
    assert "notice" not in output


async def test_without_embeddings_it_says_so(by_keywords):
    output = await call_tool(by_keywords, "doc-search", {"query": "vacation allowance"})

    assert output["passages"] == []
    assert "keywords alone" in output["notice"]


async def test_it_follows_the_folder(by_keywords, folder):
    async with open_agent(by_keywords) as call:
        assert places(await call("doc-search", {"query": "ZX-900"})) == []
        (folder / "new").mkdir()
        (folder / "new" / "A.TXT").write_text("one\r\n\r\nThe ZX 900 press\r\n", encoding="utf-16")
        assert places(await call("doc-search", {"query": "ZX-900"})) == [("new/A.TXT", 3)]
        (folder / "new" / "A.TXT").write_text("ZX900")
        assert places(await call("doc-search", {"query": "ZX-900"})) == [("new/A.TXT", 1)]
        shutil.rmtree(folder / "new")
        assert places(await call("doc-search", {"query": "ZX-900"})) == []


async def test_what_is_skipped_is_named_and_no_link_leads_out(by_keywords, folder, tmp_path):
    (tmp_path / "private.md").write_text("walrus")
    (folder / "link.md").symlink_to(tmp_path / "private.md")
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop.md").symlink_to("loop.md")
    (folder / "again").symlink_to(folder)
    (folder / "report.pdf").write_text("walrus")
    (folder / "binary.txt").write_bytes(b"%PDF-walrus")
    (folder / "huge.txt").write_text("walrus " * 400_000)
    os.mkfifo(folder / "pipe.txt")
    # As Kubernetes mounts a ConfigMap.
    (folder / "..data").mkdir()
    (folder / "..data" / "inside.md").write_text("walrus")
    (folder / "inside.md").symlink_to("..data/inside.md")

    output = await call_tool(by_keywords, "doc-search", {"query": "walrus"})

    assert places(output) == [("inside.md", 1)]
    for name in ("link.md", "up", "loop.md", "report.pdf", "binary.txt", "huge.txt", "pipe.txt"):
        assert f" {name}: " in output["skipped"]


def test_without_a_folder_there_is_memory_alone(monkeypatch, folder):
    monkeypatch.delenv("TASKYARD_KNOWLEDGE", raising=False)
    assert set(build().tools) == {"remember", "recall", "memory-list", "forget"}

    monkeypatch.setenv("TASKYARD_KNOWLEDGE", str(folder / "handbook.md"))
    with pytest.raises(TaskyardError, match=r"TASKYARD_KNOWLEDGE .* not a folder"):
        build()


@given(st.lists(st.sampled_from(["", " ", "word", "two words", "long " * 150, "x" * 900]), max_size=12))
def test_passages_hold_every_letter_once_and_start_on_their_line(lines):
    passages = list(split(list(blocks_of("\n".join(lines), ".txt"))))

    assert "".join("".join(each.text.split()) for each in passages) == "".join("".join(lines).split())
    assert all(each.text.split("\n")[0] in lines[each.line - 1] and len(each.text) < 402 for each in passages)
