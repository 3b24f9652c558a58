"""Ports for a server that a test starts later, or stops and starts again.

A port that the kernel chose is free for anything to take whenever its server is down. These lie below the range that
the kernel chooses from, and each process reserves its own, also against the tests of other checkouts.
"""

import secrets
import socket
import threading
from collections.abc import Iterator

from taskyard_cli.local.server.nats_server import HOST

_BLOCK = 50
# Linux chooses from 32768 up, and macOS from 49152. Kubernetes gives its nodes' ports from 30000.
_FIRST_PORTS = range(20_000, 30_000, _BLOCK)
_reservations: list[socket.socket] = []
_lock = threading.Lock()


def free_port() -> int:
    """A loopback port that nothing listens on, and that no other call is given while this process lives."""
    with _lock:
        return next(filter(_is_free, _ports))


def _reserved_ports() -> Iterator[int]:
    """Reserve a block by binding its first port for UDP. That leaves TCP free, and ends with the process."""
    for first in secrets.SystemRandom().sample(_FIRST_PORTS, len(_FIRST_PORTS)):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((HOST, first))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        yield from range(first, first + _BLOCK)
    raise RuntimeError(f"Every port from {_FIRST_PORTS.start} to {_FIRST_PORTS.stop} is reserved or in use.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


_ports = _reserved_ports()
