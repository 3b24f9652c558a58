"""The root's pyproject.toml and that of libs/core each list what their code imports, at the same versions."""

import tomllib

from packaging.requirements import Requirement

from tests.mesh import ROOT

WHOLE, CORE = (tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"] for path in (".", "libs/core"))


def requirements(project):
    """With those of every extra."""
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {each for group in groups for each in map(Requirement, group) if each.name != "taskyard"}


def test_the_light_install_has_the_roots_version_and_limits():
    assert (CORE["name"], CORE["version"]) == (WHOLE["name"], f"{WHOLE['version']}+core")
    assert CORE["requires-python"] == WHOLE["requires-python"]
    assert requirements(CORE) - set(map(Requirement, WHOLE["dependencies"])) == set()
