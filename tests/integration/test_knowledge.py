"""knowledge-agent on a secure mesh, with two replicas."""

import asyncio
import json

import pytest

from taskyard.bus import streams
from taskyard_cli.admin.identity.accounts import accounts
from taskyard_knowledge.memory import MAX_NOTE_CHARS, MAX_NOTES
from tests.mesh import ROOT, Mesh


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    env = {"TASKYARD_KNOWLEDGE": str(ROOT / "examples" / "knowledge")}
    with Mesh(tmp_path_factory.mktemp("knowledge"), env, secure=True) as running:
        running.admit("agent", "knowledge-agent")
        first = running.serve("planner", "router", "scoper", "knowledge-agent", wait=False)
        running.serve("knowledge-agent", env={"TASKYARD_EMBEDDINGS": "off"})
        first.wait_ready()
        yield running


def task(*steps):
    return {"steps": [{"id": f"s{i}", "capability": name, "input": given} for i, (name, given) in enumerate(steps)]}


async def output(client, capability, **input):
    result = await client.ask(task((capability, input)))
    assert result.status == "completed", result
    return result.results["s0"].output


async def texts(client):
    return [note["text"] for note in (await output(client, "memory-list"))["notes"]]


async def stored(mesh, caller, value=None):
    connection = await mesh.connect("planner", kind="", inbox_prefix="_TASKYARD.planner")
    try:
        subject = streams.bucket_subject(streams.MEMORY, caller)
        if value:
            await connection.request(subject, json.dumps(value, ensure_ascii=False).encode(), timeout=20)
        get = f"$JS.API.DIRECT.GET.{streams.bucket_stream(streams.MEMORY)}.{subject}"
        return json.loads((await connection.request(get, timeout=20)).data)
    finally:
        await connection.close()


async def test_a_note_is_private_and_is_gone_once_erased(mesh):
    async with mesh.client("ann") as ann, mesh.client("ben") as ben:
        assert "I prefer euros" in (await ann.ask("remember that I prefer euros")).answer
        assert "| I prefer euros |" in (await ann.ask("what did I tell you about euros?")).answer
        (note,) = (await output(ann, "recall", query="euro"))["notes"]

        assert (await output(ben, "recall", query="euros"))["notes"] == []
        assert await output(ben, "forget", id=note["id"]) == {"erased": 0}
        assert await output(ben, "forget", everything=True) == {"erased": 0}
        await ann.ask("forget everything")
        assert (await ann.ask(task(("forget", {})))).results["s0"].error.code == "invalid_input"
        assert await texts(ann) == ["I prefer euros"]

        assert await output(ann, "forget", id=note["id"]) == {"erased": 1}
        assert await stored(mesh, "ann") == {"format": 1, "notes": []}


async def test_replicas_lose_no_note_and_store_none_twice(mesh):
    notes = [f"fact {number}" for number in range(20)]
    async with mesh.client("busy") as client:
        await asyncio.gather(*(output(client, "remember", note=note) for note in notes * 2))

        assert sorted(await texts(client)) == sorted(notes)
        assert await output(client, "forget", everything=True) == {"erased": 20}


async def test_the_largest_memory_fits_and_refuses_more(mesh):
    notes = [
        {"id": f"m-{i:010}", "text": "😀" * MAX_NOTE_CHARS, "at": "2030-01-31T00:00:00+00:00"}
        for i in range(MAX_NOTES - 1)
    ]
    await stored(mesh, "full", {"format": 1, "notes": notes})
    async with mesh.client("full") as client:
        await output(client, "remember", note="the last")

        assert (await client.ask(task(("remember", {"note": "one more"})))).results["s0"].error.code == "too_large"


async def test_notes_of_a_later_format_are_left_alone(mesh):
    await stored(mesh, "later", {"format": 2})
    async with mesh.client("later") as client:
        assert (await client.ask(task(("remember", {"note": "x"})))).results["s0"].error.code == "conflict"
    assert await stored(mesh, "later") == {"format": 2}


def test_only_its_account_reaches_the_notes():
    exports = accounts(["ann", "knowledge-agent"], ["knowledge-agent", "other"])["TASKYARD"]["exports"]

    keys = [
        (each["service"].rpartition(f"{streams.MEMORY}.")[2], *each["accounts"])
        for each in exports
        if streams.MEMORY in str(each)
    ]

    assert set(keys) == {
        ("*", "agent-knowledge-agent"),
        ("knowledge-agent.*", "agent-knowledge-agent"),
        ("other.*", "agent-other"),
    }


async def test_documents_and_tables_reach_the_answer(mesh):
    totals = {"table": "orders", "group_by": ["region"], "aggregate": [{"op": "sum", "field": "amount"}]}
    both = task(("table-fields", {"query": "orders"}), ("table-query", totals))
    both["steps"][1]["needs"] = ["s0"]
    async with mesh.client() as client:
        assert "incidents.md, line 5: An expired" in (await client.ask("search our docs for IS4443")).answer
        assert "requires table-fields" in (await client.ask(task(("table-query", totals)))).results["s0"].error.message
        assert "| North | 889.9 |" in (await client.ask(both)).answer


async def test_as_context_finding_nothing_is_no_failure(mesh):
    request = {"query": "Is it raining on Mars? " * 600}
    async with mesh.client("new") as client:
        result = await client.ask(task(("recall", request), ("doc-search", request), ("table-fields", request)))

    assert (result.status, result.warnings) == ("completed", [])
    assert [step.output["count"] for step in result.results.values()] == [0, 0, 1]
