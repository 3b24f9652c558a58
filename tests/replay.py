"""A loopback server that stands in for every provider, with the replies that a test gives it."""

import contextlib
import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.mesh import PROVIDERS


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """As it was sent, still percent-encoded."""
    fields: dict[str, Any]
    """From the query, and the form or JSON body."""
    headers: dict[str, str]
    arrived: float
    """By the wall clock."""


@dataclass(frozen=True)
class _Route:
    path: str
    fields: Mapping[str, str]
    status: int
    headers: Mapping[str, str]
    body: bytes | None


class Replay:
    """Answers with the newest route that matches, and otherwise with an empty 404."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._routes: list[_Route] = []
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {f"TASKYARD_{provider}_URL": self.url for provider in PROVIDERS}
        self.on("/v1/test/getcrumb", "made-up-crumb")

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def on(
        self, path: str, body: Any = "", *, status: int = 200, headers: Mapping[str, str] | None = None, **fields: str
    ) -> None:
        """Answer requests for `path` that have these `fields`. The body is text, or JSON."""
        encoded = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._routes.insert(0, _Route(path, fields, status, headers or {}, encoded))

    def stall(self, path: str) -> None:
        """Never answer requests for `path`."""
        self._routes.insert(0, _Route(path, {}, 200, {}, None))

    def asked(self, path: str) -> list[Request]:
        return [request for request in self.requests if unquote(request.path) == path]

    def _route(self, request: Request) -> _Route:
        for route in self._routes:
            if route.path == unquote(request.path) and route.fields.items() <= request.fields.items():
                return route
        return _Route(request.path, {}, 404, {}, b"")

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        replay = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                target = urlsplit(self.path)
                form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                is_json = headers.get("content-type") == "application/json" and form.startswith("{")
                fields = dict(parse_qsl(target.query)) | (json.loads(form) if is_json else dict(parse_qsl(form)))
                request = Request(self.command, target.path, fields, headers, time.time())
                replay.requests.append(request)
                route = replay._route(request)
                if route.body is None:
                    replay._closing.wait()
                    return
                self.send_response(route.status)
                for name, value in {"Content-Length": str(len(route.body)), **route.headers}.items():
                    self.send_header(name, value)
                # A client hangs up on a body that is too large.
                with contextlib.suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(route.body)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: Any) -> None:
                pass

        return Handler
