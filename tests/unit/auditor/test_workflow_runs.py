"""The table of open workflow runs, on SQLite and PostgreSQL."""

import contextlib
import io
from zipfile import ZipFile

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from taskyard.config.settings import load_settings
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages.runs import RunsRequest
from taskyard.journal import facts
from taskyard.security.keys import create_key
from taskyard_auditor.chain.records import read_message
from taskyard_auditor.commands import backup
from taskyard_auditor.query.workflows import list_runs
from taskyard_auditor.storage import schema
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import SETTING
from taskyard_auditor.storage.store import Store
from taskyard_auditor.storage.summary import Summary
from tests.postgres import running_postgres
from tests.unit.auditor.journal import Run, message


def loaded(step="w", version=1, agent="orders"):
    return facts.Execution(step=step, attempt=1, execution="e", version=9, agent=agent, tool="job", run_version=version)


def suspended(reason, step="w", version=1):
    differs = "The code ends." if reason == "code" else ""
    return facts.Suspend(
        step=step, attempt=1, reason=reason, differs=differs, agent="orders", tool="job", run_version=version
    )


HAPPENINGS = {
    "loaded": loaded,
    "wait": lambda step: suspended("wait", step),
    "code": lambda step: suspended("code", step),
    "returned": lambda step: facts.Observe(step=step, attempt=1, success=True),
    "failed": lambda step: facts.Fail(step=step, error=Error("skipped", "")),
    "stop": lambda _: facts.Stop(settle_until=0, seconds=1),
}


@given(st.lists(st.tuples(st.sampled_from(list(HAPPENINGS)), st.sampled_from("ab")), max_size=8), st.data())
def test_the_open_runs_are_the_same_in_any_order_of_arrival(story, data):
    run, expected = Run("a"), {}
    events = run.start()
    for what, step in story:
        events += run.add(HAPPENINGS[what](step))
        expected = {} if what == "stop" else expected | {step: what}
    expected = {step: what == "code" for step, what in expected.items() if what in ("loaded", "wait", "code")}
    summary = Summary(run.run, "alice", "a")
    for record in data.draw(st.permutations(read_message(message(events)))):
        summary.add(record)
        summary = Summary.from_row(summary.to_row())

    assert {step: each.differs is not None for step, each in summary.open_runs.items()} == expected
    assert (summary.progress.workflows is not None) == bool(expected)


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def new_settings(request, tmp_path):
    def make(name):
        (tmp_path / name).mkdir()
        server = {} if request.param == "sqlite" else {SETTING: request.getfixturevalue("postgres").new_database()}
        return load_settings({"TASKYARD_DATA": str(tmp_path / name)} | server)

    return make


def opened(settings):
    folder = AuditFolder.of(settings)
    if folder.server and not folder.private_key.exists():
        create_key(folder.private_key)
    return contextlib.closing(Store(folder))


def seal(store, run, *happenings):
    store.seal([message((run.start() if not run.seq else []) + [e for fact in happenings for e in run.add(fact)])])
    return run


def counts(store, **request):
    page = list_runs(store.engine, RunsRequest(**request))
    return [(each.agent, each.version, each.open, each.waiting_for_code) for each in page.counts]


def test_runs_are_counted_by_version_and_listed_for_their_caller_until_they_end(new_settings):
    with opened(new_settings("data")) as store:
        stuck = seal(store, Run("a\0"), loaded(), suspended("code"))
        two = seal(store, Run("b"), loaded("w[0]"), loaded("w[1]", version="beta"))
        seal(store, Run("c", "bob"), loaded(), loaded("v", agent="billing"))

        assert counts(store) == [("billing", "1", 1, 0), ("orders", "1", 3, 1), ("orders", "beta", 1, 0)]
        assert counts(store, owner="bob", agent="orders") == [("orders", "1", 1, 0)]
        [waiting] = list_runs(store.engine, RunsRequest(waiting_for_code=True)).runs
        assert (waiting.task_id, waiting.differs) == ("a\0", "The code ends.")
        pages = [list_runs(store.engine, RunsRequest(owner="alice", limit=1))]
        while pages[-1].cursor:
            pages.append(list_runs(store.engine, RunsRequest(owner="alice", limit=1, cursor=pages[-1].cursor)))
        assert sorted((run.task_id, run.step) for [run] in (page.runs for page in pages)) == [
            ("a\0", "w"),
            ("b", "w[0]"),
            ("b", "w[1]"),
        ]
        with pytest.raises(TaskyardError, match="cursor"):
            list_runs(store.engine, RunsRequest(cursor="nonsense"))

        seal(store, stuck, loaded())
        store.seal([message(two.finish("cancelled"))])
        assert counts(store, owner="alice") == [("orders", "1", 1, 0)]


def test_an_audit_in_the_first_layout_is_read_saved_restored_and_migrated(new_settings, audit):
    old, new, archive = new_settings("old"), new_settings("new"), io.BytesIO()
    with opened(old) as store:
        run = seal(store, Run("a"))
        with store.engine.begin() as connection:
            for table in set(schema.metadata.sorted_tables) - set(schema.tables_at("1")):
                table.drop(connection)
            connection.execute(sa.text("UPDATE alembic_version SET version_num = '1'"))

    with ZipFile(archive, "w") as written:
        backup.save(written, old)
    with ZipFile(archive) as read, backup.restore(read, new):
        assert "audit/workflow_runs.jsonl" not in read.namelist()

    events = run.add(loaded())
    for settings in (old, new):
        with opened(settings) as store:
            store.seal([message(events)])
            assert (store.head.position, counts(store)) == (3, [("orders", "1", 1, 0)])

    with ZipFile(archive := io.BytesIO(), "w") as written:
        backup.save(written, new)
    with ZipFile(archive) as read, backup.restore(read, again := new_settings("again")):
        pass
    with opened(again) as store:
        assert counts(store) == [("orders", "1", 1, 0)]
