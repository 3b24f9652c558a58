"""Finds the runs to try, and reads their histories."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from taskyard import TaskyardError
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.contract.messages.runs import RunHistory, RunsPage
from taskyard.journal import history
from taskyard.journal.store import Journal
from taskyard_cli.client.journals import READ_SECONDS, may_read_stream
from taskyard_cli.validation.trials.messages import Trial

_PAGE = 500
_READ_AT_ONCE = 16
_CATCH_UP_SECONDS = 30


class Runs:
    """The runs of these agents' workflows. With no `owner`, they are everyone's for an operator."""

    def __init__(self, client: AdminClient, agents: list[str], owner: str | None) -> None:
        self.owner = owner
        """Whose runs they are, once they have been listed. None for everyone's."""
        self._client = client
        self._agents = agents
        self._reads_stream = False
        self._schemas: dict[tuple[str, str], dict[str, Any]] = {}

    async def of_task(self, task_id: str) -> AsyncIterator[Trial]:
        """Those of one task that are open, or if none is, those that have ended."""
        owner = self.owner = self.owner or self._client.caller
        await self._prepare(owner, task_id)
        runs = await self._histories(owner, task_id)
        if not any(run.agent in self._agents for run in runs):
            others = ", ".join(dict.fromkeys(f"{run.workflow} of {run.agent}" for run in runs))
            has = f" It has {others}." if runs else ""
            raise TaskyardError(
                "not_found", f"Task {task_id!r} has no run of a workflow of {', '.join(self._agents)}.{has}"
            )
        for trial in self._trials(owner, task_id, runs):
            yield trial

    async def all_open(self) -> AsyncIterator[Trial]:
        tasks = await self._open_tasks()
        if tasks:
            await self._prepare(*tasks[0])
        for first in range(0, len(tasks), _READ_AT_ONCE):
            some = tasks[first : first + _READ_AT_ONCE]
            for task, runs in zip(some, await asyncio.gather(*(self._still_open(*each) for each in some)), strict=True):
                for trial in self._trials(*task, runs):
                    yield trial

    async def _open_tasks(self) -> list[tuple[str, str]]:
        tasks: set[tuple[str, str]] = set()
        for agent in self._agents:
            page = await self._first_page(agent)
            self.owner = page.owner
            while True:
                tasks.update((run.caller, run.task_id) for run in page.runs)
                if page.cursor is None:
                    break
                page = await self._client.open_runs(owner=self.owner, agent=agent, limit=_PAGE, cursor=page.cursor)
        return sorted(tasks)

    async def _first_page(self, agent: str) -> RunsPage:
        give_up = time.monotonic() + _CATCH_UP_SECONDS
        while (page := await self._client.open_runs(owner=self.owner, agent=agent, limit=_PAGE)).is_behind:
            if time.monotonic() > give_up:
                raise UnavailableError("The auditor is behind the journal, so its list of open runs is not whole.")
            await asyncio.sleep(0.2)
        return page

    async def _prepare(self, caller: str, task_id: str) -> None:
        self._reads_stream = await may_read_stream(self._client, caller, task_id)
        self._schemas = {(tool["agent"], tool["name"]): tool["input_schema"] for tool in await self._client.tools()}

    def _trials(self, caller: str, task_id: str, runs: list[RunHistory]) -> list[Trial]:
        own = (run for run in runs if run.agent in self._agents)
        return [Trial(caller, task_id, run, self._schemas.get((run.agent, run.workflow))) for run in own]

    async def _still_open(self, caller: str, task_id: str) -> list[RunHistory]:
        try:
            return [run for run in await self._histories(caller, task_id) if run.is_open]
        except TaskyardError as error:
            if error.code != "not_found":  # It has ended and expired since it was listed.
                raise
            return []

    async def _histories(self, caller: str, task_id: str) -> list[RunHistory]:
        if self._reads_stream:
            journal = Journal(self._client.bus, caller, task_id, strict=True)
            try:
                await asyncio.wait_for(journal.read(), READ_SECONDS)
            except TimeoutError:
                raise UnavailableError(
                    f"The journal of task {task_id!r} could not be read in {READ_SECONDS} s."
                ) from None
            if state := journal.state():
                return history.runs(state, secrets=True)
        return await self._client.run_histories(caller, task_id)
