"""A model that says what it is told to, behind OpenAI's chat-completions API on loopback."""

import contextlib
import json
import re
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


@dataclass(frozen=True)
class ToolCall:
    """A reply in which the model calls one of the request's tools."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


_Plain = str | Mapping[str, Any] | int | ToolCall
Reply = _Plain | Callable[[dict[str, Any]], _Plain]


class ScriptedModel:
    """Each request takes the next reply: text, a dict as JSON, a ToolCall, or an int as that HTTP error.

    A callable gets the request's body and returns one of those. Once the replies run out, every request
    gets `otherwise`, or else a 400 that says so. Each reply counts 100 tokens in and 20 out.

    Asked to fill one tool when its next reply is a plan, it declines, and keeps the plan for the request that follows.
    """

    def __init__(self, *replies: Reply, otherwise: Reply | None = None) -> None:
        self.requests: list[dict[str, Any]] = []
        """The body of each request so far."""
        self._replies = deque(replies)
        self._otherwise = otherwise
        self._lock = threading.Lock()

    def add(self, *replies: Reply) -> None:
        self._replies.extend(replies)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The settings that point model-agent here."""
        return {
            "TASKYARD_MODEL": "openai:scripted",
            "TASKYARD_MODEL_BASE_URL": self.url,
            "TASKYARD_MODEL_API_KEY": "scripted-key",
        }

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.next_reply = self._next
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _next(self, body: dict[str, Any]) -> _Plain:
        with self._lock:
            self.requests.append(body)
            coming = self._replies[0] if self._replies else self._otherwise
            if _asks_to_fill(body) and isinstance(coming, Mapping) and "steps" in coming:
                return {"capability": ""}
            reply = self._replies.popleft() if self._replies else self._otherwise
        if reply is None:
            raise LookupError("The scripted model has no reply left.")
        return reply(body) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    next_reply: Callable[[dict[str, Any]], _Plain]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.partition("?")[0].endswith("/chat/completions"):
            return self._fail(404, "The scripted model serves only /v1/chat/completions.")
        try:
            body = json.loads(raw)
            reply = self.server.next_reply(body)
        except Exception as error:
            return self._fail(400, f"{type(error).__name__}: {error}")
        if isinstance(reply, int):
            return self._fail(reply, f"The script says {reply}.")
        message, finish = _message(reply)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": body.get("model", "scripted")}
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self._send(
                200, json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
            )
        chunks = [*_chunks(message, finish), {"choices": [], "usage": usage}]
        events = [*(json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
        return self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")

    def _fail(self, status: int, message: str) -> None:
        self._send(status, json.dumps({"error": {"message": message, "type": "scripted"}}))

    def _send(self, status: int, text: str, kind: str = "application/json") -> None:
        with contextlib.suppress(ConnectionError):  # The caller gave up.
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _asks_to_fill(body: dict[str, Any]) -> bool:
    wanted = [
        (body.get("response_format") or {}).get("json_schema"),
        *(t.get("function") for t in body.get("tools") or ()),
    ]
    return any(each and each.get("name") == "fill" for each in wanted)


def _message(reply: str | Mapping[str, Any] | ToolCall) -> tuple[dict[str, Any], str]:
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(dict(reply.arguments))}
        call = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    return {"role": "assistant", "content": reply if isinstance(reply, str) else json.dumps(dict(reply))}, "stop"


def _chunks(message: dict[str, Any], finish: str) -> Iterator[dict[str, Any]]:
    """A message as the chunks of a stream, with its text word by word."""
    words = re.findall(r"\S+\s*|\s+", message["content"] or "")
    for delta in [{"role": "assistant", "content": word} for word in words] or [message]:
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
