"""Removes finished tasks' content from what NATS stores. Each function is safe to repeat.

That covers the journal, blobs, claims, queued steps, rejections, dead letters and the task's thread. In the journal a
`start` and a `finish` that has `erased` take the place of the task's events, under the ids of its first two. A planner
lets go of a journal in its memory within a minute, and never serves one that was erased. An agent's cache of a
provider's replies is left to expire.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from taskyard.bus import blobs, claims, jetstream, partitions, step_queues, streams
from taskyard.bus.connection import Bus, UnavailableError
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply
from taskyard.contract.result import Erased, Result
from taskyard.journal import tombstone
from taskyard.journal.state import undo_run
from taskyard.journal.store import Journal
from taskyard.runtime.service import Node
from taskyard_planner.adapters import ports
from taskyard_planner.adapters.erasure.family import Member
from taskyard_planner.adapters.stores.threads import ThreadStore

_CLAIMS_AT_ONCE = 32
_ERASED_REPLY = encode(AttemptReply(error=Error("outcome_unknown", "Its task has been erased.")))
_RECORDS = ("kept", "retried")
"""Among a run's blobs, these hold only ids. Expiry needs the first, and the second stops a second retry."""


@dataclass
class Stores:
    """The adapters through which an erasure reaches what a planner has stored."""

    node: Node
    queues: ports.Queues
    callers: ports.Callers
    threads: ThreadStore


class _Letter(msgspec.Struct):
    caller: str
    task_id: str


async def require_closed(stores: Stores, member: Member) -> None:
    """Raise `unavailable` if a queue still holds the task or a sub-task, since a planner would then write more."""
    bus, caller = stores.node.bus, member.run.caller
    # A restored mesh lacks the queues of the earlier sets of partitions, which the audit may still name.
    queues = {name for each in (await partitions.in_use(bus)).partitions for name in (each.tasks, each.wakes)}
    for message in {member.survey.first_message, member.survey.message[1]}:
        stream, _, place = message.partition(":")
        if stream in queues:
            sequence, _, nanoseconds = place.partition(":")
            held = await jetstream.get_at(bus, stream, int(sequence))
            if held and str(held.nanoseconds) == nanoseconds:
                raise UnavailableError(f"A planner has yet to close task {member.run.task_id!r}.")
    for subtask in set(member.survey.subtasks) - {child.task_id for child in member.survey.children}:
        if await stores.queues.has_subtask(caller, subtask) or await Journal(bus, caller, subtask).last_event():
            raise UnavailableError(f"The sub-task {subtask!r} has yet to be cancelled.")


async def remove_run(stores: Stores, member: Member, erased: Erased) -> None:
    bus, run, survey = stores.node.bus, member.run, member.survey
    # The journal goes first, so that nobody reads an event whose blobs are gone, or puts the task back on its thread.
    await Journal(bus, run.caller, run.task_id).replace_with_tombstone(run.run, erased)
    step_streams = await step_queues.all_streams(bus)
    for each in (run.run, undo_run(run.run)):
        await asyncio.gather(*(_purge(bus, stream, subjects.step("*", each, "*")) for stream in step_streams))
        await _remove_blobs(bus, each)
    for start in range(0, len(survey.claims), _CLAIMS_AT_ONCE):
        some = survey.claims[start : start + _CLAIMS_AT_ONCE]
        await asyncio.gather(*(claims.replace_reply(bus, key, _ERASED_REPLY) for key in some))
    if survey.thread_id is not None:
        await stores.threads.erase(run.caller, survey.thread_id)
    for task_id in {run.task_id, *survey.subtasks}:
        if rejection := await stores.callers.find_rejection(run.caller, task_id):
            await remove_rejection(stores, run.caller, rejection, erased)


async def remove_rejection(stores: Stores, caller: str, rejection: Result, erased: Erased) -> None:
    """Its words may quote the task."""
    said = tombstone.notice(rejection.task_id, erased)
    error = rejection.error and Error(rejection.error.code, said)
    await stores.callers.keep_rejection(
        caller, msgspec.structs.replace(rejection, answer=said, error=error, labels={}, erased=erased)
    )


async def remove_mentions(bus: Bus, tasks: Sequence[tuple[str, str]]) -> None:
    """Remove the dead letters of these tasks, each a caller and an id, and the large replies that name one."""
    sequence = 0
    while found := await jetstream.get_next(bus, streams.DEAD, subjects.dead("*"), sequence):
        sequence = found.sequence
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if msgspec.structs.astuple(msgspec.json.decode(found.body, type=_Letter)) in tasks:
                await jetstream.delete(bus, streams.DEAD, sequence)
    sequence, ids = 0, [encode(task_id) for _, task_id in tasks]
    while found := await jetstream.get_next(bus, streams.BLOBS, blobs.prefix("*", blobs.REPLY) + ">", sequence):
        sequence = found.sequence
        if any(task_id in found.body for task_id in ids):
            await _purge(bus, streams.BLOBS, found.subject.rpartition(".")[0] + ".*")


async def _remove_blobs(bus: Bus, run: str) -> None:
    own = blobs.prefix(blobs.MESH, run)
    filters: set[str] = set()
    request: dict[str, Any] = {"subjects_filter": blobs.prefix("*", run) + ">", "offset": 0}
    while page := (await jetstream.call(bus, f"STREAM.INFO.{streams.BLOBS}", request))["state"].get("subjects"):
        request["offset"] += len(page)
        for subject in page:
            if not subject.startswith(own):
                filters.add(blobs.prefix(subject.split(".")[2], run) + ">")
            elif subject.removeprefix(own).partition(".")[0] not in _RECORDS:
                filters.add(subject)
    for each in filters:
        await _purge(bus, streams.BLOBS, each)


async def _purge(bus: Bus, stream: str, subject: str) -> None:
    await jetstream.call(bus, f"STREAM.PURGE.{stream}", {"filter": subject})
