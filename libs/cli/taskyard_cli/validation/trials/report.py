"""Tries a file on each run, and prints the verdicts."""

from collections import Counter

import msgspec

from taskyard.client.admin import AdminClient
from taskyard_cli.display.output import print_json
from taskyard_cli.display.text import counted, one_line
from taskyard_cli.validation.trials.process import CodeUnderTrial
from taskyard_cli.validation.trials.runs import Runs

_WORDS = {"fits": "fits", "differs": "differs", "cannot_tell": "cannot tell"}


class Row(msgspec.Struct, kw_only=True):
    caller: str
    task_id: str
    step: str
    agent: str
    workflow: str
    version: int | str | None
    verdict: str
    detail: str

    def __str__(self) -> str:
        version = "" if self.version is None else f", version {self.version}"
        parts = (self.task_id, self.caller, f"step {self.step}", f"{self.workflow}{version}")
        detail = f"\n{'':13}{one_line(self.detail, 2000)}" if self.detail else ""
        return f"{_WORDS[self.verdict]:<13}{'  '.join(map(one_line, parts))}{detail}"


async def try_runs(
    client: AdminClient, code: CodeUnderTrial, owner: str | None, task_id: str | None, *, as_json: bool
) -> bool:
    """Say whether all fit."""
    rows: list[Row] = []
    async with code, client:
        runs = Runs(client, code.agents, owner)
        async for trial in runs.all_open() if task_id is None else runs.of_task(task_id):
            verdict, run = await code.judge(trial), trial.run
            row = Row(
                caller=trial.caller,
                task_id=trial.task_id,
                step=run.step,
                agent=run.agent,
                workflow=run.workflow,
                version=run.version,
                verdict=verdict.kind,
                detail=verdict.detail,
            )
            rows.append(row)
            if not as_json:
                print(row, flush=True)
    counts = Counter(row.verdict for row in rows)
    all_fit = counts["fits"] == len(rows)
    if as_json:
        print_json({"ok": all_fit, "owner": runs.owner, "agents": code.agents, "runs": rows})
    elif task_id is None:
        whose = "" if runs.owner is None else f" for the caller {one_line(runs.owner)}"
        tally = f": {counts['fits']:,} fit, {counts['differs']:,} differ, {counts['cannot_tell']:,} cannot be told"
        print(f"{counted(len(rows), 'open run')} of {', '.join(code.agents)}{whose}{tally if rows else ''}.")
    return all_fit
