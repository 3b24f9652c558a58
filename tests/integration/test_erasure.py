"""Erasure on a secure mesh: a marker is planted wherever content goes, and then looked for everywhere."""

import asyncio
import base64
import json
import uuid

import pytest

from taskyard import TaskyardError
from taskyard.bus.streams import ERASURES, bucket_stream
from tests.mesh import ROOT, Mesh, eventually

POLICY = """
operators: [ops]
callers:
  "*": {scopes: ["*"]}
  tidy: {scopes: ["*", "erase:own"]}
"""


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("erasure")
    (folder / "policy.yaml").write_text(POLICY)
    env = {
        "TASKYARD_POLICY": str(folder / "policy.yaml"),
        "CLINIC_LEDGER": str(folder / "ledger"),
        "TASKYARD_LEASE_SECONDS": "2",
        "TASKYARD_EMBEDDINGS": "off",
    }
    with Mesh(folder, env, secure=True) as running:
        for kind, names in (("agent", ("clinic", "knowledge-agent")), ("caller", ("ops", "ann", "tidy"))):
            for name in names:
                running.admit(kind, name)
        auditor = running.serve("auditor", wait=False)
        running.serve("planner", "router", "scoper", "knowledge-agent", ROOT / "tests" / "agents" / "clinic.py")
        auditor.wait_ready()
        yield running


@pytest.fixture
def marker():
    return "Zq" + "".join(chr(ord("a") + int(digit, 16)) for digit in uuid.uuid4().hex[:12])


def step(capability, id=None, **input):
    return {"id": id or capability, "capability": capability, "input": input}


def has(data: bytes, marker: str) -> bool:
    """Also in base64, as a claim keeps its reply, at any of the three alignments."""
    encoded = (base64.b64encode(b" " * shift + marker.encode())[4:-4] for shift in range(3))
    return marker.lower().encode() in data.lower() or any(form in data for form in encoded)


async def stored(mesh):
    """Every message in every stream, as the stream's name and the message's subject, headers and body."""
    connection = await mesh.connect("planner", kind="", inbox_prefix="_TASKYARD.planner")

    async def call(endpoint, **request):
        return json.loads((await connection.request(f"$JS.API.{endpoint}", json.dumps(request).encode(), 20)).data)

    found = []
    try:
        for stream in (await call("STREAM.NAMES"))["streams"]:
            sequence = 1
            while got := (await call(f"STREAM.MSG.GET.{stream}", seq=sequence, next_by_subj=">")).get("message"):
                parts = (base64.b64decode(got.get(name, "")) for name in ("hdrs", "data"))
                found.append((stream, got["subject"].encode() + b"".join(parts)))
                sequence = got["seq"] + 1
    finally:
        await connection.close()
    return found


async def places(mesh, marker):
    async with mesh.client("ops") as ops:
        listed = await ops.list(owner="*", limit=500)
        found = {"list"} if has(repr(listed).encode(), marker) else set()
        found |= {"search"} if (await ops.list(owner="*", text=marker)).tasks else set()
    found |= {stream for stream, data in await stored(mesh) if has(data, marker)}
    return found | {"audit" for path in mesh.data.glob("audit.db*") if has(path.read_bytes(), marker)}


async def refusal(call):
    with pytest.raises(TaskyardError) as raised:
        await call
    return raised.value


def named(tasks):
    return {task.task_id: task.why for task in tasks}


async def has_no_orders(mesh):
    return all(stream != bucket_stream(ERASURES) for stream, _ in await stored(mesh))


async def test_an_erased_task_is_nowhere_and_its_evidence_verifies(mesh, marker):
    task = {
        "task_id": "visit",
        "labels": {"patient": marker},
        "thread_id": "ward",
        "steps": [
            step("book", patient=marker, password=f"{marker}-secret"),
            step("book", "large", patient=marker, copies=10_000),
            step("refer", patient=marker),
            step("admit", patient=marker),
            {"id": "inner", "task": {"steps": [step("look-up", patient=marker)]}},
            {"id": "each", "for_each": [marker], "capability": "look-up", "input": {"patient": "${item}"}},
            {"id": "news", "wait": {"signal": "news", "question": f"Is {marker} well?"}},
            step("discharge", patient=marker),
            step("look-up", "fails", patient=f"unknown {marker}"),
        ],
    }
    planner = await mesh.connect("planner", kind="", inbox_prefix="_TASKYARD.planner")
    letter = {"format": 1, "caller": "ann", "task_id": "visit", "reason": marker, "body": None}
    await planner.request("taskyard.dead.clinic", json.dumps(letter).encode(), 20)
    await planner.close()
    plain = await mesh.connect("ann", inbox_prefix="_INBOX.ann")
    headers = {"baggage": f"patient={marker}", "Correlation-Id": marker}
    await plain.request("taskyard.submit.ann", json.dumps(task).encode(), 20, headers=headers)
    await plain.close()
    async with mesh.client("ann") as ann, mesh.client("ops") as ops:

        async def asks(what):
            result = await ann.get("visit")
            assert not result.finished, result.answer
            return getattr(result, what)

        await eventually(lambda: asks("questions"))
        assert "has not ended" in (await refusal(ops.erase("visit", owner="ann"))).message
        await ann.signal("visit", "news", {"of": marker})
        await eventually(lambda: asks("approvals"))
        await ops.approve("visit", "discharge", reason=f"I know {marker}", owner="ann")
        ended = await ann.wait("visit")
        assert [name for name, each in ended.results.items() if not each.success] == ["fails"]
        await ann.ask({"retry_of": "visit"}, task_id="again")
        await ann.ask({"steps": [step("look-up", patient="Jones")], "thread_id": "ward"}, task_id="next")
        held = {"audit", "list", "search", "TASKYARD_JOURNAL", "TASKYARD_BLOBS", "TASKYARD_DEAD"}
        planned = await ops.erase("visit", owner="ann", dry_run=True)
        assert await places(mesh, marker) >= held | {"KV_taskyard_claims"}

        erasure = await ops.erase("visit", owner="ann")

        assert await places(mesh, marker) == set()
        assert (erasure.status, erasure.tasks) == ("erased", planned.tasks)
        assert sorted(named(erasure.tasks).values()) == ["asked", "retry", "subtask", "subtask"]
        assert named(erasure.left) == {"next": "thread"}
        assert (await ops.erase("visit", owner="ann")).tasks == erasure.tasks
        result = await ann.get("visit")
        assert (result.status, result.erased.by, result.results) == (ended.status, "ops", {})
        assert [event["type"] async for event in ann.events("visit")] == ["taskyard.start", "taskyard.finish"]
        assert {row.task_id for row in (await ann.list()).tasks if row.erased} == set(named(erasure.tasks))
        for again in (task, {"retry_of": "visit", "force": True}, {"retry_of": "again"}):
            refused = await ann.ask(again)
            assert (refused.status, refused.error.code) == ("rejected", "conflict")
            assert "was erased by ops" in refused.answer
    assert (mesh.folder / "ledger").read_text().count(marker) == 2
    exported = mesh.command("audit", "export", "--data", mesh.data).stdout
    events = [event for line in exported.splitlines() if (event := json.loads(line)).get("subject") == "visit"]
    kept = [(event["type"].removeprefix("taskyard."), event["data"]) for event in events]
    assert [data["by"] for kind, data in kept if kind == "audit.erasure"] == ["ops"]
    assert [data["status"] for kind, data in kept if kind == "finish"] == [ended.status]
    assert [(data["tool"], data["approved_by"]) for _, data in kept if "approved_by" in data] == [("discharge", "ops")]
    verified = mesh.command("audit", "verify", "-", "--data", mesh.data, input=exported)
    assert verified.returncode == 0, verified.stdout


async def test_only_an_operator_or_a_caller_with_the_scope_erases(mesh):
    async with mesh.client("ann") as ann, mesh.client("tidy") as tidy:
        for client in (ann, tidy):
            await client.ask({"steps": [step("look-up", patient="Kim")]}, task_id="own")

        assert (await refusal(ann.erase("own"))).code == "denied"
        assert (await ann.ask({"steps": [step("purge")]})).results["purge"].error.code == "denied"
        assert (await refusal(tidy.erase("own", owner="ann"))).code == "denied"
        assert (await refusal(tidy.erase())).code == "invalid_input"
        assert (await refusal(tidy.erase("never"))).code == "not_found"
        assert (await tidy.ask({"steps": [step("purge")]})).output("purge") == {"status": "erased"}
        assert (await tidy.get("own")).erased.by == "tidy"
        assert (await ann.get("own")).erased is None


async def test_labels_erase_the_finished_tasks_and_name_the_rest(mesh, marker):
    labels = {"patient": marker}
    async with mesh.client("ann") as ann, mesh.client("tidy") as tidy, mesh.client("ops") as ops:
        await ann.ask({"text": f"Look up the patient {marker}", "labels": labels}, task_id="done")
        await ann.ask({"steps": [step("discharge", patient=marker)], "labels": labels}, task_id="open")
        await tidy.ask({"steps": [step("look-up", patient=marker)], "labels": labels}, task_id="theirs")
        await ann.wait(await ann.submit({"steps": [], marker: 1}, task_id="invalid"))
        assert "KV_taskyard_rejections" in await places(mesh, marker)

        erasure = await ops.erase(labels=labels, owner="ann")

        assert (erasure.status, named(erasure.tasks)) == ("partial", {"done": "asked"})
        assert named(erasure.left) == {"open": "unfinished", "theirs": "other_caller"}
        assert (await tidy.erase(labels=labels, dry_run=True)).left == []
        open_only = ("erase", "--label", f"patient={marker}", "--owner", "ann", "--caller", "ops")
        assert (await asyncio.to_thread(mesh.command, *open_only)).returncode == 2
        await ann.cancel("open")
        assert (await ops.erase("invalid", owner="ann")).status == "erased"
    command = ("erase", "--label", f"patient={marker}", "--owner", "*", "--caller", "ops")
    unasked = await asyncio.to_thread(mesh.command, *command)
    assert (unasked.returncode, "It would erase 2 tasks" in unasked.stderr) == (1, True), unasked.stderr
    done = await asyncio.to_thread(mesh.command, *command, "--yes")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Erased 2 tasks:")
    assert await places(mesh, marker) == set()
    shown = await asyncio.to_thread(mesh.command, "status", "open", "--owner", "ann", "--caller", "ops")
    assert (shown.stdout + shown.stderr).count("was erased by ops") == 1, shown


async def test_forget_erases_the_tasks_that_held_the_note(mesh, marker):
    async with mesh.client("ann") as ann:
        await ann.ask("remember that I prefer tea", task_id="other-note")
        said = await ann.ask({"text": f"remember that my doctor is {marker}", "thread_id": "chat"})
        (note,) = (each.output["id"] for each in said.results.values())
        await ann.ask({"text": "what did I tell you about my doctor?", "thread_id": "chat"})
        assert (await ann.ask({"text": "export that as csv", "thread_id": "chat"})).artifacts
        await ann.ask({"steps": [{"id": "inner", "task": {"steps": [step("memory-list")]}}]})
        waits = {"id": "go", "wait": {"signal": "go", "question": "Go on?"}}
        await ann.ask({"steps": [step("memory-list"), waits]}, task_id="parked")
        assert "KV_taskyard_threads" in await places(mesh, marker)

        forgot = await ann.ask({"steps": [step("forget") | {"input": {"id": note}}]}, task_id="forget")

        assert forgot.output("forget") == {"erased": 1}
        assert [warning.rpartition(": ")[2] for warning in forgot.warnings] == ["parked"]
        assert (await ann.get(said.task_id)).erased.by == "ann"
        await ann.signal("parked", "go")
        await eventually(lambda: has_no_orders(mesh))
        assert (await places(mesh, marker), await places(mesh, note)) == (set(), set())
        assert (await ann.get("forget")).erased
        assert (await ann.get("other-note")).erased is None


async def test_forget_names_or_erases_the_tasks_whose_note_was_never_stored(mesh, marker):
    keep = {"steps": [step("remember", note=f"my doctor is {marker}")]}
    async with mesh.client("tidy") as tidy:
        denied = await tidy.ask(keep | {"scopes": ["memory:read"]}, task_id="denied")
        failed = await tidy.ask({"steps": [step("remember", note=f"forget {marker}")]}, task_id="failed")
        await tidy.ask(keep | {"dry_run": True}, task_id="dry")
        await tidy.ask({"steps": [step("look-up", patient="Jones")], "scopes": []}, task_id="unrelated")
        note = (await tidy.ask(keep)).output("remember")["id"]
        assert (denied.error.code, failed.error.code) == ("denied", "invalid_input")

        by_id = await tidy.ask({"steps": [step("forget") | {"input": {"id": note}}]})

        assert [warning.rpartition(": ")[2] for warning in by_id.warnings] == ["denied, failed, dry"]
        assert (await tidy.get("denied")).erased is None

        everything = await tidy.ask({"steps": [step("forget", everything=True)]})

        assert everything.warnings == []
        await eventually(lambda: has_no_orders(mesh))
        assert await places(mesh, marker) == set()
        assert (await tidy.get("unrelated")).erased is None


async def test_an_erasure_waits_for_the_auditor_and_outlives_the_planner(mesh, marker):
    mesh.services["auditor"].kill()
    async with mesh.client("tidy") as tidy:
        await tidy.ask({"steps": [step("book", patient=marker)]}, task_id="unsealed")

        erasure = await tidy.erase("unsealed")

        assert (erasure.status, erasure.reason.startswith("No auditor answered.")) == ("pending", True)
    mesh.services["planner"].kill()
    await asyncio.to_thread(mesh.serve, "planner", "scoper", "auditor")
    await eventually(lambda: has_no_orders(mesh))
    assert await places(mesh, marker) == set()
    assert '"tool":"book"' in mesh.command("audit", "export", "--data", mesh.data, "--task", "unsealed").stdout
