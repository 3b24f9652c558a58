"""The file lock that lets only one auditor write to a SQLite database."""

import contextlib
import fcntl
import logging
from collections.abc import AsyncIterator

from taskyard.bus.retry import for_seconds, retry
from taskyard.contract.errors import TaskyardError
from taskyard_auditor.storage.folder import AuditFolder
from taskyard_auditor.storage.postgres import SETTING

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def sole_writer(folder: AuditFolder, replica: str, wait_seconds: float) -> AsyncIterator[None]:
    """Hold the lock, after waiting for an auditor that is stopping. The system frees the lock of one that died."""
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.lock.open("a+") as file:

        async def take() -> None:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

        try:
            await take()
        except BlockingIOError:
            log.info("Another auditor has %s. Waiting up to %g s for it to stop.", folder.database, wait_seconds)
        try:
            await retry(take, on=BlockingIOError, pauses=for_seconds(wait_seconds, 0.05))
        except BlockingIOError:
            file.seek(0)
            holder = f"Another auditor ({file.read().strip()}) is using {folder.database}"
            way_out = f"Stop that one first. For several replicas, set {SETTING} to a PostgreSQL URL."
            raise TaskyardError("conflict", f"{holder}, and a SQLite audit has one writer. {way_out}") from None
        file.truncate(0)
        print(replica, file=file, flush=True)
        yield
