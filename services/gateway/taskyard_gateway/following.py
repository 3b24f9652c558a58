"""One task as every adapter sees it."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from taskyard import Client
from taskyard.client.following import Update


def follow(
    client: Client,
    task_id: str,
    *,
    after: int = 0,
    owner: str | None = None,
    submit: Callable[[], Awaitable[object]] | None = None,
) -> AsyncGenerator[Update]:
    """A task's events above `after` (dicts), the pieces of a model's answer (str), and keep-alive ticks (None).

    It subscribes before it awaits `submit()`, and ends after `finish`. A rejected task has no events, so `get` it.
    Pieces stop for good at a gap or a restart, and the Result has the last word. The first item comes as soon as the
    task is found. It raises `not_found`, or `DrainingError` when the gateway stops. Close it with `aclosing`.
    """
    return client._follow(task_id, after=after, owner=owner, submit=submit)
