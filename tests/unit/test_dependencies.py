"""The root's pyproject.toml and that of libs/core each list what their code imports, at the same versions."""

import ast
import functools
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.mesh import ROOT

WHOLE, CORE = (tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"] for path in (".", "libs/core"))
NAMED_AT_RUN_TIME = {
    "httptools",  # uvicorn
    "opentelemetry-exporter-otlp-proto-grpc",  # taskyard.telemetry.otlp
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-propagator-b3",  # OTEL_PROPAGATORS
    "tzdata",  # zoneinfo
}
"""What a library, or our own code, loads by name."""


def requirements(project):
    """With those of every extra."""
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {each for group in groups for each in map(Requirement, group) if each.name != "taskyard"}


def test_the_light_install_has_the_roots_version_and_limits():
    assert (CORE["name"], CORE["version"]) == (WHOLE["name"], f"{WHOLE['version']}+core")
    assert CORE["requires-python"] == WHOLE["requires-python"]
    shared = [*WHOLE["dependencies"], *WHOLE["optional-dependencies"]["pydantic-ai"]]
    assert requirements(CORE) - set(map(Requirement, shared)) == set()


@functools.cache
def owners():
    """The installed distribution that holds each module."""
    found = {}
    for distribution in metadata.distributions():
        name = canonicalize_name(distribution.name)
        for line in (distribution.read_text("RECORD") or "").splitlines():
            file = line.partition(",")[0]
            if file.endswith((".py", ".so")):
                found[file.partition(".")[0].removesuffix("/__init__").replace("/", ".")] = name
    return found


def imported_by(*folders):
    """The distributions that the source in these folders imports."""
    found = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (alias.name for alias in node.names):
                    module = node.module if isinstance(node, ast.ImportFrom) else name
                    if not module.startswith("taskyard") and module.partition(".")[0] not in sys.stdlib_module_names:
                        # In a namespace such as `opentelemetry`, it is the name imported that has an owner.
                        found.add(owners().get(f"{module}.{name}") or owners().get(module, module))
    return found


@pytest.mark.parametrize(
    ("project", "folders"), [(WHOLE, ("libs", "services")), (CORE, ("libs/core",))], ids=["whole", "core"]
)
def test_the_dependencies_are_what_the_source_imports(project, folders):
    listed = {canonicalize_name(each.name) for each in requirements(project)}
    imported = imported_by(*folders)
    assert imported - listed == set(), "These are imported, and not listed."
    assert listed - imported - NAMED_AT_RUN_TIME == set(), "These are listed, and nothing imports them."
