"""What installed packages add: services and commands, found without importing them."""

import os
from collections.abc import Callable
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

OPTIONAL = {
    "model-agent": "TASKYARD_MODEL",
    "knowledge-agent": "TASKYARD_KNOWLEDGE",
    "bridge-agent": "TASKYARD_MCP_CONFIG",
}
"""The optional agents, each with the variable that turns it on."""


def services() -> dict[str, metadata.EntryPoint]:
    return _group("taskyard.services")


def wanted_services() -> list[str]:
    """The services that a local mesh runs by default."""
    names = (name for name in services() if name != "gateway")
    return [name for name in names if name not in OPTIONAL or is_set(OPTIONAL[name])]


def is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def commands() -> dict[str, metadata.EntryPoint]:
    return _group("taskyard.commands")


def policy_function(name: Literal["load", "explain"]) -> Callable[..., Any]:
    """One of the scoper's own functions, so that a policy file means here what it will mean there."""
    function: Callable[..., Any] = _group("taskyard.policy")[name].load()
    return function


def file_reader(kind: Literal["mcp", "template"]) -> Callable[..., Any]:
    """The function with which a service checks a kind of file, so that `validate` finds what that service will."""
    function: Callable[..., Any] = _group("taskyard.files")[kind].load()
    return function


def version() -> str:
    return metadata.version("taskyard")


def summary(entry: metadata.EntryPoint) -> str:
    """The first line of the docstring of an entry's module, read from its source."""
    import ast

    package, *inner = entry.module.split(".")
    spec = find_spec(package)
    for name in inner:
        spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    try:
        docstring = ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) if spec and spec.origin else None
    except (OSError, SyntaxError, ValueError):
        docstring = None
    return (docstring or f"From {entry.module}.").partition("\n")[0]


def _group(name: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in sorted(metadata.entry_points(group=name), key=lambda entry: entry.name)}
