"""`list` with filters. Each test runs on SQLite and on PostgreSQL, and expects the same."""

import contextlib
import random

import pytest
import sqlalchemy as sa

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.listing import ExpiredRequest, ListRequest
from taskyard.contract.result import PlanStep
from taskyard.journal import facts
from taskyard_auditor import times
from taskyard_auditor.query import tasks
from taskyard_auditor.storage import database, schema
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import PostgresServer
from taskyard_auditor.storage.search import bitmaps, finding, index
from taskyard_auditor.storage.store import Store
from tests.postgres import running_postgres
from tests.unit.auditor.journal import NOON, Run, message


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def folder(request, tmp_path):
    if request.param == "sqlite":
        return AuditFolder(tmp_path)
    return AuditFolder(tmp_path, PostgresServer(request.getfixturevalue("postgres").new_database(), 30))


@pytest.fixture
def small_segments(monkeypatch):
    """So that a few tasks fill many."""
    for module in (bitmaps, index):
        monkeypatch.setattr(module, "SEGMENT_TASKS", 8)
    monkeypatch.setattr(finding, "_FIRST_SEGMENTS", 2)


def rows(store, **request):
    found, cursor = [], ""
    while cursor is not None:
        page = tasks.list_tasks(store.engine, ListRequest(cursor=cursor, **request))
        found, cursor = found + page.tasks, page.cursor
    return found


def listed(store, **request):
    return [row.task_id for row in rows(store, **request)]


def table(store, of):
    with store.engine.connect() as connection:
        return connection.execute(sa.select(of)).all()


def step(capability, **input):
    return PlanStep(capability, capability, input, [])


TEXTS = [
    "50% off for C-4",
    "50 items at 10% for C-5 and B-4",
    "rename a_b, not axb",
    "a b",
    'say "hello" to O\'Brien; DROP TABLE tasks--',
    "cats OR dogs NEAR(x) col:umn",
    "back\\slash star* (paid $20)",
    "Straße ΟΔΟΣ İstanbul ISPARTA Café Ørsted Łódź Đặng",
    "Вернуть ДЕНЬГИ",
    "请给客户退款两百元",
    "客人退出的付款",
    "ขอคืนเงินลูกค้า",
    "किताब भेजो",
    "कातिब",
    "mail bob@example.com \uff26\uff35\uff2c\uff2c 👍🏽",
    "nul\0inside",
]
FINDS = {
    "50%": [0],
    "%": [0, 1],
    "50": [0, 1],
    "c-4": [0],
    "C-4 OFF": [0],
    "a_b": [2],
    "_": [2],
    "a%b": [],
    "ren": [],
    "ren*": [],
    '"hello"': [4],
    '"say': [],
    "o\u2019brien": [4],
    "tasks--": [4],
    "' OR 1=1 --": [],
    "or": [5],
    "cats OR mice": [],
    "NEAR(": [5],
    "col:umn": [5],
    "-cats": [],
    "\\": [6],
    "*": [6],
    "$20": [6],
    "STRASSE οδός istanbul \u0131sparta CAFE\u0301": [7],
    "orsted LODZ dang": [7],
    "деньги вернуть": [8],
    "退款": [9],
    "客": [9, 10],
    "คืนเงิน": [11],
    "किताब": [12],
    "example.com": [14],
    "BOB@EXAMPLE.COM full 👍": [14],
    "nul\0inside": [15],
}


def test_text_stays_text_in_any_script_and_letter_case(store):
    store.seal([message(Run(f"t{number}", minute=number).start(text)) for number, text in enumerate(TEXTS)])

    found = {query: [int(name[1:]) for name in listed(store, text=query, order="oldest")] for query in FINDS}

    assert found == FINDS
    assert all(f"t{number}" in listed(store, text=text) for number, text in enumerate(TEXTS))
    with pytest.raises(TaskyardError, match="text is blank"):
        listed(store, text=" \u200b")


def test_long_texts_are_found_by_their_last_word_and_large_inputs_by_their_first(store, monkeypatch):
    monkeypatch.setattr(index, "_MOST_UNWRITTEN", 100)
    text, body = " ".join(f"w{number}" for number in range(300)), "first " + "x " * 995 + "halfway last"
    store.seal([message(Run(name).start(text, [step("mail", body=body)])) for name in "abc"])

    assert sorted(listed(store, text="w0 w299 first", status="running")) == ["a", "b", "c"]
    assert listed(store, text="half") == listed(store, text="last") == []


def test_a_row_has_a_title_labels_an_error_and_a_parent_and_each_finds_it(store):
    inner = {"steps": [{"id": "a", "capability": "send-email"}, {"id": "b", "wait": {"signal": "read"}}]}
    steps = [step("find-orders", customer="C-4", password="[secret]"), PlanStep("sub", None, {}, [], task=inner)]
    failed, child = Run("order-1"), Run("order-10", minute=1)
    parent = facts.Parent(task_id="order-1", step="sub", depth=1)
    store.seal([message(failed.start(None, steps, labels={"customer": "C-4", "a=b": ""})[::-1])])
    store.seal([message(failed.step(tool="shop-search") + failed.finish("failed", Error("no_data", "No parcel.")))])
    store.seal([message(child.start(None, template="late-fees", parent=parent, labels={"a": "b="}))])

    assert [(row.title, row.labels, row.error, row.parent, row.parent_id) for row in rows(store)] == [
        ("late-fees", {"a": "b="}, None, "order-1", "order-1"),
        (
            "find-orders, send-email, wait for read",
            {"customer": "C-4", "a=b": ""},
            Error("no_data", "No parcel."),
            None,
            None,
        ),
    ]
    for text in ("order-1", "c-4", "parcel", "no_data", "send-email"):
        assert listed(store, text=text) == ["order-1"]
    for capability in ("find-orders", "Find Orders", "shop-search", "send-email"):
        assert listed(store, capability=capability) == ["order-1"]
    assert listed(store, labels={"a=b": ""}) == ["order-1"]
    assert listed(store, parent="order-1") == listed(store, text="late-fees") == ["order-10"]
    assert listed(store, labels={"customer": "c-4"}) == listed(store, capability="find") == []
    assert listed(store, text="secret") == listed(store, text="[secret]") == []


def test_any_filters_give_what_a_scan_gives_in_both_orders_however_late_events_come(store, small_segments):
    chance, made, events = random.Random(7), [], []
    for number in range(150):
        run = Run(f"t{number}", chance.choice(["alice", "bob"]), minute=number // 3)
        word, tier, tool = chance.choice(["red", "blue", "red blue"]), chance.choice("aab"), chance.choice("xxxy")
        status = chance.choice(["completed", "completed", "failed", "running", "waiting"])
        own = run.start(word, [step(tool)], labels={"tier": tier}) + run.require("pay")
        own += [] if status == "waiting" else run.decide("pay") if status == "running" else run.finish(status)
        events += [(number + chance.expovariate(0.1), event) for event in own]
        made.append((run, word, tier, tool, status))
    events = [event for _, event in sorted(events, key=lambda pair: pair[0])]
    for first in range(0, len(events), 40):
        store.seal([message(events[first : first + 40])])
    made.sort(key=lambda task: (task[0].time, task[0].run))

    def at(minute):
        return f"2026-03-01T12:{minute:02}:00Z"

    for _ in range(40):
        since, until = chance.randrange(30), chance.randrange(20, 55)
        every = {"owner": "bob", "text": "blue", "labels": {"tier": "a"}, "capability": chance.choice("xy")}
        every |= {"status": chance.choice(["failed", "running", "waiting"]), "since": at(since), "until": at(until)}
        every |= {"active_since": at(40)}
        asked = {name: every[name] for name in chance.sample(sorted(every), chance.randrange(4))}
        expected = []
        for run, word, tier, tool, status in made:
            minute = (run.time - NOON).seconds // 60
            passes = {"owner": run.caller == "bob", "text": "blue" in word, "labels": tier == "a"}
            passes |= {"capability": tool == every["capability"], "status": status == every["status"]}
            passes |= {"since": minute >= since, "until": minute < until}
            passes |= {"active_since": minute >= 40 or status in ("running", "waiting")}
            expected += [run.task_id] * all(passes[name] for name in asked)
        limit = chance.choice([7, 20, 500])
        assert listed(store, **asked, limit=limit, order="oldest") == expected, asked
        assert listed(store, **asked, limit=limit) == expected[::-1], asked


def test_an_erased_task_keeps_only_its_id_caller_status_and_times(store):
    gone, kept = Run("gone"), Run("kept", minute=1)
    store.seal([message(kept.start("Refund Bo", labels={"tier": "gold"}))])
    before = {row.term for row in table(store, schema.search_terms)}
    events = gone.start("Refund Ada Lovelace", labels={"tier": "gold", "name": "Ada"})
    store.seal([message(events + gone.finish("failed", Error("no_data", "Ada has no account.")))])

    for _ in range(2):
        with database.writing(store.engine, store.folder) as connection:
            index.erase(connection, [gone.run, "unknown"])

    [row] = rows(store, text="gone", owner="alice", status="failed")
    assert (row.title, row.text, row.labels, row.error) == ("gone", None, {}, None)
    assert listed(store, text="refund") == listed(store, labels={"tier": "gold"}) == ["kept"]
    assert len({row.term for row in table(store, schema.search_terms)} - before) == 2
    assert "Ada" not in repr([table(store, schema.tasks), table(store, schema.listings)])


def test_expired_tasks_leave_nothing_in_the_index(store, small_segments):
    store.seal([message(Run(f"t{number}", minute=number).whole()) for number in range(20)])

    def expire(minute):
        request = ExpiredRequest(before=NOON.timestamp() + minute * 60)
        request.deleted = tasks.expired(store.engine, store.folder, request).tasks
        tasks.expired(store.engine, store.folder, request)

    expire(10)
    assert listed(store, text="refund", order="oldest") == [f"t{number}" for number in range(10, 20)]
    expire(20)
    assert [table(store, each) for each in (schema.listings, schema.search_terms, schema.search_segments)] == [[]] * 3
    store.seal([message(Run("new", minute=30).whole())])
    assert listed(store, text="refund") == ["new"]


def test_a_migration_indexes_the_tasks_that_are_stored(folder, monkeypatch):
    monkeypatch.setattr(index, "_CATCH_UP_EVENTS", 4)
    with contextlib.closing(Store(folder)) as store:
        run = Run("steps", minute=1)
        store.seal([message(Run("text").whole()), message(b"unreadable")])
        store.seal([message(run.start(None, labels={"a": "b"}) + run.finish("failed", Error("timeout", "Late.")))])
        before = rows(store)
        with store.engine.begin() as connection:
            for each in set(schema.metadata.sorted_tables) - set(schema.tables_at("2")):
                each.drop(connection)
            connection.execute(sa.text("UPDATE alembic_version SET version_num = '2'"))

    with contextlib.closing(Store(folder)) as store:
        assert rows(store) == rows(store, capability="refund", since=times.rfc3339(0)) == before
        assert listed(store, labels={"a": "b"}, text="late", status="failed") == ["steps"]


def test_what_a_replica_of_an_earlier_release_seals_is_indexed_by_the_others(postgres, tmp_path, monkeypatch):
    folder, run = AuditFolder(tmp_path, PostgresServer(postgres.new_database(), 30)), Run("a")
    with contextlib.closing(Store(folder)) as store:
        store.seal([message(run.start())])
        with monkeypatch.context() as earlier:
            earlier.setattr(index, "add", lambda *_: None)
            store.seal([message(run.require("pay")), message(Run("b").whole())])

        store.seal([])

        assert (listed(store, status="waiting"), listed(store, status="completed", text="refund")) == (["a"], ["b"])
