"""`taskyard replay`: rebuilds a Result from the journal, in this process."""

import asyncio

import msgspec

from taskyard import Result, TaskyardError
from taskyard.bus import jetstream, streams
from taskyard.bus.connection import UnavailableError
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.journal.event import Event
from taskyard.journal.result import result_of
from taskyard.journal.state import State, fold
from taskyard.journal.store import Journal, restore
from taskyard_cli.client.history import rows_of
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json, say
from taskyard_cli.display.result import print_task
from taskyard_cli.display.rows import PlanRows
from taskyard_cli.exits import SUCCESS

_SECONDS = 120
"""How long to wait for the journal, whose readers would otherwise retry for ever."""


class _Reply(msgspec.Struct):
    events: list[Event] = []


def main(argv: list[str]) -> int:
    parser = Parser("replay")
    parser.add_argument("task_id", metavar="ID", help="the task's id")
    parser.add_owner()
    options = parser.parse_args(argv)
    client = AdminClient(caller=options.caller)
    owner = client.caller if options.owner is None else options.owner
    if not subjects.is_caller(owner):
        parser.error(f"--owner: {owner!r} cannot name a caller")
    if not 0 < len(options.task_id) <= 128 or options.task_id.encode(errors="ignore").decode() != options.task_id:
        parser.error("an id is text of 1 to 128 characters")
    result, plan = asyncio.run(_replay(client, owner, options.task_id))
    if options.json:
        print_json(result)
    else:
        print_task(result, plan, owner)
    return SUCCESS


async def _replay(client: AdminClient, owner: str, task_id: str) -> tuple[Result, PlanRows]:
    try:
        async with client, asyncio.timeout(_SECONDS):
            read = _from_stream if await _may_read_stream(client, owner, task_id) else _from_planner
            state, events = await read(client, owner, task_id)
            if state is None:
                causes = "A task that is queued or was rejected has none, and finished ones expire."
                raise TaskyardError("not_found", f"{owner} has no journal for a task {task_id!r}. {causes}")
            result = result_of(state, secrets=owner == client.caller)
            as_followed = (msgspec.json.decode(msgspec.json.encode(event)) for event in events)
            return result, await rows_of(result, as_followed, client.read)
    except TimeoutError:
        raise UnavailableError(f"The journal of task {task_id!r} could not be read within {_SECONDS} s.") from None


async def _may_read_stream(client: AdminClient, owner: str, task_id: str) -> bool:
    try:
        await jetstream.get_last(client.bus, streams.JOURNAL, subjects.journal(owner, task_id))
    except (UnavailableError, jetstream.RefusedError):
        return False
    return True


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
