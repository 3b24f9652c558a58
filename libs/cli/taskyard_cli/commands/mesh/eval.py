"""`taskyard eval`: scores a mesh on a file of labelled tasks."""

import argparse
import asyncio
import re
from decimal import Decimal

from taskyard.client.admin import AdminClient
from taskyard_cli.client.mesh_status import mesh_status
from taskyard_cli.commands.arguments import Parser, settings_of
from taskyard_cli.display.output import print_json, say
from taskyard_cli.evaluation.cases import Case, read_cases
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.running import run_cases
from taskyard_cli.evaluation.scores import Report, score
from taskyard_cli.evaluation.screen import format_share, print_report, progress
from taskyard_cli.exits import FAILURE, SUCCESS
from taskyard_cli.interrupts import interrupt_on_stop
from taskyard_cli.local.mesh import reachable_mesh


def main(argv: list[str]) -> int:
    parser = Parser("eval")
    parser.epilog = "It uses the mesh at NATS_URL, or a temporary one. Without --dry-run, the tools really run."
    parser.add_argument("file", metavar="FILE", help='rows such as {"text": "…", "route": ["weather"]}, or -')
    parser.add_demo()
    parser.add_argument("--dry-run", action="store_true", help="score routing only, and call no tool")
    parser.add_argument(
        "--min-accuracy", type=accuracy, metavar="X", help="exit 2 if routing accuracy is under X: 0.95, 95 or 95%%"
    )
    options = parser.parse_intermixed_args(argv)
    settings = settings_of(options)
    cases = read_cases(options.file)
    interrupt_on_stop()
    with reachable_mesh(settings) as url:
        report = asyncio.run(_evaluate(url, cases, options))
    if options.json:
        print_json(report)
    else:
        print_report(report)
    if not report.passed:
        say(f"Routing accuracy is {format_share(report.routing_accuracy)}, under {options.min_accuracy * 100:g}%.")
    return SUCCESS if report.passed else FAILURE


def accuracy(text: str) -> float:
    """Read --min-accuracy. A number up to 1 is a fraction, unless it has a percent sign."""
    found = re.fullmatch(r"\s*([0-9]{1,3}|[0-9]{0,3}[.,][0-9]{1,20})\s*(%?)\s*", text)
    if not found or (number := Decimal(found[1].replace(",", "."))) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not an accuracy. Give one as 0.95, 95 or 95%")
    return float(number / 100 if found[2] or number > 1 else number)


async def _evaluate(url: str, cases: list[Case], options: argparse.Namespace) -> Report:
    async with AdminClient(url, caller=options.caller) as client:
        mesh = await mesh_status(client, require_demo=options.demo)
        routes = Routes(await client.tools())
        first_lines = {label: case.line for case in reversed(cases) for label in case.labels}
        for label, line in sorted(first_lines.items(), key=lambda pair: pair[1]):
            if not routes.knows(label):
                say(f"warning: line {line}: the catalog has no capability or agent {label!r}, so its rows will miss.")
        with progress(len(cases)) as done:
            trials = await run_cases(client, cases, done, dry_run=options.dry_run)
    return score(trials, routes, demo=mesh.demo, dry_run=options.dry_run, least=options.min_accuracy)
