"""Finds a mesh's processes on this machine, and their resident memory."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from taskyard.client.admin import AdminClient

_LISTENING = "0A"


def replica_pid(replica: str) -> int | None:
    host, _, pid = replica.rpartition("-")
    return int(pid) if host == socket.gethostname() and pid.isdecimal() else None


def server_pid(client: AdminClient) -> int | None:
    """The nats-server that listens where the client is connected. It needs Linux's /proc."""
    url = client.bus.nats.connected_url
    if url is None or url.hostname not in ("127.0.0.1", "localhost", "::1"):
        return None
    sockets = set()
    for table in Path("/proc/net").glob("tcp*"):
        rows = (line.split() for line in table.read_text().splitlines()[1:])
        sockets |= {
            f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{url.port:04X}") and row[3] == _LISTENING
        }
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if "nats" in (process / "comm").read_text() and sockets & set(map(_target, (process / "fd").iterdir())):
                return int(process.name)
    return None


def _target(descriptor: Path) -> str:
    try:
        return str(descriptor.readlink())
    except OSError:  # It was closed meanwhile.
        return ""


def resident_bytes(pid: int | None) -> int | None:
    if pid is None:
        return None
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # macOS has no /proc.
        return int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout) * 1024
    return None
