"""The retry helper."""

from itertools import islice

import pytest

from taskyard.bus import jetstream
from taskyard.bus.connection import UnavailableError
from taskyard.bus.queue import enqueue
from taskyard.bus.retry import backoff, for_seconds, retry

FULL = jetstream.FullError("No room.")
SILENT = UnavailableError("No reply.")
NOBODY = UnavailableError("Nothing is listening.", no_responders=True)


def failing(*errors):
    """A call that raises each error in turn, and then succeeds."""
    left = list(errors)

    async def call(*_):
        if left:
            raise left.pop(0)
        return "done"

    return call


async def test_an_outage_and_a_full_store_are_waited_out_and_no_other_error_is():
    assert await retry(failing(SILENT, FULL)) == "done"
    with pytest.raises(jetstream.ConflictError):
        await retry(failing(jetstream.ConflictError()))


async def test_the_last_error_is_raised_when_the_pauses_run_out():
    assert await retry(failing(KeyError(1), KeyError(2)), on=KeyError, pauses=(0, 0)) == "done"
    with pytest.raises(KeyError, match="2"):
        await retry(failing(KeyError(1), KeyError(2)), on=KeyError, pauses=(0,))


async def test_a_writer_that_does_not_wait_for_room_still_waits_for_the_disk():
    assert await retry(failing(jetstream.DiskError()), wait_for_room=False) == "done"
    with pytest.raises(jetstream.NoRoomError):
        await retry(failing(FULL), wait_for_room=False)


def test_the_schedules_of_pauses():
    assert list(islice(backoff(1, longest=5), 5)) == [1, 2, 4, 5, 5]
    assert list(islice(for_seconds(3600, pause=0.2), 2)) == [0.2, 0.2]
    assert not list(for_seconds(-1, pause=0.2))


async def test_a_full_queue_is_reported_only_if_no_earlier_try_can_have_been_stored(monkeypatch):
    async def enqueue_after(*errors):
        monkeypatch.setattr(jetstream, "store", failing(*errors))
        return await enqueue(None, "subject", b"", {}, pauses=(0, 0))

    assert await enqueue_after(NOBODY, FULL) is FULL
    assert await enqueue_after(SILENT, FULL) is None
    with pytest.raises(UnavailableError, match="No reply"):
        await enqueue_after(SILENT, FULL, FULL)
