"""`taskyard schedule`: sets, lists, pauses, resumes, runs and removes schedules."""

import argparse
import asyncio
import re
from datetime import datetime
from typing import Any

from taskyard import Client, Schedule
from taskyard_cli.client.settling import settled_on
from taskyard_cli.client.task_source import read_task
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.commands.tasks.template import parameter_values
from taskyard_cli.display.output import json_text, print_json, print_json_or_text, print_table, say
from taskyard_cli.display.text import one_line
from taskyard_cli.exits import SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop

_FOR_SET = ("cron", "zone", "every", "template", "overlap", "paused")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_EPILOG = """
  taskyard schedule set NAME (--cron FIELDS [--zone ZONE] | --every TIME) TASK|FILE|-
  taskyard schedule set NAME (--cron FIELDS [--zone ZONE] | --every TIME) --template NAME [PARAMETER=VALUE...]
  taskyard schedule list [NAME]
  taskyard schedule pause|resume|run|remove NAME

set refuses a bad expression or zone, an expression that never fires, and a task or parameters that cannot run. A task
in words is planned at each run, so try it with `run --dry-run`. A template is used as it is at each run. Setting a
schedule again leaves it paused if it was. With other times, a tick that was already due still runs.

In --cron, L is the month's last day, LW its last weekday, 5L its last Friday, and MON#2 its second Monday. @hourly,
@daily, @weekly, @monthly and @yearly work too. A step that is longer than its field, such as */90 minutes, is refused.
So are the zones EST and MST, since they have no summer time.

run starts a run now, even while the schedule is paused, and moves no tick. Unless overlap is allowed, it fails while
another run has not ended, even one that only waits. remove also drops the history and any run that is still queued, but
a run that has begun goes on.
"""


def main(argv: list[str]) -> int:
    parser = Parser("schedule")
    parser.epilog = _EPILOG
    parser.add_argument("action", choices=("set", "list", "pause", "resume", "run", "remove"))
    parser.add_argument("words", nargs="*", default=[], metavar="WORD", help="see below")
    parser.add_argument("--cron", metavar="FIELDS", help='five fields, in quotes, such as "0 7 * * MON-FRI"')
    parser.add_argument("--zone", metavar="ZONE", help="the time zone of --cron, such as Europe/London (default: UTC)")
    parser.add_argument("--every", type=_seconds, metavar="TIME", help="seconds, or a time such as 15m, 2h or 1d")
    parser.add_argument("--template", metavar="NAME", help="the template to run, in place of a task")
    parser.add_argument("--overlap", choices=("skip", "allow"), help="while the last run has not ended (default: skip)")
    parser.add_argument("--paused", action="store_const", const=True, help="run nothing until it is resumed")
    parser.add_argument("--owner", metavar="NAME", help="for operators: the caller whose it is, or for list, *")
    options = parser.parse_intermixed_args(argv)
    _check_usage(parser, options)
    task = read_task(options.words[1]) if options.action == "set" and options.template is None else None
    client = Client(caller=options.caller)
    interrupt_on_stop()
    asyncio.run(_act(client, options, task))
    return SUCCESS


def _check_usage(parser: Parser, options: argparse.Namespace) -> None:
    count = len(options.words)
    if options.action != "set":
        if count > 1 or (not count and options.action != "list"):
            parser.error(f"{options.action} takes one NAME")
        if extra := next((name for name in _FOR_SET if getattr(options, name) is not None), None):
            parser.error(f"{options.action} takes no --{extra}")
    elif options.owner:
        parser.error("set takes no --owner, since a schedule runs as the caller who sets it")
    elif not count or (options.template is None and count != 2):
        parser.error("set takes a NAME, and then one TASK or --template. Put a task's words, and --cron, in quotes")


def _seconds(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,12}) ?([smhd]?)", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not whole seconds, or a time such as 15m, 2h or 1d")
    return int(found[1]) * _UNITS[found[2]]


async def _act(client: Client, options: argparse.Namespace, task: Any) -> None:
    name, *rest = options.words or [None]
    owner = options.owner
    async with client:
        match options.action:
            case "set":
                given = {each: value for each in _FOR_SET if (value := getattr(options, each)) is not None}
                if options.template is not None:
                    given["parameters"] = await parameter_values(client, options.template, rest)
                _print(await client.set_schedule(name, await settled_on(client, task), **given), options.json)
            case "pause":
                _print(await client.pause_schedule(name, owner=owner), options.json)
            case "resume":
                _print(await client.resume_schedule(name, owner=owner), options.json)
            case "run":
                task_id = await client.run_schedule(name, owner=owner)
                print_json_or_text(options.json, {"task_id": task_id}, task_id)
                say(f"Started. `taskyard status {task_id}{f' --owner {owner}' if owner else ''}` shows its Result.")
            case "remove":
                await client.remove_schedule(name, owner=owner)
                print_json_or_text(options.json, {"removed": name}, f"Removed {name}.")
            case _:
                schedules = await client.schedules(name, owner=owner)
                if options.json:
                    print_json({"schedules": schedules})
                elif name is None:
                    print_table(("SCHEDULE", "OWNER", "WHEN", "NEXT", "LAST RUN", "SKIPPED"), map(_row, schedules))
                else:
                    _show(schedules[0])


def _print(schedule: Schedule, as_json: bool) -> None:
    if as_json:
        print_json(schedule)
    else:
        print(_summary(schedule))


def _summary(schedule: Schedule) -> str:
    return f"{schedule.name}: {_when(schedule)}. {'It is' if schedule.paused else 'Next:'} {_next(schedule)}."


def _row(schedule: Schedule) -> tuple[object, ...]:
    last = next((f"{_time(run.at)} {run.status}" for run in schedule.runs), "")
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in schedule.totals.items() if reason != "ran")
    return schedule.name, schedule.owner, _when(schedule), _next(schedule), last, skipped


def _show(schedule: Schedule) -> None:
    print(_summary(schedule))
    what = f"template {schedule.template} with " if schedule.template else ""
    print(one_line(f"It runs {what}{json_text(schedule.parameters if schedule.template else schedule.task)}"))
    if schedule.runs:
        print()
        print_table(("RUN", "AT", "STATUS"), ((run.task_id, _time(run.at), run.status) for run in schedule.runs))
    if schedule.skips:
        print()
        rows = ((each.count, _time(each.at), _time(each.until), each.reason, each.message) for each in schedule.skips)
        print_table(("SKIPPED", "FROM", "UNTIL", "REASON", "DETAIL"), rows)


def _when(schedule: Schedule) -> str:
    return f"{schedule.cron} in {schedule.zone}" if schedule.cron else f"every {schedule.every:,} s"


def _next(schedule: Schedule) -> str:
    return _time(schedule.next[0]) if schedule.next else "paused" if schedule.paused else "never"


def _time(moment: datetime) -> str:
    return f"{moment:%a} {moment.isoformat(' ', 'seconds')}"
