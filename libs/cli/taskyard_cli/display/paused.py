"""Shows the agents and tools that are paused."""

from collections.abc import Sequence
from datetime import datetime

from taskyard.contract.limits import WHOLE_AGENT, Paused, PausedList
from taskyard_cli.display.output import print_json, print_table
from taskyard_cli.display.text import one_line
from taskyard_cli.display.waits import clock_time


def print_paused(paused: Sequence[Paused], *, as_json: bool = False) -> None:
    if as_json:
        print_json(PausedList(list(paused)))
    elif paused:
        print_table(("PAUSED", "TOOL", "BY", "SINCE", "REASON"), map(_row, paused))
    else:
        print("Nothing is paused.")


def _row(each: Paused) -> tuple[str, ...]:
    since, tool = datetime.fromisoformat(each.since).timestamp(), "(all)" if each.tool == WHOLE_AGENT else each.tool
    return each.agent, tool, each.by, clock_time(since), one_line(each.reason or "-", 200)
