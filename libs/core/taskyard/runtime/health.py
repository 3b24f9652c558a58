"""The monitor: an HTTP server for a process's `/livez`, `/readyz` and `/metrics`, and a planner's `/backlog`.

It answers from threads, so that it can report an event loop that is stuck.

It listens before the process connects to NATS. A service that is busy, or has no NATS, is live. Every auditor on
PostgreSQL is ready, a spare one too, and one that loses its database stays ready and sets `taskyard_warning`.
`/backlog/AGENT` answers 404 for an agent that has never run, and 503 if NATS gives no figure in 2 s.
"""

import asyncio
import contextlib
import errno
import json
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import generate_latest

from taskyard.config.settings import host_and_port
from taskyard.contract.errors import TaskyardError
from taskyard.runtime.service import Node
from taskyard.telemetry.logs import MONITOR_LINE
from taskyard.telemetry.metrics import Gauges, Metrics, Readings

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # When the port is taken, only this log tells of the one in use.

_STUCK_LEASES = 3
_READ_SECONDS = 2.0
_BACKLOG = "/backlog/"
_TEXT = "text/plain; version=0.0.4; charset=utf-8"

Answer = tuple[int, bytes]


class Monitor:
    """Watches the event loop on which it is created, and the services that run there."""

    def __init__(self, names: Iterable[str], lease: float, stop: asyncio.Event) -> None:
        self.metrics = Metrics()
        self.nodes: dict[str, Node | None] = dict.fromkeys(names)
        """Each service's replica, once it is serving."""
        self._lease = lease
        self._stop = stop
        self._loop = asyncio.get_running_loop()
        self._beat()

    def listen(self, address: str) -> None:
        """Answer for as long as the process lives."""
        host, port = host_and_port(address, "TASKYARD_MONITOR_ADDRESS", 9464)
        routes = {"/livez": self._livez, "/readyz": self._readyz, "/metrics": self._scrape}
        handler = partial(_Handler, routes, self._backlog)
        try:
            server = _bind(host, port, handler)
        except OSError as error:
            problem = f"Cannot listen on {address} (TASKYARD_MONITOR_ADDRESS): {error.strerror}."
            raise TaskyardError("invalid_input", problem) from None
        # It polls only to notice a shutdown, and none comes.
        threading.Thread(target=server.serve_forever, args=(3600,), name="monitor", daemon=True).start()
        own = server.server_address[1]
        taken = f", since port {port} is taken" if port not in (0, own) else ""
        log.info("%s%s:%d%s.", MONITOR_LINE, address.rpartition(":")[0], own, taken)

    def _beat(self) -> None:
        """Note the time, again and again, for as long as the loop turns."""
        self._beat_at = time.monotonic()
        self._loop.call_later(self._lease / 4, self._beat)

    def _why_stuck(self) -> str | None:
        silence = time.monotonic() - self._beat_at
        return f"The event loop has been stuck for {silence:.0f} s." if silence > self._lease * _STUCK_LEASES else None

    def _why_not_ready(self, name: str) -> str | None:
        if self._stop.is_set():
            return f"{name} is draining."
        if (node := self.nodes[name]) is None:
            return f"{name} is starting, or waiting for NATS."
        return self._why_stuck() or (None if node.bus.nats.is_connected else f"{name} has no connection to NATS.")

    def _livez(self) -> Answer:
        return _answer(self._why_stuck())

    def _readyz(self) -> Answer:
        return _answer(next(filter(None, map(self._why_not_ready, self.nodes)), None))

    def _scrape(self) -> Answer:
        ready = {name: not self._why_not_ready(name) for name in self.nodes}
        readings: dict[str, Any] = {
            "live": not self._why_stuck(),
            "ready": ready,
            "warning": {name: bool(node and node.notes.get("warning")) for name, node in self.nodes.items()},
        }
        if self.metrics.readers and any(ready.values()):
            reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
            with contextlib.suppress(TimeoutError):
                readings |= reading.result(_READ_SECONDS + 1)
            reading.cancel()
        return 200, generate_latest() + generate_latest(Gauges(readings))

    def _backlog(self, agent: str) -> Answer:
        """For an autoscaler, which must get an error and not a zero if the figure is unknown."""
        if self.metrics.backlog_of is None:
            return 404, b"Only a planner that is serving knows an agent's backlog.\n"
        reading = asyncio.run_coroutine_threadsafe(self.metrics.backlog_of(agent), self._loop)
        try:
            backlog = reading.result(_READ_SECONDS)
        except (TaskyardError, TimeoutError):
            reading.cancel()
            return _answer("NATS did not give the backlog.")
        if backlog is None:
            return 404, b"No agent of that name has a queue.\n"
        return 200, json.dumps({"backlog": backlog}).encode()

    async def _read(self) -> Readings:
        readings: dict[str, Any] = {}

        async def take(reader: Callable[[], Any]) -> None:
            try:
                async with asyncio.timeout(_READ_SECONDS):
                    readings.update(await reader())
            except (TaskyardError, TimeoutError):
                pass  # The service logs its own troubles, and an alert tells of gauges that are missing.
            except Exception:
                log.exception("A gauge cannot be read.")

        await asyncio.gather(*map(take, self.metrics.readers))
        return readings


def _answer(problem: str | None) -> Answer:
    return (503, f"{problem}\n".encode()) if problem else (200, b"ok\n")


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64


class _Server6(_Server):
    address_family = socket.AF_INET6


def _bind(host: str, port: int, handler: Callable[..., BaseHTTPRequestHandler]) -> _Server:
    """Listen on the port, or on any free one if that is taken."""
    kind = _Server6 if ":" in host else _Server
    try:
        return kind((host, port), handler)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return kind((host, 0), handler)


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(
        self, routes: dict[str, Callable[[], Answer]], backlog: Callable[[str], Answer], *arguments: Any
    ) -> None:
        self._routes = routes
        self._backlog = backlog
        with contextlib.suppress(OSError):  # A prober that gave up has hung up.
            super().__init__(*arguments)

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        is_backlog = path.startswith(_BACKLOG)
        route = partial(self._backlog, path.removeprefix(_BACKLOG)) if is_backlog else self._routes.get(path)
        status, body = route() if route else (404, f"Ask for one of: {', '.join(self._routes)}\n".encode())
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if is_backlog and status == 200 else _TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
