"""The source avoids what is broken in Python 3.11.2, which Debian 12 ships. CI may run on a later release."""

import re

import pytest

from tests.mesh import ROOT

BROKEN = {
    "A possessive repeat of a group may end in the wrong place. Write (?>(?:...)*).": r"(?<!\\)\)(?:[*+?]|\{[\d,]+})\+",
    "An error that is raised under `except*` is wrapped in a group. Catch ExceptionGroup.": r"(?m)^ *except\*",
}


@pytest.mark.parametrize("advice", BROKEN, ids=["possessive", "except-star"])
def test_the_source_avoids_it(advice):
    sources = [path for folder in ("libs", "services") for path in (ROOT / folder).glob("*/taskyard*/**/*.py")]

    assert sources
    assert [path.name for path in sources if re.search(BROKEN[advice], path.read_text())] == [], advice
