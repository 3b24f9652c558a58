"""Records the order of a task's retries and reruns: each names the next, so that no two run at once."""

from functools import partial

import msgspec

from taskyard.bus import blobs, jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.journal.state import State


class _RetriedAs(msgspec.Struct, kw_only=True):
    format: int = 1
    task_id: str


class RetryStore:
    def __init__(self, bus: Bus) -> None:
        self._bucket = Bucket(bus, streams.BLOBS, _RetriedAs, is_stream=True)

    async def find(self, state: State) -> tuple[str | None, int]:
        """The id of the retry or rerun that came after this task, and the revision of that record."""
        return await self.find_for_run(state.start.run)

    async def find_for_run(self, run: str) -> tuple[str | None, int]:
        record, revision = await retry(partial(self._bucket.get, _subject(run)))
        return record.task_id if record else None, revision

    async def record(self, state: State, retry_id: str, revision: int, *, wait_for_room: bool) -> bool:
        """False if the record has changed since that revision."""
        write = partial(self._bucket.put, _subject(state.start.run), _RetriedAs(task_id=retry_id), revision)
        try:
            await retry(write, wait_for_room=wait_for_room)
        except jetstream.ConflictError:
            return False
        return True


def _subject(run: str) -> str:
    """Among the retried task's blobs, so that the record lasts exactly as long as that task."""
    return blobs.prefix(blobs.MESH, run) + "retried.0"
