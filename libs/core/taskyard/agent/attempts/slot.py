"""An attempt's slot among those of its replica."""

import contextlib
from collections.abc import Iterator

from taskyard.bus.queue import Queue


class Slot:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._waits = 0

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Let the replica take one more step while this one only waits, or it could block its own sub-task."""
        self._waits += 1
        if self._waits == 1:
            self._queue.add_slots(1)
        try:
            yield
        finally:
            self._waits -= 1
            if self._waits == 0:
                self._queue.add_slots(-1)
