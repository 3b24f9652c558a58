"""`taskyard validate`: checks files, and runs no task."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence

import msgspec

from taskyard.config.settings import Settings, load_settings
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.manifest import Manifest
from taskyard_cli.client.catalog import known_tools
from taskyard_cli.commands.arguments import Parser
from taskyard_cli.display.output import print_json_or_text
from taskyard_cli.display.text import plain
from taskyard_cli.exits import SUCCESS, USAGE
from taskyard_cli.validation.kinds import KINDS
from taskyard_cli.validation.reader import Content, FileReader

_EPILOG = r"""
An agent's Python code is imported, so its top level runs. The fields that a task reads are checked against the agents
among the paths, and the tools of the mesh at NATS_URL, or else the built-in ones. The summary names each capability
that could not be checked. `run --dry-run` also checks inputs and routes. A warning leaves the exit code at 0.

A file's kind is told by:

  template  steps, with parameters, name or description
  policy    callers, operators or its other keys
  agent     .py, a manifest's keys, or a folder of manifests
  skill     Markdown with front matter, or a folder of it
  mcp       an MCP host's servers. A skipped entry is a warning,
            but a mistake under taskyard or natsTools is an error
  cases     rows with a text and a route, steps or accepted, for eval
  batch     any other .jsonl, .csv or .tsv
  env       a name such as .env or prod.env
  signal    only --kind
  task      anything else

Files may have a byte order mark, and any line ending. A number that is not finite is refused, and so are curly quotes
round a value, and "C:\temp", in which \t would be a tab. In YAML, yes and no are booleans only where nothing else fits.
In a task or a template, an unquoted 10.10 or 12e45 stays text where the input takes only text. Elsewhere it is a
number, with a warning if no schema says so. In a batch, in JSON signal data and on the wire, a JSON number is always a
number.
"""


class FileCheck(msgspec.Struct):
    path: str
    valid: bool
    summary: str | None = None
    error: Error | None = None
    warnings: list[str] = []


def main(argv: list[str]) -> int:
    parser = Parser("validate", caller=False)
    parser.epilog = _EPILOG
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="any file that Taskyard reads, a folder of manifests or of skills, or - for a task on standard input",
    )
    parser.add_argument("--kind", choices=KINDS, help="what the files are, if their names and keys do not show it")
    options = parser.parse_intermixed_args(argv)
    settings = load_settings()
    with contextlib.redirect_stdout(sys.stderr):  # An agent may print as it is imported.
        checks = _check_files(options.paths, options.kind, settings)
    valid = all(check.valid for check in checks)
    print_json_or_text(options.json, {"valid": valid, "files": checks}, plain("\n".join(map(_line, checks))))
    return SUCCESS if valid else USAGE


def _line(check: FileCheck) -> str:
    if check.error is None:
        warnings = (f"warning  {check.path}: {warning}" for warning in check.warnings)
        return "\n".join([f"ok       {check.path}: {check.summary}", *warnings])
    place = "" if check.path in check.error.message else f"{check.path}: "
    return f"invalid  {place}{check.error.message}".replace("\n", "\n         ")


def _check_files(names: list[str], kind: str | None, settings: Settings) -> list[FileCheck]:
    """Every file is read before any task is judged, since a task may use the agents among them."""
    readers = [FileReader(name, settings) for name in names]
    contents = [_read_or_error(reader, kind) for reader in readers]
    agents = [agent for content in contents if isinstance(content, list) for agent in content]
    catalog = functools.cache(lambda: known_tools(agents, settings))
    return [_judge(reader, content, catalog) for reader, content in zip(readers, contents, strict=True)]


def _read_or_error(reader: FileReader, kind: str | None) -> Content | Error:
    try:
        return reader.read(kind)
    except TaskyardError as error:
        return error.error


def _judge(reader: FileReader, content: Content | Error, catalog: Callable[[], Sequence[Manifest]]) -> FileCheck:
    match content:
        case Error():
            return FileCheck(reader.name, False, error=content)
        case list():
            summary = "; ".join(f"the agent {agent.name}, with {', '.join(agent.tools)}" for agent in content)
        case str():
            summary = content
        case _:
            try:
                summary = content(catalog)
            except TaskyardError as error:
                return FileCheck(reader.name, False, error=error.error)
    return FileCheck(reader.name, True, summary=summary, warnings=reader.warnings)
