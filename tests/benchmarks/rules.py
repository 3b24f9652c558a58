"""Scores the router's rules in this process: `python -m tests.benchmarks.rules FILE [--rows even] [--show wrong]`.

It reads and judges as `taskyard eval --dry-run` does, but with no mesh, so it is quick enough to tune with.
"""

import argparse
import functools
import os
import time
from datetime import datetime

from taskyard import Result
from taskyard.config.settings import load_settings
from taskyard.contract.result import PlanStep
from taskyard_cli.evaluation.batches import in_batches
from taskyard_cli.evaluation.call_scores import score_calls
from taskyard_cli.evaluation.cases import HALVES, read_cases
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.row_tools import manifests
from taskyard_cli.evaluation.running import Trial
from taskyard_cli.evaluation.scores import score
from taskyard_cli.evaluation.screen import print_call_report, print_report
from taskyard_embeddings.minilm import MiniLM
from taskyard_embeddings.model_files import find_model
from taskyard_finance.agent import build as finance
from taskyard_router.catalog.index import Index
from taskyard_router.planning import plan
from taskyard_utility.agent import build as utility
from taskyard_websearch.agent import build as websearch


def built_in_tools():
    return [tool.manifest for build in (finance, websearch, utility) for tool in build().tools.values()]


def embedding_model():
    if (folder := find_model(load_settings(os.environ))) is None:
        raise SystemExit("The embedding model is not downloaded. `make test` fetches it.")
    return MiniLM(folder)


def score_rules(cases, model):
    """The report on these rows. Those with `earlier` need a planner's thread, and are left out."""
    encode, built_in = functools.cache(model.encode), built_in_tools()
    if cases[0].tool is None:
        index = Index(built_in, model, encode)
        routes = Routes({"agent": tool.agent, "capabilities": tool.capabilities} for tool in built_in)
        trials = [_trial(index, case) for case in cases if not case.earlier]
        return score(trials, routes, demo=True, dry_run=True, least=None)
    trials = []
    for batch in in_batches(cases):
        # By agent, as the catalog lists them.
        index = Index(sorted([*built_in, *manifests(batch.tools.values())], key=lambda t: t.agent), model, encode)
        trials += [_trial(index, case) for case in batch.cases]
    return score_calls(sorted(trials, key=lambda trial: trial.case.line))


def _trial(index, case):
    started = time.perf_counter()
    reply = plan(index, case.text, datetime.now().astimezone().date())
    seconds = time.perf_counter() - started
    result = Result(
        task_id="",
        status="failed" if reply.error else "needs_input" if reply.question or reply.export else "planned",
        answer=reply.question or "",
        plan=[PlanStep(step.id, step.capability, step.input, step.needs) for step in reply.steps],
        error=reply.error,
        warnings=reply.warnings,
    )
    return Trial(case, result, seconds, False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", choices=HALVES, default="all")
    parser.add_argument("--show", default="", help="the verdicts whose rows are listed, such as wrong,needless, or all")
    options = parser.parse_args()
    cases = read_cases(options.file, options.rows)
    report = score_rules(cases, embedding_model())
    report.misses = [miss for miss in report.misses if {"all", miss.verdict} & set(options.show.split(","))]
    (print_call_report if cases[0].tool else print_report)(report, most_misses=len(cases))


if __name__ == "__main__":
    main()
