"""Fails a call whose reply cannot be read. On stdio and the older SSE transport, the SDK would go on waiting."""

import asyncio
import contextlib
import json
import re
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from mcp import types

from taskyard_bridge.remote import UnreadableError

T = TypeVar("T")

_GRACE_SECONDS = 1.0
"""A broken line may be a server's log of its reply, and the real one then follows."""
_REPLY_KEYS = {"jsonrpc", "id", "result", "error"}
_START = re.compile(r'\{\s*"(jsonrpc|id|result|error)"\s*:')
_ID_FIRST = re.compile(r'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,\s*"(?:jsonrpc|result|error)"')
_ID_LAST = re.compile(r'"jsonrpc"\s*:\s*"2.0"\s*,\s*"id"\s*:\s*(\d{1,18})\s*\}\Z')
_METHOD = re.compile(r"""["']method["']\s*:""")
_LIKE_A_REPLY = re.compile(r"""["']jsonrpc["']\s*:|\A\{\s*"result"\s*:""")

_failure: ContextVar[asyncio.Future[Exception] | None] = ContextVar("failure", default=None)


class Replies:
    """The calls that wait for a reply on one connection."""

    def __init__(self) -> None:
        self._waiting: set[asyncio.Future[Exception]] = set()

    async def wait_for(self, call: Coroutine[Any, Any, T], *, is_tool_call: bool = True) -> T:
        """Only a tool's call is failed by a reply with no id. Any other request has a short timeout."""
        failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        token = _failure.set(failure)
        calling = asyncio.create_task(call)
        _failure.reset(token)
        if is_tool_call:
            self._waiting.add(failure)
        either: list[asyncio.Future[Any]] = [calling, failure]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if calling.done():
                return calling.result()
            raise failure.result()
        finally:
            self._waiting.discard(failure)
            if calling.cancel():
                await asyncio.gather(calling, return_exceptions=True)

    def fail_own(self, error: Exception) -> bool:
        """Fail the call for which a request is being sent. False if the request is no call's."""
        if failure := _failure.get():
            _fail([failure], error)
        return failure is not None

    def read(self, line: str, *, may_be_log: bool = True) -> types.JSONRPCMessage | None:
        """The line's message, or an error in place of a reply that cannot be read. None for any other text."""
        line = line.strip()
        if message := _message(line):
            error = message.error if isinstance(message, types.JSONRPCError) and message.id is None else None
            # Some servers answer so to a notification that they do not know.
            if error and error.code != types.METHOD_NOT_FOUND:
                self._fail_all(f"it names no call, and says: {error.message}")
            return message
        start = _START.search(line)
        # A print with no line break comes before the reply.
        if start and isinstance(message := _message(line[start.start() :]), types.JSONRPCResponse | types.JSONRPCError):
            return message
        try:
            document = json.loads(line)
        except (ValueError, RecursionError):
            problem = "it is not valid JSON"
            found = _ID_FIRST.match(line) or (line.startswith('{"result"') and _ID_LAST.search(line[-100:]))
            request_id = int(found[1]) if found else None
            is_reply = found or (_LIKE_A_REPLY.search(line) and not _METHOD.search(line[:100]))
        else:
            problem = "it is not a reply as JSON-RPC defines one"
            fields = document[0] if isinstance(document, list) and document else document
            keys = set(fields) if isinstance(fields, dict) else set()
            request_id = fields.get("id") if keys else None
            is_reply = "method" not in keys and ("jsonrpc" in keys or {"id"} < keys <= _REPLY_KEYS)
        if is_reply and type(request_id) in (int, str):
            error = types.ErrorData(code=types.PARSE_ERROR, message=problem)
            return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        if is_reply or not (may_be_log or _METHOD.search(line[:100])):
            self._fail_all(problem, may_be_log=may_be_log and not _START.match(line))
        return None

    def _fail_all(self, problem: str, *, may_be_log: bool = False) -> None:
        """Fail each call that the reply may have been for, unless its own comes soon."""
        waited = set(self._waiting)

        def fail() -> None:
            # If one of them has had its reply since, a line that may be a log was one.
            if not may_be_log or waited <= self._waiting:
                _fail(list(waited), UnreadableError(problem))

        asyncio.get_running_loop().call_later(_GRACE_SECONDS, fail)


def _fail(failures: list[asyncio.Future[Exception]], error: Exception) -> None:
    for failure in failures:
        if not failure.done():
            failure.set_result(error)


def _message(text: str) -> types.JSONRPCMessage | None:
    with contextlib.suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    return None
