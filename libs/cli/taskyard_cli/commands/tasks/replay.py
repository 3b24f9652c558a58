"""`taskyard replay`: rebuilds a Result from the journal, or tries new code on the open runs of workflows."""

import argparse
import asyncio
import os
from pathlib import Path

import msgspec

from taskyard import Result, TaskyardError
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.journal.event import Event
from taskyard.journal.result import result_of
from taskyard.journal.state import State, fold
from taskyard.journal.store import Journal, restore
from taskyard_cli.client.history import rows_of
from taskyard_cli.client.journals import READ_SECONDS, may_read_stream
from taskyard_cli.commands.arguments import Parser, whole_number
from taskyard_cli.display.output import print_json, say
from taskyard_cli.display.result import print_task
from taskyard_cli.display.rows import PlanRows
from taskyard_cli.exits import FAILURE, SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_TRIAL_SECONDS = 10
_EPILOG = """
With an ID alone, it needs only NATS. A caller who may not read the journal's stream gets the events from a planner,
with secret outputs masked.

With --against, it imports the file and runs each workflow's own code, but no tool and no local step. Each run gets a
verdict:

  fits         The code asks for all that the history has.
  differs      The run would wait for other code. A call differs or is
               left out, the input does not fit, the workflow is gone,
               or its version is lower than the run's.
  cannot tell  The code reads a call that has not ended, uses flow.state,
               hangs or exits. Or the task holds secrets, and you may
               not read the stream, as on a secure mesh.

It exits 0 if all fit or none is open, and otherwise 2. An operator gets everyone's runs. The list comes from the
auditor, and the command fails if that is down or stays behind for 30 s. Tasks that begin meanwhile are not tried, and
after three hangs in a row, nor are the other runs of that workflow and version. With an ID it needs no auditor, and
tries the task's ended runs if none is open. --json prints {ok, owner, agents, runs}.
"""


class _Reply(msgspec.Struct):
    events: list[Event] = []


def main(argv: list[str]) -> int:
    parser = Parser("replay")
    parser.epilog = _EPILOG
    parser.add_argument("task_id", nargs="?", metavar="ID", help="the task's id")
    parser.add_argument(
        "--against", type=Path, metavar="FILE", help="try this file's workflows on their open runs, or on that task's"
    )
    parser.add_argument(
        "--timeout", type=whole_number(1, 3600), metavar="SECONDS", help=f"for each run (default: {_TRIAL_SECONDS})"
    )
    parser.add_argument("--lifespan", action="store_true", help="enter the agent's lifespan, to have flow.state")
    parser.add_owner()
    options = parser.parse_args(argv)
    client = AdminClient(caller=options.caller)
    owner = client.caller if options.owner is None else options.owner
    if not subjects.is_caller(owner):
        parser.error(f"--owner: {owner!r} cannot name a caller")
    task_id = options.task_id
    if task_id is not None and (not 0 < len(task_id) <= 128 or task_id.encode(errors="ignore").decode() != task_id):
        parser.error("an id is text of 1 to 128 characters")
    if options.against:
        return _try_file(client, options)
    if task_id is None or options.timeout or options.lifespan:
        parser.error("give an ID, or --against FILE" if task_id is None else "--timeout and --lifespan need --against")
    result, plan = asyncio.run(_replay(client, owner, options.task_id))
    if options.json:
        print_json(result)
    else:
        print_task(result, plan, owner)
    return SUCCESS


def _try_file(client: AdminClient, options: argparse.Namespace) -> int:
    from taskyard_cli.validation.trials.process import CodeUnderTrial
    from taskyard_cli.validation.trials.report import try_runs

    path: Path = options.against
    if path.suffix.lower() != ".py" or not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise TaskyardError("invalid_input", f"--against takes a Python file, and {str(path)[:200]!r} is none.")
    code = CodeUnderTrial(path, options.timeout or _TRIAL_SECONDS, enters_lifespans=options.lifespan)
    interrupt_on_stop()
    all_fit = asyncio.run(try_runs(client, code, options.owner, options.task_id, as_json=options.json))
    return SUCCESS if all_fit else FAILURE


async def _replay(client: AdminClient, owner: str, task_id: str) -> tuple[Result, PlanRows]:
    try:
        async with client, asyncio.timeout(READ_SECONDS):
            read = _from_stream if await may_read_stream(client, owner, task_id) else _from_planner
            state, events = await read(client, owner, task_id)
            if state is None:
                causes = "A task that is queued or was rejected has none, and finished ones expire."
                raise TaskyardError("not_found", f"{owner} has no journal for a task {task_id!r}. {causes}")
            result = result_of(state, secrets=owner == client.caller)
            as_followed = (msgspec.json.decode(msgspec.json.encode(event)) for event in events)
            return result, await rows_of(result, as_followed, client.read)
    except TimeoutError:
        raise UnavailableError(f"The journal of task {task_id!r} could not be read within {READ_SECONDS} s.") from None


async def _from_stream(client: AdminClient, owner: str, task_id: str) -> tuple[State | None, list[Event]]:
    journal = Journal(client.bus, owner, task_id)
    events = await journal.read()
    return journal.state(), events


async def _from_planner(client: AdminClient, owner: str, task_id: str) -> tuple[State | None, list[Event]]:
    events = (await client.connection.request_as(_Reply, "get", task_id=task_id, owner=owner, events=True)).events
    if any("secrets" in msgspec.json.decode(event.data).get("refs", {}) for event in events):
        say("warning: Events hold no secret values, so those are masked. `taskyard status` shows a secret output.")
    entries = [await restore(client.bus, event, secrets=False) for event in events]
    return fold(owner, task_id, entries) if entries else None, events
