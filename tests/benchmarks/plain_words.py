"""Prints the tables of docs/evaluation.md: `python -m tests.benchmarks.plain_words ../shared/routing [--model local]`.

Each of Taskyard's figures is that of `taskyard eval`, on a temporary mesh in demo mode.

tasks.jsonl has 157 rows: each built-in capability but echo, chains, misleading words, missing data, revisions and
follow-ups. inputs.jsonl has 100 on the built-in tools' inputs, of which 14 must end in a question. team-tools.jsonl has
220 for twenty tools whose examples were written before the rows, and 40 of them must not call their tool. Of the public
sets, calls-dev.jsonl has 358 rows, of which 113 must not call their tool, and public-dev.jsonl has 800.
tests/integration/test_eval.py and tests/unit/router/test_accuracy.py hold the floors.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from taskyard_cli.evaluation.cases import read_cases
from tests.benchmarks import keyword_rule, nearest_example
from tests.benchmarks.rules import embedding_model

EVALS = Path(__file__).parents[2] / "evals"


def evaluate(path, half, model, *options):
    environment = {name: value for name, value in os.environ.items() if name != "NATS_URL"} | {"TASKYARD_MODEL": model}
    command = [sys.executable, "-m", "taskyard_cli", "eval", "--demo", "--json", "--rows", half, *options, path]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def percent(share):
    return f"{share['rate']:.1%} ({share['count']} of {share['total']})" if share else ""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def verdicts(data, models):
    sets = [
        ("Built-in: `tasks.jsonl`, all rows", EVALS / "tasks.jsonl", "all"),
        ("Built-in: `inputs.jsonl`", EVALS / "inputs.jsonl", "odd"),
        ("Three examples: `team-tools.jsonl`", EVALS / "team-tools.jsonl", "odd"),
        ("No examples: Berkeley", data / "calls-dev.jsonl", "odd"),
    ]
    heading("Tools and set", "Model", "Right", "Wrong", "Asked", "Elsewhere or refused", "Needless", "Median")
    for name, path, half in sets:
        for model in models:
            report = evaluate(path, half, model)
            rest = report.get("elsewhere") or report.get("refused")
            shares = (report["right"], report["wrong"], report["asked"], rest, report.get("needless"))
            median = (report["model_latency_ms"] or report["latency_ms"])["median"]
            row(name, f"`{model}`" if model else "None", *map(percent, shares), f"{median:,.0f} ms")


def routes(path, encode):
    report, cases = evaluate(path, "odd", "", "--dry-run"), read_cases(str(path), "odd")
    nearest = Counter(group for group, is_right in nearest_example.outcomes(cases, encode) if is_right)
    keyword = Counter(case.labels[0] for case in cases if keyword_rule.is_right(case))
    heading("Route", "Rows", "Taskyard", "Nearest example", "Keyword rule")
    for route, share in report["by_route"].items():
        row(f"`{route}`", share["total"], share["count"], nearest[route], keyword[route])
    totals = (report["routing_accuracy"]["count"], nearest["all"], keyword.total())
    row("**All**", len(cases), *(f"**{count / len(cases):.1%}**" for count in totals))
    print(f"\n{report['statuses'].get('needs_input', 0)} of the {len(cases)} end in a question.")


def choices(data, encode):
    heading("Nearest example, on", "Right tool", "Needless")
    for name, path in (("`team-tools.jsonl`", EVALS / "team-tools.jsonl"), ("Berkeley", data / "calls-dev.jsonl")):
        found = Counter(nearest_example.outcomes(read_cases(str(path), "odd"), encode))
        counts = ((found[group, True], found[group, False]) for group in ("right tool", "needless"))
        row(name, *(f"{yes / (yes + no):.1%} ({yes} of {yes + no})" for yes, no in counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with calls-dev.jsonl and public-dev.jsonl")
    parser.add_argument("--model", action="append", default=[], help="a TASKYARD_MODEL to measure beside none")
    options = parser.parse_args()
    encode = functools.cache(embedding_model().encode)
    verdicts(options.data, ["", *options.model])
    routes(options.data / "public-dev.jsonl", encode)
    choices(options.data, encode)


if __name__ == "__main__":
    main()
