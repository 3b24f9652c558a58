"""Restarts nats-server after its disk has been full. Until then, a stream whose write failed takes no other."""

import contextlib
import re
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from taskyard_cli.local.child import Child

_FAILED_WRITE = re.compile(r"critical write error|no space left on device", re.IGNORECASE)
_ROOM_BYTES = 4 * 1024 * 1024
_LOOK_SECONDS = 0.5


class DiskWatch:
    def __init__(self, data: Path, say: Callable[[str], None]) -> None:
        self._data = data
        self._say = say
        self._failed = False

    def follow(self, line: str | None) -> None:
        """Take a line of the server's log, or None when its process has ended."""
        if line is None:
            self._failed = False
        elif _FAILED_WRITE.search(line):
            self._failed = True

    @contextlib.contextmanager
    def watching(self, server: Child) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self._watch, args=(server, done), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, server: Child, done: threading.Event) -> None:
        warned = False
        while not done.wait(_LOOK_SECONDS):
            # The mesh's own output may be a file on that disk.
            with contextlib.suppress(OSError):
                if self._failed and shutil.disk_usage(self._data).free >= _ROOM_BYTES:
                    warned = False
                    # Killed, so that it saves nothing from a store in doubt. Its supervisor starts it again.
                    server.send(signal.SIGKILL)
                    self._say("A write to the disk failed. There is room, so nats-server is being restarted.")
                elif self._failed and not warned:
                    warned = True
                    self._say(f"warning: The disk of {self._data} is full. Tasks go on once you free some space.")
