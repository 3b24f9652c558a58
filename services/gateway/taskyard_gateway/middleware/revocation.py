"""Ends a response whose API key is revoked while it is open."""

from collections.abc import Callable

from starlette.types import Message, Send

from taskyard.contract.errors import TaskyardError
from taskyard_gateway.http.problems import problem

# A 403, since a client may take a 401 to mean that nothing ran, and send the request again with a new key.
_REVOKED = "The API key was revoked while this request was open. Any task that the request started goes on."


def until_revoked(send: Send, is_revoked: Callable[[], bool]) -> Send:
    """Wrap `send` so that it ends the response once the key is revoked. The route then sees its client leave."""
    ended = False

    async def checked(message: Message) -> None:
        nonlocal ended
        starts = message["type"] == "http.response.start"
        if ended:
            return
        if not (starts or message.get("more_body")) or not is_revoked():
            await send(message)
            return
        ended = True
        refusal = problem(TaskyardError("denied", _REVOKED))
        if starts:
            await send({"type": "http.response.start", "status": refusal.status_code, "headers": refusal.raw_headers})
        await send({"type": "http.response.body", "body": refusal.body if starts else b""})

    return checked
