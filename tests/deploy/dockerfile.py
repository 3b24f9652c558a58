"""Reads deploy/Dockerfile, so that tests run what it says."""

import json
import re
import shlex

from tests.mesh import ROOT


def stages() -> list[list[tuple[str, str]]]:
    """Each stage's instructions, with their arguments."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "deploy" / "Dockerfile").read_text()).replace("\\\n", "")
    found: list[list[tuple[str, str]]] = []
    for instruction, arguments in re.findall(r"(?m)^([A-Z]+) (.*)", text):
        if instruction == "FROM":
            found.append([])
        found[-1].append((instruction, arguments))
    return found


def variables(arguments: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(arguments))


IMAGE = dict(stages()[-1])
ENVIRONMENT = variables(IMAGE["ENV"])
ENTRYPOINT = json.loads(IMAGE["ENTRYPOINT"])
