"""The options that set a task's labels, and those that find tasks."""

import argparse
from collections.abc import Sequence
from typing import Any, cast, get_args

from taskyard import Status, TaskyardError
from taskyard.client.bulk import MOST_TASKS, Filters
from taskyard.contract.labels import with_label
from taskyard_cli.commands.arguments import Parser, whole_number

_TIME = "a date, an RFC 3339 time, or an age such as 15m, 2h or 7d"


class _AddLabel(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, pair: Any, flag: str | None = None
    ) -> None:
        try:
            options.labels = with_label(options.labels or {}, pair)
        except TaskyardError as error:
            parser.error(f"--label: {error.message}")


class _Once(argparse.Action):
    """Refuses a filter that is given twice, where argparse would keep the last."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} is given twice, and takes one value")
        setattr(options, self.dest, value)


def add_labels(parser: "argparse._ActionsContainer", purpose: str) -> None:
    parser.add_argument("--label", dest="labels", action=_AddLabel, metavar="NAME=VALUE", help=purpose)


def add_filters(parser: Parser, *, owner: str) -> None:
    group = parser.add_argument_group("filters", "A task must pass them all.")
    add_labels(group, "it has this label. Repeat it for several")
    group.add_argument("--text", action=_Once, metavar="WORDS", help="it has all these words, or this id")
    group.add_argument("--capability", action=_Once, metavar="NAME", help="a step of it has this capability or tool")
    statuses: Sequence[str] = get_args(Status)
    group.add_argument("--status", action=_Once, choices=statuses, metavar="STATUS", help=", ".join(statuses))
    group.add_argument("--parent", action=_Once, metavar="ID", help="it is a sub-task of this task")
    group.add_argument("--since", action=_Once, metavar="TIME", help=f"it started then or later: {_TIME}")
    group.add_argument("--until", action=_Once, metavar="TIME", help="it started before then")
    group.add_argument("--owner", action=_Once, metavar="NAME", help=owner)


def add_bulk(parser: Parser, *, owner: str) -> None:
    """The options with which a command takes filters in place of an ID."""
    add_filters(parser, owner=owner)
    parser.add_argument("--yes", action="store_true", help="with filters: do not ask first")
    most = whole_number(1, MOST_TASKS)
    parser.add_argument("--limit", type=most, metavar="N", help="with filters: take only the oldest N")


def filters_of(options: argparse.Namespace) -> Filters:
    given = {name: value for name in Filters.__annotations__ if (value := getattr(options, name)) is not None}
    return cast(Filters, given)


def is_bulk(parser: Parser, options: argparse.Namespace) -> bool:
    """Whether filters name the tasks, and not an ID. It exits if both or neither do."""
    filters = filters_of(options)
    if options.task_id is None and not filters:
        parser.error("give a task's ID, or filters such as --label NAME=VALUE")
    if options.task_id is not None and (filters.keys() - {"owner"} or options.limit):
        parser.error("give a task's ID or filters, and not both. Put several words of --text in quotes")
    return options.task_id is None
