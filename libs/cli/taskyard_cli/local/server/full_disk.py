"""Restarts nats-server after its disk has been full. A stream whose write failed refuses writes until then."""

import re
import shutil
import signal
from contextlib import AbstractContextManager
from pathlib import Path

from taskyard_cli.display.output import say
from taskyard_cli.local.child import Child, polling

_FAILED_WRITE = re.compile(r"critical write error|no space left on device", re.IGNORECASE)
_ROOM_BYTES = 4 * 1024 * 1024
"""The server is restarted once this much of the disk is free."""
_POLL_SECONDS = 0.5


class DiskWatch:
    """Watches the server's log for a failed write, and then the disk for room."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._failed = self._warned = False

    def on_line(self, line: str | None) -> None:
        """Take a line of the server's log, or None when its process has ended."""
        if line is None:
            self._failed = False
        elif _FAILED_WRITE.search(line):
            self._failed = True

    def watching(self, server: Child) -> AbstractContextManager[None]:
        return polling(lambda: self._check(server), _POLL_SECONDS)

    def _check(self, server: Child) -> None:
        if self._failed and shutil.disk_usage(self._data).free >= _ROOM_BYTES:
            self._warned = False
            # Killed, so that it saves nothing from a store that may be damaged. Its supervisor starts it again.
            server.send(signal.SIGKILL)
            say("A write to the disk failed. There is room, so nats-server is being restarted.")
        elif self._failed and not self._warned:
            self._warned = True
            say(f"warning: The disk of {self._data} is full. Tasks go on once you free some space.")
