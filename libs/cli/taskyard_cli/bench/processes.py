"""Finds a mesh's processes on this machine, and their resident memory."""

import contextlib
import socket

import psutil

from taskyard.client.admin import AdminClient


def replica_pid(replica: str) -> int | None:
    host, _, pid = replica.rpartition("-")
    return int(pid) if host == socket.gethostname() and pid.isdecimal() else None


def server_pid(client: AdminClient) -> int | None:
    """The nats-server that listens where the client is connected."""
    url = client.bus.nats.connected_url
    if url is None or url.hostname not in ("127.0.0.1", "localhost", "::1"):
        return None
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):  # It has ended, or is another user's.
            sockets = process.net_connections("tcp") if "nats" in process.name() else ()
            if any(each.status == psutil.CONN_LISTEN and each.laddr.port == url.port for each in sockets):
                return process.pid
    return None


def resident_bytes(pid: int) -> int | None:
    with contextlib.suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return None
