import base64
import contextlib
import json
import shutil
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard_auditor.chain.seals import BrokenError
from taskyard_auditor.storage import database, migrations, schema
from taskyard_auditor.storage.store import Store
from tests.unit.auditor.journal import Run, message


def test_an_event_that_comes_again_is_stored_once_and_makes_no_block(store, sql):
    events = Run("a").whole()
    store.seal([message(events[:3]), message(events[:3]), message(events[2:])])
    store.seal([message(events)])
    assert sql("SELECT id FROM events ORDER BY position") == [(event.id,) for event in events]
    assert sql("SELECT count(*) FROM blocks") == [(1,)]


def test_an_event_of_a_later_release_is_kept_verbatim(store, sql, audit):
    event = '{"id":"x", "type":"taskyard.dream","time":"2030-01-01T00:00:00+02:00","n":1.10,"data":{"tool":[7]}}'
    store.seal([message(f"[{event}]".encode())])
    assert sql("SELECT body, tool FROM events") == [(event, None)]
    assert audit("verify").code == 0


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"not json",
        b'{"id":"x"}',
        b"[1]",
        b'[{"id":"x","type":"t","time":"2030-01-01T00:00:00Z","data":"\xff"}]',
        b'[{"id":"x","type":"t","time":"2030-01-01T00:00:00Z","data":"a\nb"}]',
        b'[{"id":"x","type":"t","time":"0001-01-01T00:00:00+10:00"}]',
        b'[{"id":"x","type":"\\ud800","time":"2030-01-01T00:00:00Z"}]',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_message_that_cannot_be_read_is_sealed_once_with_its_bytes(store, sql, audit, body):
    store.seal([message(body), message(Run("a").whole())])
    store.seal([message(body)])
    [(kept,)] = sql("SELECT body FROM events WHERE type = 'taskyard.audit.unreadable'")
    assert base64.b64decode(json.loads(kept)["data"]["body_base64"]) == body
    assert "Verified 8 events" in audit("verify").out


def test_good_events_beside_a_bad_one_are_stored(store, sql):
    store.seal([message(b"[7," + encode(Run("a").start())[1:])])
    assert sql("SELECT type FROM events") == [("taskyard.start",), ("taskyard.plan",), ("taskyard.audit.unreadable",)]


def test_only_the_owner_can_read_the_key_and_the_events(filled, folder):
    assert [path.stat().st_mode & 0o777 for path in (folder.private_key, folder.database)] == [0o600, 0o600]


def test_a_crash_between_commit_and_head_is_no_fault(filled, folder, audit):
    before = folder.head.read_text()
    filled.seal([message(Run("d").whole())])
    after = folder.head.read_text()
    filled.close()
    folder.head.write_text(before)
    assert audit("verify").code == 0
    Store(folder).close()
    assert folder.head.read_text() == after


def test_a_head_that_could_not_be_written_is_written_when_the_batch_is_repeated(filled, folder, audit):
    batch = [message(Run("d").whole())]
    obstacle = folder.head
    obstacle.unlink()
    obstacle.mkdir()
    with pytest.raises(IsADirectoryError):
        filled.seal(batch)
    obstacle.rmdir()
    filled.seal(batch)
    assert folder.read_head().position == 28
    assert "Verified 28 events in 4 blocks" in audit("verify").out


@pytest.mark.parametrize("damage", ["cut", "older copy", "no database", "no head"])
def test_the_auditor_does_not_seal_over_a_lost_tail(filled, folder, sql, audit, tmp_path, damage):
    filled.close()
    older = shutil.copy(folder.database, tmp_path / "older.db")
    with contextlib.closing(Store(folder)) as store:
        store.seal([message(Run("d").whole())])
    {
        "cut": lambda: sql("DELETE FROM events WHERE position > 25"),
        "older copy": lambda: shutil.copy(older, folder.database),
        "no database": folder.database.unlink,
        "no head": folder.head.unlink,
    }[damage]()
    kept = folder.read_head()
    with pytest.raises(BrokenError, match=r"cut off after event .* start a new chain"):
        Store(folder)
    assert folder.read_head() == kept
    verified = audit("verify")
    assert verified.code == 2
    assert "cut off after event" in verified.out


def test_a_database_put_back_under_a_running_auditor_does_not_move_the_head(filled, folder, sql):
    [(old_head,)] = sql("SELECT seal FROM head")
    filled.seal([message(Run("d").whole())])
    sql("DELETE FROM events WHERE position > 21; DELETE FROM blocks WHERE position > 21")
    sql(f"UPDATE head SET seal = '{old_head}'")
    with pytest.raises(BrokenError, match="cut off after event 21"):
        filled.seal([message(Run("e").start())])
    assert folder.read_head().position == 28


def test_a_lost_key_is_not_replaced(filled, folder):
    folder.private_key.unlink()
    with pytest.raises(TaskyardError, match=r"audit\.key is gone"):
        Store(folder)
    assert folder.public_key.exists()


def test_a_database_of_a_later_release_is_left_alone(filled, folder, sql):
    sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(TaskyardError, match="Use the release that wrote it"):
        Store(folder)


def test_the_created_schema_equals_the_migrated_one(store, sql, tmp_path):
    layout = "SELECT name, sql FROM sqlite_master ORDER BY name"
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'migrated.db'}")
    with engine.begin() as connection:
        database.upgrade(connection)
        for statement in (layout, "SELECT * FROM alembic_version"):
            assert [tuple(row) for row in connection.exec_driver_sql(statement)] == sql(statement)
    engine.dispose()
    scripts = ScriptDirectory(migrations.__path__[0]).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == schema.REVISIONS


def test_starting_imports_neither_alembic_nor_the_postgres_driver(folder):
    program = """
import pathlib, sys
from taskyard_auditor.service import AuditFolder, Store
for _ in range(2):
    Store(AuditFolder(pathlib.Path(sys.argv[1]))).close()
sys.exit("alembic" in sys.modules or "psycopg" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program, folder.path]).returncode == 0
