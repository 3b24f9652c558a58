"""A routing baseline: `python -m tests.benchmarks.nearest_example FILE [--rows odd]`, on a file of `taskyard eval`.

A text goes to the tool whose example is nearest to it, by the router's own embedding model. It fills in no inputs.
"""

import argparse
import functools
from collections import Counter

import numpy as np

from taskyard_cli.evaluation.batches import in_batches
from taskyard_cli.evaluation.cases import HALVES, read_cases
from taskyard_cli.evaluation.routes import Routes
from taskyard_cli.evaluation.row_tools import manifests
from tests.benchmarks.rules import built_in_tools, embedding_model

LEAST_SIMILARITY = 0.3
"""Under it, a text goes to web search. It is the best value for the even rows of the public questions."""


def nearest_in(tools, encode):
    """A function from a text to a capability. A tool with no examples has its description in their place."""
    known = [
        (tool.capabilities[0], phrase)
        for tool in tools
        if tool.text in ("match", "default")
        for phrase in tool.examples or [tool.description]
    ]
    vectors = np.stack([encode(phrase) for _, phrase in known])

    def route(text):
        similarity = vectors @ encode(text)
        return known[similarity.argmax()][0] if similarity.max() >= LEAST_SIMILARITY else "web-search"

    return route


def outcomes(cases, encode):
    """Each row's group, and whether it counts there."""
    built_in = built_in_tools()
    if cases[0].tool is None:
        route = nearest_in(built_in, encode)
        routes = Routes({"agent": tool.agent, "capabilities": tool.capabilities} for tool in built_in)
        for case in cases:
            is_right = routes.agree(case.labels, [route(case.text)])
            yield (case.labels[0] if len(case.labels) == 1 else "(several)"), is_right
            yield "all", is_right
        return
    for batch in in_batches(cases):
        route = nearest_in([*built_in, *manifests(batch.tools.values())], encode)
        for case in batch.cases:
            yield ("needless" if case.accepted is None else "right tool"), route(case.text) == case.tool.name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", choices=HALVES, default="all")
    options = parser.parse_args()
    rows, counted = Counter(), Counter()
    for group, counts in outcomes(read_cases(options.file, options.rows), functools.cache(embedding_model().encode)):
        rows[group] += 1
        counted[group] += counts
    for group in sorted(rows, key=lambda group: (group == "all", group)):
        print(f"{group:<18}{counted[group]} of {rows[group]}, {counted[group] / rows[group]:.1%}")


if __name__ == "__main__":
    main()
