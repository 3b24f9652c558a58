"""Schedules on the test mesh, whose clock skips."""

import asyncio
from datetime import timedelta

import msgspec
import pytest

from taskyard import Agent, Context, TaskyardError, testing
from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.contract import subjects
from taskyard.journal.store import Journal
from taskyard.security.removed import RemovedNames
from taskyard.testing import local_mesh
from taskyard_planner.schedules import store

HOUR = 3600
NOTE = {"steps": [{"id": "note", "capability": "note", "input": {"word": "hello"}}]}
NOTE_TEMPLATE = {
    "name": "noting",
    "parameters": {"word": "string"},
    "steps": [{"capability": "note", "input": {"word": "${params.word}"}}],
}
SLOW = {"steps": [{"sleep": 2.5 * HOUR}]}
POLICY = {"callers": {"*": {"scopes": ["*"]}, "guest": {"scopes": []}}, "operators": ["ops"]}


@pytest.fixture
def calls():
    return []


@pytest.fixture
async def mesh(calls):
    agent = Agent("desk")

    @agent.tool(scope="desk:write", risk="low", text="never")
    async def note(ctx: Context, word: str):
        calls.append((ctx.task_id, word))

    @agent.tool(scope="desk:write", risk="low", text="never", secret=["password"])
    async def log_in(ctx: Context, password: str):
        calls.append((ctx.task_id, password))

    async with testing.mesh(agent, policy=POLICY, caller="alice", settings={"embeddings": "off"}) as started:
        yield started


async def only(client):
    (schedule,) = await client.schedules()
    return schedule


def skips(schedule):
    return [(skip.reason, skip.count) for skip in reversed(schedule.skips)]


async def erase(mesh, task_id):
    journal = Journal(mesh.client._bus, "alice", task_id)
    await journal.erase((await journal.last_event()).run)


async def test_each_tick_runs_once_among_three_planners(mesh, calls):
    for _ in range(2):
        await mesh._start(local_mesh._service("planner")).started
    ticks = (await mesh.client.set_schedule("Hourly", NOTE, every=HOUR)).next

    await mesh.advance(5.5 * HOUR)

    schedule, ids = await only(mesh.client), [f"hourly-{tick:%Y%m%dT%H%M%SZ}" for tick in ticks]
    assert calls == [(task_id, "hello") for task_id in ids]
    assert [(run.task_id, run.status) for run in reversed(schedule.runs)] == [(each, "completed") for each in ids]
    assert (schedule.totals, schedule.skips) == ({"ran": 5}, [])
    assert (await mesh.client.get(ids[0])).labels == {"schedule": "hourly"}


async def test_after_downtime_only_the_latest_tick_runs(mesh, calls):
    ticks = (await mesh.client.set_schedule("hourly", NOTE, every=HOUR)).next

    mesh._clock.skip(4.5 * HOUR)
    await mesh.advance()

    schedule = await only(mesh.client)
    assert ([run.at for run in schedule.runs], len(calls)) == ([ticks[3]], 1)
    assert [(skip.reason, skip.at, skip.until, skip.count) for skip in schedule.skips] == [
        ("missed", ticks[0], ticks[2], 3)
    ]


@pytest.mark.parametrize(("overlap", "totals"), [("skip", {"ran": 2, "overlap": 2}), ("allow", {"ran": 4})])
async def test_a_tick_during_a_run_is_skipped_unless_that_is_allowed(mesh, overlap, totals):
    await mesh.client.set_schedule("slow", SLOW, every=HOUR, overlap=overlap)

    await mesh.advance(4.2 * HOUR)

    assert (await only(mesh.client)).totals == totals


async def test_setting_it_again_changes_no_tick_and_keeps_a_pause(mesh, calls):
    client = mesh.client
    ticks = (await client.set_schedule("hourly", NOTE, every=HOUR)).next
    await mesh.advance(0.7 * HOUR)
    assert ((await client.set_schedule("hourly", NOTE, every=HOUR)).next, calls) == (ticks, [])
    await mesh.advance(0.7 * HOUR)

    assert (await client.pause_schedule("hourly")).next == []
    assert (await client.set_schedule("hourly", NOTE, every=HOUR)).paused
    await mesh.advance(2 * HOUR)
    assert (await client.resume_schedule("hourly")).next[:2] == ticks[3:]
    await mesh.advance(HOUR)

    schedule = await only(client)
    assert ([run.at for run in schedule.runs], skips(schedule)) == ([ticks[3], ticks[0]], [("paused", 2)])
    await client.remove_schedule("hourly")
    await mesh.advance(2 * HOUR)
    assert (await client.schedules(), len(calls)) == ([], 2)


async def test_new_times_keep_a_tick_that_was_due_and_reach_no_further_back(mesh, calls):
    ticks = (await mesh.client.set_schedule("job", NOTE, every=HOUR)).next
    mesh._clock._skipped_ns += int(1.5 * HOUR * 1e9)  # No timer fires.

    schedule = await mesh.client.set_schedule("job", NOTE, cron="0 0 29 2 *")
    await mesh.advance()

    assert ([run.at for run in schedule.runs], schedule.skips, len(calls)) == ([ticks[0]], [], 1)
    assert schedule.next[0] > mesh.now - timedelta(minutes=1)


async def test_run_now_is_safe_to_repeat_and_heeds_overlap(mesh):
    client = mesh.client
    await client.set_schedule("slow", SLOW, every=HOUR, paused=True)

    ids = await asyncio.gather(*(client.run_schedule("slow", request_id="once") for _ in range(3)))
    with pytest.raises(TaskyardError, match=f"The run {ids[0]} had not ended"):
        await client.run_schedule("slow")
    await mesh.advance(2.6 * HOUR)

    assert [(run.task_id, run.status, run.manual) for run in (await only(client)).runs] == [(ids[0], "completed", True)]
    assert len(set(ids)) == 1
    assert await client.run_schedule("slow") != ids[0]


@pytest.mark.parametrize("is_queued", [False, True])
async def test_a_planner_that_freezes_as_it_queues_a_run_repeats_nothing_after_an_erasure(
    mesh, calls, monkeypatch, is_queued
):
    await mesh._start(local_mesh._service("planner")).started
    real, frozen, thaw = jetstream.store, [], asyncio.Event()

    async def freezing(bus, subject, *more, **options):
        if subject != subjects.submit("alice") or frozen:
            return await real(bus, subject, *more, **options)
        frozen.append(subject)
        if is_queued:
            await real(bus, subject, *more, **options)
        await thaw.wait()
        return await real(bus, subject, *more, **options)

    monkeypatch.setattr(jetstream, "store", freezing)
    await mesh.client.set_schedule("hourly", NOTE, every=HOUR)
    await mesh.advance(1.1 * HOUR)
    ((task_id, _),) = calls
    await erase(mesh, task_id)

    thaw.set()
    await mesh.advance(0.1 * HOUR)

    assert (len(calls), (await only(mesh.client)).totals) == (1, {"ran": 1})
    assert not mesh._server.streams[streams.TASKS].messages


async def test_a_run_that_was_queued_at_a_backup_is_skipped_after_the_restore(mesh, calls, monkeypatch):
    real, held = jetstream.store, []

    async def holding(bus, subject, *more, **options):
        if subject == subjects.submit("alice"):
            return held.append((bus, subject, *more))
        return await real(bus, subject, *more, **options)

    monkeypatch.setattr(jetstream, "store", holding)
    await mesh.client.set_schedule("hourly", NOTE, every=HOUR)
    await mesh.advance(HOUR + 0.5)
    bucket = Bucket(mesh.client._bus, streams.SCHEDULES, dict)
    await bucket.put("alice.hourly", (await bucket.get("alice.hourly")).value | {"restored_at": mesh.now.timestamp()})

    await real(*held[0])
    await mesh.advance()

    schedule = await only(mesh.client)
    assert (calls, schedule.runs, schedule.totals) == ([], [], {"ran": 0, "restored": 1})


async def test_a_run_that_has_begun_outlives_its_schedule(mesh):
    await mesh.client.set_schedule("slow", SLOW, every=HOUR)
    await mesh.advance(1.5 * HOUR)
    (run,) = (await only(mesh.client)).runs

    await mesh.client.remove_schedule("slow")
    await mesh.advance(3 * HOUR)

    assert (await mesh.client.get(run.task_id)).status == "completed"


async def test_a_template_is_filled_in_at_each_tick(mesh, calls):
    client = mesh.client
    await client.register_template(NOTE_TEMPLATE)
    await client.set_schedule("hourly", template="noting", parameters={"word": "${not.a.reference}"}, every=HOUR)
    await mesh.advance(1.5 * HOUR)
    assert (await only(client)).parameters == {"word": "${not.a.reference}"}
    await client.remove_template("noting")

    await mesh.advance(2 * HOUR)

    schedule = await only(client)
    assert ([word for _, word in calls], skips(schedule)) == (["${not.a.reference}"], [("refused", 2)])
    assert "no template 'noting'" in schedule.skips[0].message
    with pytest.raises(TaskyardError, match="no template 'noting'"):
        await client.run_schedule("hourly")


async def test_a_tick_whose_id_is_taken_is_refused(mesh, calls):
    tick = (await mesh.client.set_schedule("hourly", NOTE, every=HOUR)).next[0]
    await mesh.client.ask({"steps": [{"sleep": 0}]}, task_id=f"hourly-{tick:%Y%m%dT%H%M%SZ}")

    await mesh.advance(1.5 * HOUR)

    assert (skips(await only(mesh.client)), calls) == ([("refused", 1)], [])


async def test_no_listing_shows_a_secret(mesh, calls):
    client, login = mesh.client, {"capability": "log-in", "input": {"password": "${item}"}}
    await client.register_template(
        {"name": "login", "parameters": {"all": "array"}, "steps": [login | {"for_each": "${params.all}"}]}
    )
    replies = [
        await client.set_schedule(
            "a", {"steps": [{"task": {"steps": [login | {"for_each": ["s3cr3t-a"]}]}}]}, every=60
        ),
        await client.set_schedule("b", template="login", parameters={"all": ["s3cr3t-b"]}, every=60),
    ]
    await mesh.advance(90)
    await client.remove_template("login")
    await mesh.advance(60)
    replies += [await client.schedules(), await (await mesh.client_for("ops")).schedules(owner="*")]

    assert {word for _, word in calls} == {"s3cr3t-a", "s3cr3t-b"}
    assert b"s3cr3t" not in msgspec.json.encode(replies)
    assert replies[1].parameters == {"all": "[secret]"}


async def test_a_schedule_is_its_owner_s_and_has_its_rights(mesh, calls):
    guest, ops = await mesh.client_for("guest"), await mesh.client_for("ops")
    await guest.set_schedule("theirs", NOTE, every=HOUR)
    await mesh.client.set_schedule("mine", NOTE, every=HOUR)
    await mesh.advance(1.5 * HOUR)

    assert [each.name for each in await guest.schedules()] == ["theirs"]
    assert (await guest.get((await only(guest)).runs[0].task_id)).error.code == "denied"
    for act in (
        guest.schedules,
        guest.pause_schedule,
        guest.resume_schedule,
        guest.run_schedule,
        guest.remove_schedule,
    ):
        with pytest.raises(TaskyardError, match="guest has no schedule 'mine'"):
            await act("mine")
        with pytest.raises(TaskyardError, match="Only an operator"):
            await act("mine", owner="alice")
    assert [each.owner for each in await ops.schedules(owner="*")] == ["alice", "guest"]

    RemovedNames(mesh._settings.data).add("caller-alice")
    await mesh.advance(2 * HOUR)
    (stopped,) = await ops.schedules(owner="alice")
    assert (stopped.paused, skips(stopped), len(calls)) == (True, [("removed", 1), ("paused", 1)], 1)
    with pytest.raises(TaskyardError, match="alice was removed"):
        await ops.run_schedule("mine", owner="alice")


async def test_what_cannot_run_is_refused_when_it_is_set(mesh, monkeypatch):
    client = mesh.client
    await client.register_template(NOTE_TEMPLATE)
    cases = [
        ({"name": "a.b"}, "cannot name a schedule"),
        ({"every": None}, "either cron or every, and has neither"),
        ({"every": None, "cron": "0 0 30 2 *"}, "never fires"),
        ({"overlap": "queue"}, "overlap"),
        ({"task": None}, "either a task or a template, and has neither"),
        ({"template": "noting"}, "and has both"),
        ({"parameters": {"word": "x"}}, "only a template"),
        ({"task": " "}, "empty text"),
        ({"task": '{"steps": ['}, "not valid JSON"),
        ({"task": NOTE | {"taskId": "fixed"}}, "task.task_id"),
        ({"task": {"retry_of": "old"}}, "task.retry_of"),
        ({"task": NOTE | {"labels": {"schedule": "other"}}}, "task.labels"),
        ({"task": NOTE | {"labels": dict.fromkeys("abcdefghijklmnop", "x")}}, "labels"),
        ({"task": {"steps": [{"capability": "ntoe"}]}}, "no tool offers 'ntoe'. Did you mean 'note'"),
        ({"task": {"steps": [{"capability": "note", "input": {"word": []}}]}}, r"task.steps\[0\].input"),
        ({"task": {"steps": [{"capability": "note", "input": {"word": "x" * 140_000}}]}}, "limit is 131,072"),
        ({"task": None, "template": "notting"}, "Did you mean 'noting'"),
        ({"task": None, "template": "noting"}, "needs a value for: word"),
        ({"task": None, "template": "noting", "parameters": {"word": 3}}, "must be of type string"),
    ]
    for changes, cause in cases:
        with pytest.raises(TaskyardError, match=cause):
            await client.set_schedule(**{"name": "job", "task": NOTE, "every": HOUR} | changes)
    assert await client.schedules() == []

    monkeypatch.setattr(store, "MOST_OF_A_CALLER", 1)
    for _ in range(2):
        await client.set_schedule("job", "Write a note", every=HOUR)
    with pytest.raises(TaskyardError, match="which is the limit"):
        await client.set_schedule("another", NOTE, every=HOUR)
