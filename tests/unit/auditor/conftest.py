import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from taskyard_auditor.commands.audit import main
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.store import Store
from tests.unit.auditor.journal import Run, message


class Output(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path: Path) -> AuditFolder:
    (tmp_path / "data #1?").mkdir()
    return AuditFolder(tmp_path / "data #1?")


@pytest.fixture
def store(folder: AuditFolder) -> Iterator[Store]:
    with contextlib.closing(Store(folder)) as opened:
        yield opened


@pytest.fixture
def filled(store: Store) -> Store:
    """Three blocks of seven events, each a whole task."""
    store.seal([message(Run("a", "alice", minute=0).whole())])
    store.seal([message(Run("b", "bob", minute=1).whole("echo"))])
    store.seal([message(Run("c", "alice", minute=2).whole("echo"))])
    return store


@pytest.fixture
def sql(folder: AuditFolder) -> Callable[[str], list[tuple]]:
    """Runs statements as someone with a SQLite shell would, and gives the rows of the last."""

    def run(script: str) -> list[tuple]:
        with contextlib.closing(sqlite3.connect(folder.database)) as connection, connection:
            return [connection.execute(statement).fetchall() for statement in script.split(";")][-1]

    return run


@pytest.fixture
def audit(capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch, tmp_path: Path, folder: AuditFolder):
    """`taskyard audit`, with no mesh and with `folder` as the data folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NATS_URL", raising=False)
    monkeypatch.delenv("TASKYARD_AUDIT_DATABASE", raising=False)
    monkeypatch.setenv("TASKYARD_DATA", str(folder.path))

    def run(*arguments: object) -> Output:
        return Output(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
