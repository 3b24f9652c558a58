"""Sends each labelled task to the mesh, and keeps what came back."""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from taskyard import Client, Result, TaskyardError
from taskyard_cli.client.concurrency import map_concurrently
from taskyard_cli.evaluation.cases import Case

_IN_FLIGHT = 4
_TASK_SECONDS = 120


class Trial(NamedTuple):
    """A case, and what came of running it."""

    case: Case
    result: Result
    seconds: float
    revised: bool


async def run_cases(client: Client, cases: Sequence[Case], done: Callable[[], None], *, dry_run: bool) -> list[Trial]:
    async def run_one(case: Case) -> Trial:
        trial = await _run_case(client, case, dry_run)
        done()
        return trial

    trials = await map_concurrently(run_one, cases, _IN_FLIGHT)
    return sorted(trials, key=lambda trial: trial.case.line)


async def _run_case(client: Client, case: Case, dry_run: bool) -> Trial:
    fields: dict[str, Any] = {"dry_run": dry_run}
    if case.earlier:
        fields["thread_id"] = uuid.uuid4().hex
    for text in case.earlier:
        await _cancel_if_unfinished(client, await _ask(client, {"text": text, **fields}))
    started = time.perf_counter()
    result = await _ask(client, {"text": case.text, **fields})
    seconds = time.perf_counter() - started
    await _cancel_if_unfinished(client, result)
    ran = not dry_run and result.status != "rejected"
    return Trial(case, result, seconds, ran and await _was_revised(client, result.task_id))


async def _ask(client: Client, task: dict[str, Any]) -> Result:
    task_id = uuid.uuid4().hex
    try:
        return await client.ask(task, task_id=task_id, timeout=_TASK_SECONDS)
    except TaskyardError as error:
        if error.code != "timeout":
            raise
        return await client.get(task_id)  # It is scored as it stands.


async def _cancel_if_unfinished(client: Client, result: Result) -> None:
    """Cancel a task that still waits, or its high-risk step could later be approved and run for real."""
    if not result.finished:
        with contextlib.suppress(TaskyardError):
            await client.cancel(result.task_id)


async def _was_revised(client: Client, task_id: str) -> bool:
    reply = await client.history(task_id)
    return any(event["type"] == "taskyard.revise" for event in reply.get("events", []))
