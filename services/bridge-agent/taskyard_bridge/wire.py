"""Mends the JSON that a server or an agent sends, where the SDKs would refuse a whole reply for one character."""

import re
from collections.abc import AsyncIterator, Callable

import httpx2

MESSAGE_BYTES = 32 * 1024 * 1024
_MAY_BE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Every escape is matched, so that the second backslash of `\\` starts none.
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|\\)")


def whole_characters(json_text: str) -> str:
    """JSON with U+FFFD for each half of a surrogate pair, which JavaScript leaves when it cuts a text in an emoji."""
    if not _MAY_BE_SURROGATE.search(json_text):
        return json_text
    return _ESCAPE.sub(lambda found: "\\ufffd" if found[1] else found[0], json_text)


def decoded(line: bytes) -> str:
    return whole_characters(line.decode(errors="replace").removeprefix("\ufeff"))


def rewrite(response: httpx2.Response, change: Callable[[bytes], str] = decoded) -> None:
    """Have each line of a response's body changed as it arrives."""
    sent = httpx2.Response(200, headers=response.headers.copy(), stream=response.stream, request=response.request)
    response.stream = _Lines(sent, change)
    for name in ("Content-Encoding", "Content-Length"):
        response.headers.pop(name, None)


class _Lines(httpx2.AsyncByteStream):
    def __init__(self, sent: httpx2.Response, change: Callable[[bytes], str]) -> None:
        self._sent = sent
        self._change = change

    async def __aiter__(self) -> AsyncIterator[bytes]:
        line, after_cr = bytearray(), False
        async for chunk in self._sent.aiter_bytes():
            # The two halves of a CRLF may come apart, and must not read as two line breaks.
            rest, after_cr = chunk.removeprefix(b"\n" * after_cr), chunk.endswith(b"\r")
            for piece in rest.splitlines(keepends=True):
                line += piece
                if len(line) > MESSAGE_BYTES:
                    raise httpx2.RequestError(f"it sent a message of over {MESSAGE_BYTES:,} bytes")
                if piece.endswith((b"\n", b"\r")):
                    yield self._change(bytes(line).rstrip(b"\r\n") + b"\n").encode()
                    line.clear()
        yield self._change(bytes(line)).encode()

    async def aclose(self) -> None:
        await self._sent.aclose()
