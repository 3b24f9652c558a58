"""`taskyard tail`: follows one task's events, or all of a caller's."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator

import msgspec
from cachetools import LRUCache
from nats.aio.msg import Msg

from taskyard import Event, TaskyardError
from taskyard.bus.connection import flush
from taskyard.client.admin import AdminClient
from taskyard.contract import subjects
from taskyard.contract.events import FinishData
from taskyard.contract.result import StepNote
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.events import event_line, note_line
from taskyard_cli.display.output import print_json, say
from taskyard_cli.display.result import say_warnings
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_Update = Event | tuple[str, StepNote]
"""An event, or a note of progress with its task's id."""
_MOST_HELD = 10_000
_EPILOG = """
With --json, each event is one line, and tools' notes of progress go to standard error.
"""


def main(argv: list[str]) -> int:
    parser = Parser("tail")
    parser.epilog = _EPILOG
    parser.add_argument(
        "task_id", nargs="?", metavar="ID", help="follow this task from its start. Without it: all of yours, from now"
    )
    parser.add_owner()
    options = parser.parse_args(argv)
    if options.owner is not None and options.task_id is None:
        parser.error("--owner needs a task's ID")
    interrupt_on_stop()
    with contextlib.suppress(KeyboardInterrupt):  # That is how following is meant to end.
        asyncio.run(_tail(options))
    return SUCCESS


async def _tail(options: argparse.Namespace) -> None:
    async with AdminClient(caller=options.caller) as client:
        everything = options.task_id is None
        async for event in _all_events(client) if everything else _events(client, options.task_id, options.owner):
            if isinstance(event, tuple):
                # With --json each line is a stored event, so notes go to standard error.
                line = note_line(event[1], event[0] if everything else None)
                print(line, file=sys.stderr if options.json else sys.stdout, flush=True)
            elif options.json:
                print_json(event)
            else:
                print(event_line(event, with_task=everything), flush=True)
                if event["type"] == "taskyard.finish" and not everything:
                    say_warnings(await _warnings(client, event["data"], options))


async def _warnings(client: AdminClient, finish: FinishData, options: argparse.Namespace) -> list[str]:
    """They name any effects that stand. A long list is not in the event."""
    if "warnings" in finish.get("refs", {}):
        return (await client.get(options.task_id, owner=options.owner)).warnings
    return finish.get("warnings") or []


async def _events(client: AdminClient, task_id: str, owner: str | None) -> AsyncIterator[_Update]:
    # `get` comes first: `events` would wait for ever for a planner, and says nothing of a rejected task.
    result = await client.get(task_id, owner=owner)
    if result.status == "rejected":
        raise TaskyardError("invalid_task", f"The task was rejected, so it has no events. {result.answer}")
    async with client.connection.follow(task_id, owner=owner, text=False, notes=True) as updates:
        async for update in updates:
            if isinstance(update, StepNote):
                yield task_id, update
            elif isinstance(update, dict):
                yield update


async def _all_events(client: AdminClient) -> AsyncIterator[_Update]:
    connection = client.bus.nats
    messages: asyncio.Queue[Msg] = asyncio.Queue(_MOST_HELD)
    await connection.subscribe(f"{subjects.events(client.caller, '')}*", cb=messages.put)
    await connection.subscribe(subjects.all_progress(client.caller), cb=messages.put)
    await flush(connection)
    say(f"Following the tasks of {client.caller}. Ctrl-C stops.")
    said: LRUCache[tuple[str, str], StepNote] = LRUCache(_MOST_HELD)  # Agents repeat their notes.
    while message := await messages.get():
        _, kind, _, task, *_ = message.subject.split(".")
        if kind == "events":
            for event in msgspec.json.decode(message.data):
                yield event
        elif said.get((task, (note := msgspec.json.decode(message.data, type=StepNote)).step)) != note:
            said[task, note.step] = note
            yield subjects.decode_id(task), note
