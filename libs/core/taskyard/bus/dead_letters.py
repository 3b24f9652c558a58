"""Keeps a message that was given up on, so that an operator can inspect it."""

import logging

import msgspec

from taskyard.bus import jetstream
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import DeadLetter

log = logging.getLogger(__name__)

DEAD_LETTER_FORMAT = 1


async def keep(
    bus: Bus, service: str, reason: str, caller: str, task_id: str, step: str | None = None, body: object = None
) -> None:
    log.error("Giving up on task %r of %s: %s", task_id, caller, reason)
    letter = DeadLetter(
        format=DEAD_LETTER_FORMAT,
        service=service,
        caller=caller,
        task_id=task_id,
        step=step,
        reason=reason,
        body=msgspec.Raw(encode(body)),
    )
    await retry(lambda: jetstream.store(bus, subjects.dead(service), encode(letter)))
