"""`taskyard validate`: checks files with no mesh."""

import contextlib
import os
import sys
from pathlib import Path

import msgspec

from taskyard.agent.agent import Agent
from taskyard.agent.loading import MANIFEST_SUFFIXES, is_manifest, load_agents
from taskyard.config.files import read_document, read_text
from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.parsing import parse_task
from taskyard.contract.spelling import normalize_name
from taskyard_cli import plugins
from taskyard_cli.client.task_source import DOCUMENTS, RawTask, body_of, read_task, read_task_file
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import counted, plain
from taskyard_cli.exits import SUCCESS, USAGE
from taskyard_skills import offering, skill_files


class FileCheck(msgspec.Struct):
    path: str
    valid: bool
    summary: str | None = None
    error: Error | None = None


def main(argv: list[str]) -> int:
    parser = Parser("validate", caller=False)
    parser.epilog = "An agent's Python code is imported, so its top level runs."
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a task, a Python agent, a policy, a manifest, a skill, a folder of manifests or of skills, or -",
    )
    options = parser.parse_intermixed_args(argv)
    settings = load_settings()
    with contextlib.redirect_stdout(sys.stderr):  # An agent may print as it is imported.
        checks = [_check_file(name, settings) for name in options.paths]
    valid = all(check.valid for check in checks)
    print_json_or_text(options.json, {"valid": valid, "files": checks}, plain("\n".join(map(_line, checks))))
    return SUCCESS if valid else USAGE


def _line(check: FileCheck) -> str:
    if check.error is None:
        return f"ok       {check.path}: {check.summary}"
    place = "" if check.path in check.error.message else f"{check.path}: "
    return f"invalid  {place}{check.error.message}"


def _check_file(name: str, settings: Settings) -> FileCheck:
    try:
        return FileCheck(name, True, summary=_summary(name, settings))
    except TaskyardError as error:
        return FileCheck(name, False, error=error.error)


def _summary(name: str, settings: Settings) -> str:
    """What the path holds, in a few words. It raises if that is not valid."""
    if name == "-":
        return _check_task(read_task(name), settings)
    if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise TaskyardError("invalid_input", f"There is no file or folder {name[:300]}.")
    path = Path(name)
    if _holds_skills(path):
        return _check_skills(path)
    if path.is_dir() or path.suffix.lower() == ".py":
        return _check_agents(path)
    task = read_task_file(path)
    if isinstance(task, dict) and path.suffix.lower() in DOCUMENTS:
        if {"callers", "operators"} & set(map(normalize_name, task)):
            policy = plugins.policy_function("load")(path)
            return f"a policy with {counted(len(policy.callers), 'caller')}"
        if is_manifest(read_document(path)):
            return _check_agents(path)
    return _check_task(task, settings)


def _check_task(source: RawTask, settings: Settings) -> str:
    task = parse_task(body_of(source), settings)
    return f"a task with {counted(len(task.steps), 'step')}" if task.steps else "a task in plain words"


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


def _check_agents(path: Path) -> str:
    return "; ".join(f"the agent {agent.name}, with {', '.join(agent.tools)}" for agent in load_agents(path))
