"""A file that tells Prometheus where a local mesh's processes listen, in its `file_sd` format."""

import contextlib
import json
import re
import threading
from pathlib import Path

from taskyard.telemetry.logs import MONITOR_LINE

_LISTENING = re.compile(rf"{re.escape(MONITOR_LINE)}(\S+):([0-9]+)")
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Targets:
    def __init__(self, data: Path) -> None:
        self._path = data / "targets.json"
        self._addresses: dict[int, str] = {}
        self._lock = threading.Lock()
        self._write()

    def on_line(self, child: int, line: str | None) -> None:
        """Take a line of a child's log, or None when its process has ended."""
        with self._lock:
            if line is None:
                self._addresses.pop(child, None)
            # Only a process's first such line counts: a later one may quote a caller.
            elif child not in self._addresses and (found := _LISTENING.search(line)):
                self._addresses[child] = f"{_LOOPBACK.get(found[1], found[1])}:{found[2]}"
            else:
                return
            self._write()

    def _write(self) -> None:
        draft = self._path.with_suffix(".new")
        with contextlib.suppress(OSError):  # A full disk must not end the thread that supervises the child.
            draft.write_text(json.dumps([{"targets": sorted(self._addresses.values())}]))
            draft.replace(self._path)
