"""A PostgreSQL of the tests' own, on a free loopback port."""

import contextlib
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg
import pytest

from taskyard_cli.local.server.nats_server import HOST
from tests.mesh import eventually_sync
from tests.ports import free_port

PASSWORD = "open-sesame"

# PostgreSQL leaves its process group, so the shell stops it when the pipe closes, however the tests ended.
_RUN = '"$@" & read -r _; kill -QUIT $!; wait'


def find_programs() -> Path | None:
    """The folder with `initdb` and `postgres`. Debian keeps it off the PATH."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    found = [*on_path, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((path.parent for path in found if path.with_name("postgres").exists()), None)


class Postgres:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.port = free_port()
        self._programs = programs
        self._folder = folder
        self._numbers = itertools.count()
        self._shell: subprocess.Popen[bytes] | None = None
        self._options: dict[str, Any] = {"cwd": folder, "env": {"PATH": os.defpath}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if (folder / "data").exists():
            return
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        login = ["--username=admin", "--pwfile=password", "--auth=scram-sha-256"]
        command = [programs / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *login, "data"]
        made = subprocess.run(command, capture_output=True, text=True, timeout=90, **self._options)
        assert made.returncode == 0, made.stderr

    def url(self, database: str, user: str = "admin") -> str:
        return f"postgresql://{user}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def start(self) -> None:
        """On the same port and files each time. It does nothing if the server is running."""
        if self._shell is None:
            settings = [f"--listen_addresses={HOST}", f"--port={self.port}", "--unix_socket_directories="]
            command = ["/bin/sh", "-c", _RUN, "sh", self._programs / "postgres", "-F", "-D", "data", *settings]
            with (self._folder / "log").open("ab") as log:
                self._shell = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0, **self._options
                )
            eventually_sync(self._answers, 60)

    def crash(self) -> None:
        if self._shell is not None:
            self._shell.communicate(timeout=60)
            self._shell = None

    def new_database(self, encoding: str = "UTF8") -> str:
        """Its URL. The user owns it, and has no other privilege."""
        name = f"audit{next(self._numbers)}"
        admin = self.url("postgres")
        sql(admin, f"CREATE USER {name} PASSWORD '{PASSWORD}'")
        sql(admin, f"CREATE DATABASE {name} OWNER {name} ENCODING '{encoding}' TEMPLATE template0")
        return self.url(name, name)

    def _answers(self) -> bool:
        try:
            return bool(sql(self.url("postgres"), "SELECT 1"))
        except psycopg.OperationalError:
            return False


def sql(url: str, statement: str) -> list[tuple]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextlib.contextmanager
def running_postgres(kept_in: Path | None = None) -> Iterator[Postgres]:
    """With `kept_in`, its files outlast it, and a later one goes on with them."""
    programs = find_programs()
    if programs is None:
        pytest.skip("PostgreSQL is not installed. Install Debian's `postgresql`, or put its `initdb` on the PATH.")
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="taskyard-postgres-") as folder:
        server = Postgres(programs, kept_in or Path(folder))
        try:
            server.start()
            yield server
            if kept_in:
                sql(server.url("postgres"), "CHECKPOINT")
        finally:
            server.crash()
