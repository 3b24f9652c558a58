"""Erasure and retention in the audit: the chain still verifies, and any other change is still found."""

import json

import pytest

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import erasure
from taskyard.contract.messages.erasure import AuditErasure, FindRequest, SurveyRequest
from taskyard.contract.messages.listing import ExpiredRequest, ExpiredTask
from taskyard_auditor import times
from taskyard_auditor.chain.remains import Remains
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.query import erasure as query
from taskyard_auditor.query import export, tasks
from taskyard_auditor.query.messages import Query
from taskyard_auditor.storage import erasing, retention
from tests.unit.auditor.documented import verify_as_documented
from tests.unit.auditor.journal import Run, message

DAY = 86400 * 10**6


def erase(store, task_id, owner):
    store.link_runs()
    runs = query.find(store.engine, FindRequest(owner=owner, task_id=task_id, before=1e10)).runs
    count = erasing.erase(store, AuditErasure(runs=runs, by="ops"))
    erasing.Compactor(store).compact()
    return count


def expire(store, *runs):
    deleted = [ExpiredTask(caller=run.caller, task_id=run.task_id, run=run.run) for run in runs]
    tasks.expired(store.engine, store.folder, ExpiredRequest(before=0, deleted=deleted))


@pytest.fixture
def verdicts(audit, tmp_path):
    """What `verify` says of the database, and of its export."""

    def verify():
        (tmp_path / "export").write_text(audit("export").out, "utf-8")
        return [audit("verify").out, audit("verify", tmp_path / "export").out]

    return verify


@pytest.fixture
def skip_days(monkeypatch):
    def skip(days):
        then = times.now() + days * DAY
        monkeypatch.setattr(times, "now", lambda: then)

    return skip


def test_an_expired_task_is_erased_once_and_the_chain_verifies(filled, verdicts, sql):
    expire(filled, Run("b", "bob", minute=1))

    assert [erase(filled, "b", "bob"), erase(filled, "b", "bob"), erase(filled, "a", "alice")] == [1, 0, 1]

    assert all(said.startswith("Verified 23 events") for said in verdicts())
    kept = [json.loads(body)["data"] for (body,) in sql("SELECT body FROM events WHERE task_id = 'b'")]
    assert kept[4:] == [
        {"step": "pay", "attempt": 1, "tool": "echo", "agent": "billing"},
        {"step": "pay", "attempt": 1, "tool": "echo", "success": True},
        {"status": "completed", "spent": {"usd": 0, "seconds": 0, "steps": 0, "tokens": 0}},
        {"by": "ops", "run": Run("b", "bob", minute=1).run, "events": 7},
    ]


def test_no_byte_of_the_content_stays_in_the_files(store, sql):
    store.seal([message(run.start(f"Zq{run.task_id} " * 9)) for run in (Run(str(n)) for n in range(300))])
    store.seal([message((run := Run("x")).start("Hidden words " * 2000) + run.finish())])
    # An earlier release left old copies of its rows in free pages.
    sql("PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT body FROM events; DROP TABLE old")

    erase(store, "x", "alice")

    assert not [path for path in store.folder.path.glob("audit.db*") if b"Hidden" in path.read_bytes()]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ("body = json_set(body, '$.data', json('{}')) WHERE position = 5", "Event 5, in block 1, does not match"),
        ("body = replace(body, '\"ops\"', '\"eve\"') WHERE position = 11", "Event 11 was changed"),
        ("body = replace(body, '\"ops\"', '\"eve\"') WHERE position = 22", "Event 22, in block 4, does not match"),
        ("body = replace(body, '-1.22.', '-1.21.') WHERE position = 8", "Event 8 was changed"),
        ("hash = (SELECT hash FROM events WHERE position = 3) WHERE position = 9", "Event 9 was changed"),
        ("body = (SELECT body FROM events WHERE position = 12) WHERE position = 5", "Event 5 was changed"),
    ],
    ids=["blanked", "remains", "record", "other record", "hash", "borrowed proof"],
)
def test_a_change_that_is_no_recorded_erasure_is_found(filled, verdicts, sql, change, found):
    erase(filled, "b", "bob")

    sql(f"UPDATE events SET {change}")

    assert all(found in said for said in verdicts())


def test_erased_events_need_their_record(filled, verdicts, sql):
    head = filled.head
    erase(filled, "b", "bob")

    sql("DELETE FROM events WHERE position = 22; DELETE FROM blocks WHERE position = 22")
    sql(f"UPDATE head SET seal = '{head.text}'")
    filled.folder.write_head(head)

    assert all("the record of that, event 22, is gone" in said for said in verdicts())


def test_an_erasure_does_not_cover_up_a_change(filled, sql):
    sql("UPDATE events SET body = replace(body, '\"ops\"', '\"eve\"') WHERE position = 11")

    with pytest.raises(BrokenError, match="Event 11 does not match"):
        erase(filled, "b", "bob")


def test_an_export_that_an_erasure_overtakes_says_so(filled, monkeypatch):
    monkeypatch.setattr(export, "_SCAN_ROWS", 7)
    first = export.read_page(filled.engine, filled.folder, Query())
    erase(filled, "b", "bob")

    with pytest.raises(TaskyardError, match="erased while the audit was being read"):
        export.read_page(filled.engine, filled.folder, Query(cursor=first.cursor))


def test_a_workflow_s_keys_and_unknown_fields_are_not_kept():
    remains = Remains()
    steps = ["pay", "pay[2].undo", "flow.refund:o-17", "flow.refund:o-18", "flow.refund:o-17.undo"]
    bodies = (json.dumps({"type": "x", "salt": "1", "data": {"step": step, "new": 1, "by": [1]}}) for step in steps)

    kept = [json.loads(remains.of(body)) for body in bodies]

    shown = ["pay", "pay[2].undo", "flow.#1", "flow.#2", "flow.#1.undo"]
    assert kept == [{"type": "x", "data": {"step": step}} for step in shown]


def test_a_long_run_is_surveyed_in_pages(store, monkeypatch):
    monkeypatch.setattr(query, "_EVENTS", 5)
    run = Run("long")
    store.seal([message(run.start() + [event for n in range(6) for event in run.step(f"s{n}")] + run.finish())])
    claims, cursor = [], ""
    while cursor is not None:
        request = SurveyRequest(run=erasure.Run(caller="alice", task_id="long", run=run.run), cursor=cursor)
        page = query.survey(store.engine, request)
        claims, cursor = claims + page.claims, page.cursor

    assert len(set(claims)) == len(claims) == 6


def test_a_run_is_surveyed_however_many_share_its_id_or_retry_it(store):
    runs = [Run("nightly", minute=minute) for minute in range(250)]
    store.seal([message(run.start(thread_id="reports")) for run in runs])
    store.seal([message(Run(f"again{n}", minute=300 + n).start(retry_of="nightly")) for n in range(250)])
    store.link_runs()

    found = query.survey(
        store.engine, SurveyRequest(run=erasure.Run(caller="alice", task_id="nightly", run=runs[-1].run))
    )

    assert (found.thread_id, [why for why, _ in found.related].count("retry")) == ("reports", 250)


@pytest.fixture
def aged(store, skip_days):
    """Two expired tasks in three old blocks, and the end of the second in a new one."""
    first, second = Run("a"), Run("b", "bob")
    store.seal([message(first.whole())])
    erase(store, "a", "alice")
    store.seal([message(second.start())])
    skip_days(20)
    store.seal([message(second.step() + second.finish())])
    skip_days(20)
    expire(store, first)
    assert retention.cut(store, 30) == (0, ("bob", "b"))
    expire(store, second)
    return store


def test_the_retention_cuts_old_blocks_and_the_chain_verifies(aged, verdicts, sql):
    assert [retention.cut(aged, 30).events for _ in range(2)] == [10, 0]

    assert sql("SELECT min(position), max(position) FROM events") == [(11, 16)]
    assert sql("SELECT DISTINCT task_id FROM links") == [('"b"',)]
    assert erase(aged, "b", "bob") == 1
    assert all(said.startswith("Verified 7 events") for said in verdicts())


def test_the_formats_of_a_cut_and_of_an_erased_event_are_as_documented(aged, folder, audit):
    retention.cut(aged, 30)
    erase(aged, "b", "bob")
    export = audit("export").out

    assert '"auditcut"' in export
    assert '"auditerased"' in export
    assert verify_as_documented(export, folder.public_key.read_bytes()).position == 17


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM events WHERE position <= 15; DELETE FROM blocks WHERE position <= 15",
        "DELETE FROM cut",
        "UPDATE cut SET seal = replace(seal, '.cut.3.10.', '.cut.4.15.'); DELETE FROM events WHERE position <= 15",
        "UPDATE cut SET seal = (SELECT min(seal) FROM blocks); DELETE FROM events WHERE position <= 15",
    ],
)
def test_a_cut_that_is_no_recorded_retention_is_found(aged, verdicts, sql, change):
    retention.cut(aged, 30)

    sql(change)

    assert all(said.startswith("Not verified") for said in verdicts())


def test_the_retention_does_not_cut_away_a_change(aged, sql):
    sql("UPDATE events SET body = replace(body, 'Refund', 'Pay') WHERE position = 9")

    with pytest.raises(BrokenError, match="Event 9"):
        retention.cut(aged, 30)
