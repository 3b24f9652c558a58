"""`taskyard eval`: scores a mesh on a file of labelled tasks."""

import argparse
import asyncio
import re
from decimal import Decimal

from taskyard.client.admin import AdminClient
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.evaluation.batches import run_batches
from taskyard_cli.evaluation.call_scores import CallReport, score_calls
from taskyard_cli.evaluation.cases import HALVES, Case, read_cases
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.running import run_cases
from taskyard_cli.evaluation.scores import Report, score
from taskyard_cli.evaluation.screen import print_call_report, print_report, progress
from taskyard_cli.evaluation.thresholds import THRESHOLDS, breaches, check_measurable
from taskyard_cli.exits import FAILURE, SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import names_a_mesh, reachable_mesh

_HELP = """
It uses the mesh at NATS_URL, or a temporary one, and that mesh's model. Without --dry-run, the tools really run.
A task that needs a person, or takes over two minutes (15 with a model), is scored as it stands and then cancelled.
Four tasks run at a time, or one if the mesh has a model. Misses alone exit 0. A bad row exits 1, and nothing runs.
The screen shows the first 50 misses, and --json gives them all, with each share as {count, total, rate}.

FILE has one JSON object a line, or a JSON list of them. Each row has a `text`, and a `route` or `steps`:

  route     a label, or a list: a capability, an agent such as finance,
            websearch (web, news, Wikipedia and company news) or github.
            websearch-agent stands for all of that agent.
            Each label needs a step in the plan, and each step a label
  steps     every expected step, in any order: a `capability`, and
            optionally its `input` or its `output`
  status    the expected status (default: completed)
  revised   whether the task should have a `revise` event
  earlier   texts to send first on the same thread, which are not scored

Only the fields that you name are compared. Text ignores case and spacing, numbers may differ by a millionth, and null
means absent. {"contains": TEXT} and {"one_of": [...]} allow more, and {today} or {today+1} stands for that date.
An `input` is compared before references are filled in or it is revised, so use `output` for such a step.
Other fields of a row are ignored, and can hold notes.

A row may instead bring its own tool, which is never called. Such rows need a file of their own, and no NATS_URL:

  tool      {name, description, input_schema, examples}, or the name of a
            tool from an earlier line. A line with only a tool declares it
  accepted  for each input, a list of its right values, with "" if it may
            be left out. null means that the tool must not be called
"""


def main(argv: list[str]) -> int:
    parser = Parser("eval")
    parser.epilog = _HELP
    parser.add_argument("file", metavar="FILE", help='rows such as {"text": "…", "route": ["weather"]}, or -')
    parser.add_demo()
    parser.add_argument("--dry-run", action="store_true", help="score the plans only, and call no tool")
    parser.add_argument("--rows", choices=HALVES, default="all", help="take every other row, counting from 0")
    for option, (measure, is_floor, _) in THRESHOLDS.items():
        past = f"{'under' if is_floor else 'over'} X: {'0.95, 95 or 95%%' if is_floor else '0.03, 3 or 3%%'}"
        described = f"exit 2 if `{measure.replace('_', ' ')}` is {past}"
        parser.add_argument(option, type=accuracy if is_floor else ceiling, metavar="X", dest=option, help=described)
    options = parser.parse_intermixed_args(argv)
    settings = settings_of(options)
    cases = read_cases(options.file, options.rows)
    limits = {option: limit for option in THRESHOLDS if (limit := getattr(options, option)) is not None}
    check_measurable(limits, cases, dry_run=options.dry_run)
    if cases[0].tool and names_a_mesh(settings):
        parser.error(
            "rows that bring a tool need a temporary mesh, or other callers would be sent to it. Unset NATS_URL"
        )
    interrupt_on_stop()
    with reachable_mesh(settings) as url:
        report = asyncio.run(_evaluate(url, cases, options, limits.get("--min-accuracy")))
    breached = breaches(limits, report)
    report.passed = not breached
    if options.json:
        print_json(report)
    elif isinstance(report, CallReport):
        print_call_report(report)
    else:
        print_report(report)
    for sentence in breached:
        say(sentence)
    return SUCCESS if report.passed else FAILURE


def ceiling(text: str) -> float:
    """Read a most that is allowed. A bare 1 is refused: read as 100%, it would let everything pass."""
    if (most := accuracy(text)) == 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} would allow every row. Write 1% or 100%")
    return most


def accuracy(text: str) -> float:
    """Read a share. A number up to 1 is a fraction, unless it has a percent sign."""
    found = re.fullmatch(r"\s*([0-9]{1,3}|[0-9]{0,3}[.,][0-9]{1,20})\s*(%?)\s*", text)
    if not found or (number := Decimal(found[1].replace(",", "."))) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share. Give one as 0.95, 95 or 95%")
    return float(number / 100 if found[2] or number > 1 else number)


async def _evaluate(
    url: str, cases: list[Case], options: argparse.Namespace, least: float | None
) -> Report | CallReport:
    async with AdminClient(url, caller=options.caller) as client:
        mesh = await mesh_status(client, require_demo=options.demo)
        if cases[0].tool:
            with progress(len(cases)) as done:
                return score_calls(await run_batches(client, cases, done))
        routes = Routes(await client.tools())
        first_lines = {label: case.line for case in reversed(cases) for label in case.labels}
        for label, line in sorted(first_lines.items(), key=lambda pair: pair[1]):
            if not routes.knows(label):
                say(f"warning: line {line}: the catalog has no capability or agent {label!r}, so its rows will miss.")
        with progress(len(cases)) as done:
            trials = await run_cases(client, cases, done, dry_run=options.dry_run)
    return score(trials, routes, demo=mesh.demo, dry_run=options.dry_run, least=least)
