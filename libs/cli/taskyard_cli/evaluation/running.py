"""Sends each labelled task to the mesh, and keeps what came back."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from taskyard import Result, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.messages.prompt import MODEL_AGENT
from taskyard_cli.client.concurrency import map_concurrently
from taskyard_cli.client.pauses import ask_or_leave
from taskyard_cli.display.output import say
from taskyard_cli.display.result import describe_status
from taskyard_cli.evaluation.cases import Case

_IN_FLIGHT = 4
_TASK_SECONDS = 120
_SECONDS_WITH_MODEL = 900
"""A model on the CPU may be slow, and its first task waits for it to be fetched."""


class Trial(NamedTuple):
    """A case, and what came of running it."""

    case: Case
    result: Result
    seconds: float
    revised: bool

    @property
    def used_model(self) -> bool:
        return self.result.spent.tokens > 0


async def run_cases(
    client: AdminClient, cases: Sequence[Case], done: Callable[[], None], *, dry_run: bool, one_by_one: bool = False
) -> list[Trial]:
    """With a model, tasks always go one by one, or the latency would count their wait for each other."""
    has_model = any(tool["agent"] == MODEL_AGENT for tool in await client.tools())
    limit = _SECONDS_WITH_MODEL if has_model else _TASK_SECONDS

    async def run_one(case: Case) -> Trial:
        trial = await _run_case(client, case, dry_run, limit)
        done()
        return trial

    trials = await map_concurrently(run_one, cases, 1 if one_by_one or has_model else _IN_FLIGHT)
    return sorted(trials, key=lambda trial: trial.case.line)


async def _run_case(client: AdminClient, case: Case, dry_run: bool, limit: float) -> Trial:
    fields: dict[str, Any] = {"dry_run": dry_run}
    if case.earlier:
        fields["thread_id"] = uuid.uuid4().hex
    for text in case.earlier:
        await _cancel_if_unfinished(client, case, await _ask(client, {"text": text, **fields}, limit))
    started = time.perf_counter()
    result = await _ask(client, {"text": case.text, **fields}, limit)
    seconds = time.perf_counter() - started
    await _cancel_if_unfinished(client, case, result)
    ran = not dry_run and result.status != "rejected"
    return Trial(case, result, seconds, ran and await _was_revised(client, result.task_id))


async def _ask(client: AdminClient, task: dict[str, Any], limit: float) -> Result:
    """The final Result, or the one that is scored as it stands, since the task needs a person or too much time."""
    task_id, deadline = uuid.uuid4().hex, time.time() + _TASK_SECONDS

    def outlasts(result: Result) -> bool:
        return any(pause.expires_at > deadline for pause in result.pauses)

    try:
        async with asyncio.timeout(limit):
            return await ask_or_leave(client, task | {"task_id": task_id}, task_id, outlasts)
    except TimeoutError:
        return await client.get(task_id)


async def _cancel_if_unfinished(client: AdminClient, case: Case, result: Result) -> None:
    """Cancel a task that still waits, or its high-risk step could later be approved and run for real."""
    if result.finished:
        return
    if result.status != case.status:
        say(f"warning: line {case.line}: its task is cancelled, and scored as it stood: {describe_status(result)}.")
    with contextlib.suppress(TaskyardError):
        result = await client.cancel(result.task_id)
        if not (result.finished or result.approvals):  # A temporary mesh must not end before the undos do.
            say(f"line {case.line}: waiting for its task's undos...")
            result = await client.wait(result.task_id, timeout=_TASK_SECONDS)
    if not (result.finished and all(undo.success for undo in result.undone.values())):
        say(f"warning: line {case.line}: task {result.task_id} is not fully undone, so some effects may stand.")


async def _was_revised(client: AdminClient, task_id: str) -> bool:
    reply = await client.history(task_id)
    return any(event["type"] == "taskyard.revise" for event in reply.get("events", []))
