"""`taskyard status`: shows one task, or the whole mesh."""

import argparse
import asyncio
import contextlib

from taskyard import Client, TaskyardError
from taskyard.client.admin import AdminClient
from taskyard.contract.result import TaskSummary
from taskyard_cli.client.finding.table import print_tasks, whose_only
from taskyard_cli.client.history import look_up
from taskyard_cli.client.mesh_status import MeshStatus, mesh_status
from taskyard_cli.client.open_runs import OpenRuns, open_runs
from taskyard_cli.client.watch import watch
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json, print_table, say
from taskyard_cli.display.paused import print_paused
from taskyard_cli.display.result import print_task
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_RECENT = 10
_EPILOG = """
With an ID, each step is one line, however many items it has. Up to 50 of a workflow's calls follow it, with the open
and the failed ones kept first.

With no ID, it shows each service's replicas, backlog and versions, what is paused, and the ten newest tasks. It also
counts the open runs of each workflow by the version that they began under, and lists the first ten that wait for code.
An operator sees everyone's runs. With --json, they are in `workflows`.

--watch goes on while no planner answers. BACKLOG counts the messages that wait for a service or that it is working on,
and the router and the scoper have no queue. RATE/S counts the tasks, steps, events or requests handled since the last
look. ERRORS counts the failures since each replica that is up started. With --json, each line is {time, services} or
{time, error}.
"""


def main(argv: list[str]) -> int:
    parser = Parser("status")
    parser.epilog = _EPILOG
    parser.add_argument("task_id", nargs="?", metavar="ID", help="a task's id")
    parser.add_owner()
    parser.add_argument("--watch", action="store_true", help="show the services every 2 s, until Ctrl-C")
    options = parser.parse_args(argv)
    if not options.watch:
        asyncio.run(_show(options))
        return SUCCESS
    if options.task_id is not None or options.owner is not None:
        parser.error("--watch shows the services, and takes no ID or --owner. `taskyard tail ID` follows a task")
    interrupt_on_stop()
    with contextlib.suppress(KeyboardInterrupt):  # That is how watching is meant to end.
        asyncio.run(_show(options))
    return SUCCESS


async def _show(options: argparse.Namespace) -> None:
    async with AdminClient(caller=options.caller) as client:
        if options.watch:
            await watch(client, as_json=options.json)
        elif options.task_id is None:
            await _show_mesh(client, options)
        elif options.json:
            print_json(await client.get(options.task_id, owner=options.owner))
        else:
            result, plan = await look_up(client, options.task_id, options.owner)
            print_task(result, plan, options.owner or client.caller)


async def _show_mesh(client: AdminClient, options: argparse.Namespace) -> None:
    mesh = await mesh_status(client)
    tasks = await _recent_tasks(client, mesh, options.owner)
    runs = None if tasks is None else await _open_runs(client, mesh, options.owner)
    paused = await client.paused()
    if options.json:
        print_json({"services": mesh.services, "demo": mesh.demo, "paused": paused, "tasks": tasks, "workflows": runs})
        return
    if mesh.demo:
        print("Demo mode: answers come from sample data.\n")
    services = [(s.name, len(s.replicas), "-" if s.backlog is None else s.backlog, s.versions) for s in mesh.services]
    columns = 4 if any(versions for *_, versions in services) else 3
    print_table(("SERVICE", "REPLICAS", "BACKLOG", "VERSIONS")[:columns], (row[:columns] for row in services))
    if paused:
        print()
        print_paused(paused)
    if runs and runs.counts:
        _print_runs(runs)
    if tasks:
        print()
        print_tasks(tasks, with_caller=True)
    elif tasks is not None:
        print(f"\nNo tasks yet.{whose_only(options.owner)}")


async def _recent_tasks(client: Client, mesh: MeshStatus, owner: str | None) -> list[TaskSummary] | None:
    """The latest tasks, or None if the auditor is down. The services are still shown then, when they matter most."""
    if not any(service.name == "auditor" and service.replicas for service in mesh.services):
        say("warning: No auditor is up, so recent tasks cannot be listed.")
        return None
    try:
        return (await client.list(owner=owner)).tasks[:_RECENT]
    except TaskyardError as error:
        if error.code != "unavailable":
            raise
        say(f"warning: Recent tasks cannot be listed. {error}")
        return None


async def _open_runs(client: AdminClient, mesh: MeshStatus, owner: str | None) -> OpenRuns | None:
    try:
        runs = await open_runs(client, mesh, owner)
    except TaskyardError as error:
        say(f"warning: The open runs of workflows cannot be listed. {error}")
        return None
    if runs.is_behind and runs.counts:
        say("warning: The auditor is behind the journal, so the counts of open runs may be too.")
    return runs


def _print_runs(runs: OpenRuns) -> None:
    print()
    print_table(
        ("AGENT", "WORKFLOW", "BEGAN UNDER", "VERSIONS UP", "OPEN RUNS", "WAITING FOR CODE"),
        (
            (c.agent, c.workflow, c.version, ", ".join(c.versions_up) or "-", f"{c.open:,}", f"{c.waiting_for_code:,}")
            for c in runs.counts
        ),
    )
    if waiting := runs.waiting_for_code:
        print()
        rows = ((run.task_id, run.caller, run.step, run.workflow, run.differs) for run in waiting)
        print_table(("WAITING FOR CODE", "CALLER", "STEP", "WORKFLOW", "WHAT DIFFERS"), rows)
        if (more := sum(each.waiting_for_code for each in runs.counts) - len(waiting)) > 0:
            print(f"And {more:,} more. `taskyard replay --against FILE` lists them all.")
