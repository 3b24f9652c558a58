"""For the commands that read journals in their own process."""

from taskyard.bus import jetstream, streams
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects

READ_SECONDS = 120
"""How long to wait for a journal, whose readers would otherwise retry for ever."""


async def may_read_stream(client: AdminClient, owner: str, task_id: str) -> bool:
    try:
        await jetstream.get_last(client.bus, streams.JOURNAL, subjects.journal(owner, task_id))
    except (UnavailableError, jetstream.RefusedError):
        return False
    return True
