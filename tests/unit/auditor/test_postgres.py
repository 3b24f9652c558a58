"""The store and the command on a real PostgreSQL."""

import contextlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages.listing import ExpiredRequest, ListRequest
from taskyard.security.keys import AUDIT_KEY, create_key, write_whole
from taskyard_auditor import times
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.query import tasks
from taskyard_auditor.storage import database, retention, schema
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import SETTING, PostgresServer
from taskyard_auditor.storage.store import Store
from tests.mesh import eventually_sync
from tests.postgres import PASSWORD, running_postgres, sql
from tests.unit.auditor.journal import NOON, Run, message
from tests.unit.auditor.test_erasure import erase, expire


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def url(postgres, audit, monkeypatch) -> str:
    url = postgres.new_database()
    monkeypatch.setenv(SETTING, url.replace("postgresql:", "postgres:"))
    return url


@pytest.fixture
def replica(url, folder, tmp_path):
    """Opens a store: on the command's folder, or by name on one of its own with a copy of the key."""
    create_key(folder.private_key)
    with contextlib.ExitStack() as stack:

        def start(name: str | None = None, patience: float = 30) -> Store:
            own = AuditFolder(tmp_path / name if name else folder.path, PostgresServer(url, patience))
            write_whole(own.private_key, folder.private_key.read_bytes())
            return stack.enter_context(contextlib.closing(Store(own)))

        yield start


def whole(task_id: str, **options):
    return [message(Run(task_id, **options).whole())]


def test_replicas_that_start_and_seal_at_once_store_each_event_once(replica, audit, tmp_path):
    together = threading.Barrier(4)

    def work(name: str | None) -> Store:
        together.wait()
        store = replica(name)
        for number in range(20):
            store.seal(whole(str(number)))
        return store

    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(work, [None, None, "b", "c"]))
    for store in stores:
        store.seal([])
        assert store.folder.read_head().position == 140
    assert "Verified 140 events in 20 blocks" in audit("verify").out
    (tmp_path / "audit.jsonl").write_text(audit("export").out, "utf-8")
    assert "Verified 140 events" in audit("verify", "audit.jsonl").out
    assert len(audit("export", "--task", "3", "--tool", "refund", "--since", "2026-03-01").out.splitlines()) == 3


def test_a_replica_with_another_key_or_none_is_refused_even_before_the_first_event(replica, url, tmp_path):
    replica()
    other = AuditFolder(tmp_path / "other", PostgresServer(url, 30))
    with pytest.raises(TaskyardError, match=r"no key at .* Replicas share one key"):
        Store(other)
    create_key(other.path / AUDIT_KEY)
    with pytest.raises(TaskyardError, match=r"is signed by the key .* Replicas share one key"):
        Store(other)
    assert replica("other").head.position == 0


def test_a_replica_that_only_followed_notices_a_database_that_was_put_back(replica, url, audit):
    follower, writer = replica(), replica("writer")
    writer.seal(whole("a"))
    [(old_head,)] = sql(url, "SELECT seal FROM head")
    writer.seal(whole("b"))
    follower.seal([])
    sql(url, "DELETE FROM events WHERE position > 7; DELETE FROM blocks WHERE position > 7")
    sql(url, f"UPDATE head SET seal = '{old_head}'")
    for refused in (lambda: follower.seal(whole("c")), replica):
        with pytest.raises(BrokenError, match="cut off after event 7"):
            refused()
    assert "cut off after event 7" in audit("verify").out


@pytest.mark.parametrize(
    ("change", "position"),
    [
        ("UPDATE events SET body = replace(body, 'ops', 'eve') WHERE position = 4", 4),
        ("UPDATE events SET caller = 'eve' WHERE position = 5", 5),
        ("DELETE FROM events WHERE position = 3", 3),
        ("DELETE FROM events WHERE position > 5", 6),
        (
            "UPDATE events SET position = -position WHERE position IN (2, 3);"
            "UPDATE events SET position = 5 + position WHERE position < 0",
            2,
        ),
    ],
)
def test_verify_names_what_was_changed(replica, url, audit, change, position):
    replica().seal(whole("a"))
    sql(url, change)
    verified = audit("verify", "--json")
    assert (verified.code, json.loads(verified.out)["position"]) == (2, position)


@pytest.mark.parametrize("statement", ["SELECT 1", "COPY blocks FROM STDIN"], ids=["between statements", "in one"])
def test_a_replica_that_falls_silent_loses_the_lock(replica, audit, statement):
    other, silent = replica(patience=1), replica("silent", patience=1 if statement == "SELECT 1" else 600)

    def sealed() -> bool:
        with contextlib.suppress(database.DatabaseDownError):
            other.seal(whole("a"))
        return other.head.position == 7

    with silent.engine.connect() as connection:
        silent.folder.server.lock(connection)
        connection.connection.driver_connection.pgconn.exec_(statement.encode())
        eventually_sync(sealed)
        connection.invalidate()
    assert "Verified 7 events" in audit("verify").out


def test_text_that_postgresql_cannot_hold_is_sealed_listed_and_expired(replica, audit):
    store = replica()
    odd = Run("a\0b\\N\t😀", minute=1)
    long_caller = "".join(chr(0x4E00 + number * 7919 % 20000) for number in range(4000))
    store.seal([message(odd.start("x\0y") + odd.step("\0", "\0") + odd.finish()), *whole("c", caller=long_caller)])
    store.seal([message(b'[{"id":"x","type":"t","time":"2030-01-01T00:00:00Z","data":"\0"}]')])
    assert "Verified 15 events" in audit("verify").out
    assert json.loads(audit("export").out.partition("\n")[0])["data"]["text"] == "x\0y"
    first = tasks.list_tasks(store.engine, ListRequest(limit=1))
    second = tasks.list_tasks(store.engine, ListRequest(limit=1, cursor=first.cursor))
    assert [task.task_id for task in first.tasks + second.tasks] == [odd.task_id, "c"]
    assert tasks.list_tasks(store.engine, ListRequest(owner="\0")).tasks == []
    later = NOON.timestamp() + 3600
    old = tasks.expired(store.engine, store.folder, ExpiredRequest(before=later)).tasks
    assert [task.task_id for task in old] == ["c", odd.task_id]
    assert tasks.expired(store.engine, store.folder, ExpiredRequest(before=later, deleted=old)).tasks == []


def test_unfinished_tasks_are_named_in_pages_and_a_lost_one_is_dropped(replica, monkeypatch):
    monkeypatch.setattr(tasks, "_EXPIRED_TASKS", 1)
    store, later = replica(), NOON.timestamp() + 3600
    store.seal([message(Run(name).start()) for name in "ab"])

    first = tasks.expired(store.engine, store.folder, ExpiredRequest(before=later))
    second = tasks.expired(store.engine, store.folder, ExpiredRequest(before=later, cursor=first.cursor))
    third = tasks.expired(store.engine, store.folder, ExpiredRequest(before=later, lost=first.unfinished))

    assert sorted(task.task_id for task in first.unfinished + second.unfinished) == ["a", "b"]
    assert third.unfinished == second.unfinished


def test_the_created_schema_equals_the_migrated_one(replica, url, postgres):
    replica()
    migrated = postgres.new_database()
    engine = PostgresServer(migrated, 30).engine()
    with engine.begin() as connection:
        database.upgrade(connection)
        assert "events" in sa.inspect(connection).get_table_names()
    engine.dispose()
    for layout in (
        "SELECT table_name, column_name, data_type, is_nullable, column_default FROM information_schema.columns"
        " WHERE table_schema = 'public' ORDER BY 1, ordinal_position",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1",
        "SELECT * FROM alembic_version",
    ):
        assert sql(url, layout) == sql(migrated, layout)


def test_a_database_that_waiting_would_not_mend_is_refused(postgres, url, tmp_path):
    for wrong, reason in [
        (url.replace(PASSWORD, f"{PASSWORD}2"), "authentication failed"),
        (f"{url}x", "does not exist"),
        (postgres.new_database("LATIN1"), "UTF8"),
    ]:
        with pytest.raises(TaskyardError, match=reason) as refused:
            Store(AuditFolder(tmp_path, PostgresServer(wrong, 30)))
        assert not isinstance(refused.value, database.DatabaseDownError)
        assert PASSWORD not in refused.value.message


@pytest.mark.parametrize("password", ["se@cret", "se/cret", "1/cret", "se%cret", "se?cret", "%ffcret"])
def test_a_url_that_cannot_be_read_is_not_quoted(password):
    with pytest.raises(TaskyardError, match="Percent-encode") as refused:
        PostgresServer(f"postgresql://me:{password}@127.0.0.1/audit", 30)
    assert "cret" not in refused.value.message


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(TaskyardError, match=r"taskyard\[postgres\]"):
        PostgresServer("postgresql://127.0.0.1/audit", 30)


def test_one_replica_erases_and_cuts_while_another_goes_on(replica, audit, url, monkeypatch):
    first, second = replica(), replica("second")
    old, hidden = Run("old"), Run("hidden")
    second.seal([message(old.whole())])
    later = times.now() + 40 * 86400 * 10**6
    monkeypatch.setattr(times, "now", lambda: later)
    first.seal([message(hidden.start("Hidden words") + hidden.step() + hidden.finish())])

    assert erase(first, "hidden", "alice") == 1
    expire(first, old, hidden)
    assert retention.cut(first, 30).events == 7
    second.seal(whole("new"))

    assert erase(second, "hidden", "alice") == 0
    assert audit("verify").out.startswith("Verified 16 events")
    assert [table for table in schema.metadata.tables if "Hidden" in repr(sql(url, f"SELECT * FROM {table}"))] == []
