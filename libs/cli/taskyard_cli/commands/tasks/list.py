"""`taskyard list`: finds tasks."""

import argparse
import asyncio

from taskyard import Client, TaskPage
from taskyard_cli.client.finding.table import print_tasks, warn_if_behind, whose_only
from taskyard_cli.commands.arguments import Parser, whole_number
from taskyard_cli.commands.filters import add_filters, filters_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.exits import SUCCESS

_PAGE_ROWS = 500
_EPILOG = """
A time with no zone is in UTC. If the auditor is behind, the command warns that the latest tasks may be missing.

Words: no character is an operator, so 50%, C-4 and OR find what is written so. Strokes, as in ø, make no difference. In
Chinese, Japanese, Korean, Thai, Lao, Khmer and Burmese, any run of letters is found. A compound such as a-b-c also
finds a task that has both a-b and b-c. A masked secret is never found.

Limits: a search has up to 256 characters. Only the first 2,000 characters of an error or of one plan's inputs are
searched, and the first 5,000 different words and symbols of a text. A text or a plan of over 64 KiB is not searched,
apart from the plan's capabilities.
"""


def main(argv: list[str]) -> int:
    parser = Parser("list")
    parser.epilog = _EPILOG
    parser.add_argument("words", nargs="*", default=[], metavar="WORD", help="the same as --text")
    add_filters(parser, owner="for operators: another caller's tasks, or '*' for everyone's")
    parser.add_argument("--order", choices=("newest", "oldest"), help="which come first (default: newest)")
    parser.add_argument(
        "--limit", type=whole_number(1, 100_000), default=50, metavar="N", help="how many (default: 50)"
    )
    parser.add_argument("--cursor", help="go on where an earlier list, with the same options, ended")
    options = parser.parse_intermixed_args(argv)
    if options.words:
        options.text = " ".join([*options.words, options.text or ""]).strip()
    page = asyncio.run(_read(options))
    warn_if_behind(page.is_behind)
    if options.json:
        print_json(page)
    elif page.tasks:
        print_tasks(page.tasks, with_caller=options.owner is not None)
    else:
        none = "No task matches." if filters_of(options) or options.cursor else "No tasks yet."
        say(none + whose_only(options.owner))
    if page.cursor and not options.json:
        say(f"There are more. Raise --limit, or add --cursor={page.cursor}")
    return SUCCESS


async def _read(options: argparse.Namespace) -> TaskPage:
    whole = TaskPage([], options.cursor or "")
    async with Client(caller=options.caller) as client:
        while whole.cursor is not None and (left := options.limit - len(whole.tasks)):
            limit, cursor = min(left, _PAGE_ROWS), whole.cursor or None
            page = await client.list(**filters_of(options), order=options.order, limit=limit, cursor=cursor)
            whole = TaskPage(whole.tasks + page.tasks, page.cursor, whole.is_behind or page.is_behind)
    return whole
