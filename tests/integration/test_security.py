"""Promise 5 and the agents' side of promise 3, as NATS itself enforces them on a secure mesh.

Each outsider is tried twice: as `init` sets it up, and with its permissions taken away, so that only the
borders of its account stand.
"""

import asyncio
import contextlib
import json

import nats.errors
import pytest

from taskyard import Client, TaskyardError
from taskyard.bus.connection import flush
from taskyard_cli.admin.identity import registry
from tests.mesh import Mesh, eventually
from tests.probing import PROBE, QUICK, all_events, ledger, new_id, open_gate, plan, step, until_step

POLICY = '{callers: {"*": {scopes: ["*"]}}, operators: [ops]}'


def without_permissions(accounts):
    def bare(*arguments):
        found = accounts(*arguments)
        for name, account in found.items():
            if name != "TASKYARD":
                del account["users"][0]["permissions"]
        return found

    return bare


@pytest.fixture(scope="module", params=["as issued", "accounts alone"])
def mesh(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    (folder / "policy.yaml").write_text(POLICY)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "accounts alone":
            patch.setattr(registry, "accounts", without_permissions(registry.accounts))
        with Mesh(folder, QUICK | {"TASKYARD_POLICY": str(folder / "policy.yaml")}, secure=True) as running:
            for kind, name in ("caller", "alice"), ("caller", "eve"), ("caller", "ops"), ("agent", "probe"):
                running.admit(kind, name)
            running.admit("agent", "rogue")
            running.serve("planner", "router", "scoper", "auditor", PROBE)
            yield running


@pytest.fixture
async def connect(mesh):
    async def ignore(_):
        pass

    async with contextlib.AsyncExitStack() as stack:

        async def connected(name, kind="caller"):
            return await stack.enter_async_context(await mesh.connect(name, kind, error_cb=ignore, no_echo=True))

        yield connected


async def overhear(connection, *subjects):
    heard = []

    async def keep(message):
        heard.append(message)

    for subject in subjects:
        await connection.subscribe(subject, cb=keep)
    await flush(connection)
    return heard


async def answers(connection, *requests, timeout=0.5):
    """The replies that hold anything but a refusal."""

    async def ask(subject, body=b""):
        with contextlib.suppress(nats.errors.Error):
            reply = await connection.request(subject, body, timeout=timeout)
            return None if b'"error"' in reply.data else reply.data

    found = await asyncio.gather(*(ask(*([each] if isinstance(each, str) else each)) for each in requests))
    return [reply for reply in found if reply]


async def stored(mesh_side, stream):
    return (await mesh_side.jetstream().stream_info(stream)).state.last_seq


async def test_everything_works_across_accounts(alice):
    big = [step("a", "make-text", size=3_000_000), step("b", "measure", text="${a.text}")]

    result = await alice.ask(plan(*big, step("w", "write"), step("d", "delegate", task=plan(step("r", "read")))))

    assert (result.status, len(result.results["a"].output["text"])) == ("completed", 3_000_000)
    assert result.results["w"].output["caller"] == "alice"
    assert (await all_events(alice, await alice.submit(plan(step("r", "read")))))[-1]["data"]["status"] == "completed"


async def test_nobody_connects_without_credentials(mesh):
    with pytest.raises(TaskyardError, match="wants other credentials") as raised:
        async with Client(mesh.url, caller="alice"):
            pass
    assert raised.value.code == "denied"


async def test_a_caller_cannot_speak_under_another_name(mesh, alice, connect):
    theirs = await alice.ask(plan(step("r", "read")))
    task = json.dumps(plan(step("w", "write"), task_id=(forged := new_id()))).encode()
    about = json.dumps({"task_id": theirs.task_id}).encode()

    got = await answers(
        await connect("eve"),
        ("taskyard.ask.alice", task),
        ("taskyard.submit.alice", task),
        ("taskyard.wake.eve", task),
        ("taskyard.control.alice.get", about),
        ("taskyard.control.ops.list", b'{"owner": "*"}'),
        ("taskyard.control.eve.get", about),
        ("taskyard.control.eve.get", about[:-1] + b', "owner": "alice"}'),
        ("taskyard.control.eve.list", b'{"owner": "*"}'),
        "taskyard.control.eve.audit",
        "taskyard.control.eve.dead-letters",
        ("taskyard.audit.list", b"{}"),
    )

    assert got == []
    assert ledger(mesh, forged) == []


async def test_a_caller_hears_nothing_of_another_s(alice, connect):
    eve = await connect("eve")
    heard = await overhear(eve, ">", "taskyard.events.alice.>", "taskyard.events.>", "_INBOX.>", "_INBOX.alice.>")

    result = await alice.ask(plan(step("a", "make-text", size=100_000)))
    await flush(eve)

    assert heard == []
    (ref,) = (
        event["data"]["refs"]["output"] for event in await all_events(alice, result.task_id) if "refs" in event["data"]
    )
    read, theirs = "$JS.API.DIRECT.GET.TASKYARD_BLOBS", ref["subject"] + ".0"
    smuggled = [{"last_by_subj": theirs}, {"seq": 1}, {"multi_last": [theirs]}, {"next_by_subj": theirs}]
    assert await answers(await connect("alice"), f"{read}.{theirs}", timeout=20)
    assert not await answers(
        eve,
        f"{read}.{theirs}",
        f"{read}.taskyard.blob.*.>",
        *((f"{read}.taskyard.blob.caller-eve.x", json.dumps(body).encode()) for body in smuggled),
        ("$JS.API.STREAM.MSG.GET.TASKYARD_JOURNAL", b'{"seq": 1}'),
    )


async def test_an_operator_follows_another_s_task_but_gets_no_secret(mesh, alice):
    task_id = await alice.submit(plan(step("in", "login", user="alice", password="open sesame")))

    async with mesh.client("ops") as ops:
        result = await ops.wait(task_id, owner="alice")

    assert result.results["in"].output == {"user": "alice", "token": "[secret]"}
    assert (await alice.get(task_id)).results["in"].output["token"] == "token-for-emases nepo"


async def test_reply_subjects_that_point_at_others_reach_nobody(mesh, alice, connect):
    mesh_side, eve, rogue = await connect("planner", ""), await connect("eve"), await connect("rogue", "agent")
    kept = await alice.ask(plan(step("r", "read")))
    targets = [
        "_INBOX.alice.x",
        "taskyard.events.alice.x",
        "taskyard.journal.alice.x",
        "taskyard.submit.alice",
        "taskyard.step.probe.x.0-1",
        "$KV.taskyard_catalog.probe",
        "$JS.API.STREAM.PURGE.TASKYARD_JOURNAL",
    ]
    heard = await overhear(mesh_side, *targets)
    task_ids = [new_id() for _ in targets]

    for target, task_id in zip(targets, task_ids, strict=True):
        task = json.dumps(plan(step("r", "read"), task_id=task_id)).encode()
        await eve.publish("taskyard.ask.eve", task, reply=target)
        await eve.publish("taskyard.submit.eve", task, reply=target, headers={"Reply-To": target})
        await eve.publish("taskyard.control.eve.tools", b"{}", reply=target)
        await eve.publish("$JS.API.DIRECT.GET.TASKYARD_BLOBS.taskyard.blob.caller-eve.x", reply=target)
        await rogue.publish("$KV.taskyard_claims.rogue.k", b"{}", reply=target)
        await rogue.publish("$JS.API.DIRECT.GET.KV_taskyard_claims.$KV.taskyard_claims.rogue.k", reply=target)
        await rogue.publish("$JS.API.DIRECT.GET.KV_taskyard_keys.$KV.taskyard_keys.none", reply=target)
    async with mesh.client("eve") as client:
        assert {(await client.wait(task_id)).status for task_id in task_ids} == {"completed"}
    await eventually(lambda: mesh.services["planner"].log().count("not an inbox of its own") >= 3 * len(targets))
    await flush(mesh_side)

    assert [message.subject for message in heard] == []
    assert await alice.get(kept.task_id) == kept


async def test_an_agent_touches_nothing_but_its_own(mesh, alice, connect):
    mesh_side, rogue = await connect("planner", ""), await connect("rogue", "agent")
    heard = await overhear(rogue, "taskyard.step.>", "taskyard.journal.>", "taskyard.events.>", "_TASKYARD.probe.>")
    task_id = await alice.submit(plan(step("w", "write", gate=(task_id := new_id()))), task_id=task_id)
    await until_step(mesh, task_id, "w")
    queued = await mesh_side.jetstream().get_last_msg("TASKYARD_STEPS", "taskyard.step.probe.>")
    guarded = ("TASKYARD_JOURNAL", "TASKYARD_STEPS", "TASKYARD_TASKS", "TASKYARD_BLOBS", "KV_taskyard_catalog")
    before = [await stored(mesh_side, stream) for stream in guarded]

    got = await answers(
        rogue,
        (f"taskyard.journal.alice.{task_id}", b"[]"),
        ("taskyard.step.rogue.x.0-1", queued.data),
        ("taskyard.submit.alice", b"hello"),
        ("taskyard.scope.steps", b"{}"),
        ("$KV.taskyard_catalog.probe", b""),
        ("$KV.taskyard_claims.probe.k", b"{}"),
        ("$KV.taskyard_keys.0123456789abcdef", b"{}"),
        ("taskyard.blob.agent-probe.x.y.0", b"1"),
        ("$JS.API.CONSUMER.MSG.NEXT.TASKYARD_STEPS.probe", b"1"),
        "$JS.API.DIRECT.GET.KV_taskyard_claims.$KV.taskyard_claims.probe.*",
        "$JS.API.STREAM.PURGE.TASKYARD_STEPS",
        f"$JS.ACK.TASKYARD_STEPS.probe.1.{queued.seq}.1.1.0",
        (queued.headers["Reply-To"], b'{"type": "outcome", "output": {"json": "forged"}}'),
        (queued.headers["Reply-To"].replace("probe", "rogue"), b'{"type": "outcome", "output": {"json": "forged"}}'),
    )
    with contextlib.suppress(nats.errors.Error):
        await rogue.request("$KV.taskyard_catalog.rogue", b"", timeout=0.5, headers={"Nats-Rollup": "all"})

    assert (got, heard) == ([], [])
    assert [await stored(mesh_side, stream) for stream in guarded] == before
    assert (await mesh_side.jetstream().stream_info("TASKYARD_STEPS")).state.messages == 1
    open_gate(mesh, task_id)
    assert (await alice.wait(task_id)).results["w"].output["caller"] == "alice"


async def test_bytes_that_the_client_library_cannot_parse_stop_no_service(mesh, alice):
    task_ids = [new_id() for _ in range(2)]
    lines = [b"PUB taskyard.ask.eve _INBOX.eve.%b 0\r\n\r\n" % odd for odd in (b"\xff", b"a\x0cb\x0bc")]
    lines += [b"PUB taskyard.control.eve.%b _INBOX.eve.x 0\r\n\r\n" % odd for odd in (b"\xff", b"a\x0cb")]
    for headers, task_id in zip((b"NATS/1.0 \xff\xff\xff\r\n\r\n", b"NATS/1.0"), task_ids, strict=True):
        message = headers + json.dumps(plan(step("r", "read"), task_id=task_id)).encode()
        lines.append(b"HPUB taskyard.submit.eve %d %d\r\n%b\r\n" % (len(headers), len(message), message))
    issued = json.loads(mesh.admit("caller", "eve").read_text())
    login = json.dumps({"user": issued["user"], "pass": issued["password"], "headers": True, "verbose": False})

    reader, writer = await asyncio.open_connection("127.0.0.1", mesh.port)
    writer.write(b"CONNECT %b\r\n%bPING\r\n" % (login.encode(), b"".join(lines)))
    await reader.readuntil(b"PONG")
    writer.close()

    for task_id in task_ids:
        await until_step(mesh, task_id, "r")
    assert (await alice.ask(plan(step("r", "read")))).status == "completed"
    assert not any(words in mesh.services["planner"].log() for words in ("Traceback", "Connected to NATS again"))


@pytest.mark.parametrize("service", ["router", "scoper", "auditor"])
async def test_only_the_planner_may_append_to_the_journal(connect, service):
    assert not await answers(await connect(service, ""), ("taskyard.journal.alice.x", b"[]"))


async def test_a_caller_is_added_while_steps_run_and_none_is_disturbed(mesh, alice):
    asking = asyncio.gather(*(alice.ask(plan(step("w", "write", seconds=0.1), step("r", "read"))) for _ in range(40)))

    while not asking.done():
        async with await asyncio.to_thread(mesh.client, f"new-{new_id()[:6]}") as newcomer:
            assert (await newcomer.ask(plan(step("r", "read")))).status == "completed"

    assert {result.status for result in await asking} == {"completed"}
