"""`taskyard validate`: checks files, and runs no task."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from taskyard.agent.agent import Agent
from taskyard.agent.loading import MANIFEST_SUFFIXES, is_manifest, load_agents
from taskyard.config.files import read_document, read_text
from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard.contract.spelling import normalize_name
from taskyard.contract.task import Task
from taskyard_cli import plugins
from taskyard_cli.client.catalog import known_tools
from taskyard_cli.client.task_checks import check_against_tools
from taskyard_cli.client.task_source import DOCUMENTS, check_task, read_task, read_task_file
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import counted, plain, some_of
from taskyard_cli.exits import SUCCESS, USAGE
from taskyard_skills import offering, skill_files

Content = Task | list[Agent] | str
"""What a path holds. Anything but a task or agents is given in a few words."""


class FileCheck(msgspec.Struct):
    path: str
    valid: bool
    summary: str | None = None
    error: Error | None = None


def main(argv: list[str]) -> int:
    parser = Parser("validate", caller=False)
    parser.epilog = (
        "An agent's Python code is imported, so its top level runs. The fields that a task reads are checked against "
        "the agents among the paths, and the tools of the mesh at NATS_URL, or else the built-in ones."
    )
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a task, a Python agent, a policy, a manifest, a skill, a folder of manifests or of skills, or -",
    )
    options = parser.parse_intermixed_args(argv)
    settings = load_settings()
    with contextlib.redirect_stdout(sys.stderr):  # An agent may print as it is imported.
        checks = _check_files(options.paths, settings)
    valid = all(check.valid for check in checks)
    print_json_or_text(options.json, {"valid": valid, "files": checks}, plain("\n".join(map(_line, checks))))
    return SUCCESS if valid else USAGE


def _line(check: FileCheck) -> str:
    if check.error is None:
        return f"ok       {check.path}: {check.summary}"
    place = "" if check.path in check.error.message else f"{check.path}: "
    return f"invalid  {place}{check.error.message}".replace("\n", "\n         ")


def _check_files(names: list[str], settings: Settings) -> list[FileCheck]:
    """Every file is read before any task is judged, since a task may use the agents among them."""
    contents = [_read_or_error(name, settings) for name in names]
    agents = [agent for content in contents if isinstance(content, list) for agent in content]
    catalog = functools.cache(lambda: known_tools(agents, settings))
    return [_judge(name, content, catalog) for name, content in zip(names, contents, strict=True)]


def _read_or_error(name: str, settings: Settings) -> Content | Error:
    try:
        return _read(name, settings)
    except TaskyardError as error:
        return error.error


def _judge(name: str, content: Content | Error, catalog: Callable[[], Sequence[Manifest]]) -> FileCheck:
    match content:
        case Error():
            return FileCheck(name, False, error=content)
        case Task():
            try:
                summary = _task_summary(content, check_against_tools(content, catalog))
            except TaskyardError as error:
                return FileCheck(name, False, error=error.error)
        case list():
            summary = "; ".join(f"the agent {agent.name}, with {', '.join(agent.tools)}" for agent in content)
        case _:
            summary = content
    return FileCheck(name, True, summary=summary)


def _read(name: str, settings: Settings) -> Content:
    """What the path holds. It raises if that is not valid."""
    if name == "-":
        return check_task(read_task(name), settings)
    if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise TaskyardError("invalid_input", f"There is no file or folder {name[:300]}.")
    path = Path(name)
    if _holds_skills(path):
        return _check_skills(path)
    if path.is_dir() or path.suffix.lower() == ".py":
        return load_agents(path)
    task = read_task_file(path)
    if isinstance(task, dict) and path.suffix.lower() in DOCUMENTS:
        if {"callers", "operators"} & set(map(normalize_name, task)):
            policy = plugins.policy_function("load")(path)
            return f"a policy with {counted(len(policy.callers), 'caller')}"
        if is_manifest(read_document(path)):
            return load_agents(path)
    return check_task(task, settings)


def _task_summary(task: Task, unknown: list[str]) -> str:
    summary = f"a task with {counted(len(task.steps), 'step')}" if task.steps else "a task in plain words"
    if not unknown:
        return summary
    advice = "Add the agent's file to this command, or set NATS_URL to a mesh that has it"
    return (
        f"{summary}. What it reads of {some_of(unknown, 10)} is not checked, since no known tool offers that. {advice}"
    )


def _holds_skills(path: Path) -> bool:
    """Whether it is a skill or a folder of them. Markdown may also be a task, or notes beside manifests."""
    if not path.is_dir():
        return path.suffix.lower() == ".md" and read_text(path).lstrip().startswith("---")
    suffixes = {each.suffix.lower() for each in path.glob("*")}
    return any(path.glob("SKILL.md")) or (suffixes.isdisjoint(MANIFEST_SUFFIXES) and bool(skill_files.files_in(path)))


def _check_skills(path: Path) -> str:
    found = offering.offer_folder(Agent("skills"), path) if path.is_dir() else [skill_files.read(path)]
    summary = f"{counted(len(found), 'skill')}: {', '.join(each.skill.id for each in found)}"
    return summary + (". Their tools' names are checked at start" if any(each.lines for each in found) else "")
