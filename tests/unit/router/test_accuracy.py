"""Routing accuracy on public questions. `pytest -s` shows the figures."""

import json
from collections import Counter

from taskyard.contract.spelling import normalize_name
from taskyard_cli.evaluation.cases import read_cases
from tests.benchmarks.rules import score_rules
from tests.mesh import ROOT

ROUTES = {"web-search": "websearch", "news-search": "websearch", "wikipedia": "websearch", "github-search": "github"}


def is_right(reply, labels):
    """All of finance-agent is one route, and `company-news` may stand for it, for a search, or for both."""
    routes = {
        "finance" if route.tools[0].agent == "finance-agent" else ROUTES.get(name, name)
        for name, route in reply.routes.items()
        if name != "company-news"
    }
    extras = [{"finance"}, {"websearch"}, {"finance", "websearch"}] if "company-news" in reply.routes else [set()]
    return any(routes | extra == set(labels) for extra in extras)


def score(name, route, rows):
    outcomes = [(row["route"], is_right(route(row["text"]), row["route"])) for row in rows]
    asked = Counter(labels[0] if len(labels) == 1 else "two routes" for labels, _ in outcomes)
    right = Counter(labels[0] if len(labels) == 1 else "two routes" for labels, ok in outcomes if ok)
    print(f"\n{name}: {right.total()}/{len(rows)}", *(f"{key} {right[key]}/{asked[key]}" for key in sorted(asked)))
    return asked, right


def read_rows(shared):
    return [json.loads(line) for line in (shared / "routing" / "public-dev.jsonl").read_text("utf-8").splitlines()]


def test_accuracy_by_meaning(shared, by_meaning):
    rows = read_rows(shared)
    tuning = score("by meaning, tuning half", by_meaning, rows[::2])
    held_out = score("by meaning, held-out half", by_meaning, rows[1::2])
    asked, right = tuning[0] + held_out[0], tuning[1] + held_out[1]
    assert right.total() / asked.total() >= 0.95
    assert held_out[1].total() / held_out[0].total() >= 0.94
    assert [route for route in asked if right[route] / asked[route] < 0.85] == []


def test_accuracy_by_words(shared, by_words):
    asked, right = score("by words, held-out half", by_words, read_rows(shared)[1::2])
    assert right.total() / asked.total() >= 0.82


def test_tools_with_three_examples_are_called_right(model):
    report = score_rules(read_cases(str(ROOT / "evals" / "team-tools.jsonl"), "odd"), model)
    assert report.right.rate >= 0.70
    assert report.wrong.rate <= 0.02


def test_tools_with_no_examples_are_seldom_called_wrong(shared, model):
    report = score_rules(read_cases(str(shared / "routing" / "calls-dev.jsonl"), "odd"), model)
    assert report.right.rate >= 0.10
    assert max(report.wrong.rate, report.needless.rate) <= 0.03


def test_no_example_is_a_copy_of_a_row(shared, built_in):
    rows = {normalize_name(row["text"]) for row in read_rows(shared)}
    assert [example for tool in built_in for example in tool.examples if normalize_name(example) in rows] == []
