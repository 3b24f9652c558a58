"""A routing baseline: `python -m tests.benchmarks.keyword_rule FILE [--rows odd]`, on a file of `taskyard eval`."""

import argparse
import re
from collections import Counter

from taskyard_cli.evaluation.cases import HALVES, read_cases

FINANCE_WORDS = re.compile(
    r"\b(stock|share|price|ticker|quote|market|analyst|recommendation|earning|dividend|invest|finance|financial)s?\b",
    re.IGNORECASE,
)
TICKER = re.compile(r"\b[A-Z]{2,5}\b")
# The rule names an agent and no capability, so it is given credit for any label that the agent could serve.
SERVES = {
    "finance": {
        *("finance", "stock-quote", "analyst-ratings", "fundamentals"),
        *("price-history", "company-news", "exchange-rate"),
    },
    "websearch": {"websearch", "web-search", "news-search", "wikipedia"},
}


def route(text):
    return "finance" if FINANCE_WORDS.search(text) or TICKER.search(text) else "websearch"


def is_right(case):
    return set(case.labels) <= SERVES[route(case.text)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", choices=HALVES, default="all")
    options = parser.parse_args()
    asked, right = Counter(), Counter()
    for case in read_cases(options.file, options.rows):
        group = case.labels[0] if len(case.labels) == 1 else "(several)"
        asked[group] += 1
        right[group] += is_right(case)
    for group in sorted(asked):
        print(f"{group:<18}{right[group]} of {asked[group]}")
    print(f"{'all':<18}{right.total()} of {asked.total()}, {right.total() / asked.total():.1%}")


if __name__ == "__main__":
    main()
