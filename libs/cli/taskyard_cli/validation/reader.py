"""Checks a file with the code that will read it."""

import difflib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from taskyard.agent.agent import Agent
from taskyard.agent.loading import load_agents
from taskyard.config.environment import parse_dotenv
from taskyard.config.files import read_lines, read_text
from taskyard.config.numerals import doubt, has_numerals, settled
from taskyard.config.settings import Settings, load_settings
from taskyard.config.task_text import RawTask
from taskyard.contract.errors import Error, TaskyardError, some_of
from taskyard.contract.manifest import Manifest
from taskyard_cli import plugins
from taskyard_cli.batch.jobs import jobs_of
from taskyard_cli.batch.rows import rows_of
from taskyard_cli.client.signal_data import read_data
from taskyard_cli.client.task_checks import check_against_tools
from taskyard_cli.client.task_source import check_task, read_task, read_task_file
from taskyard_cli.client.template_source import read_template
from taskyard_cli.display.text import counted
from taskyard_cli.evaluation.cases import read_cases
from taskyard_cli.validation.kinds import kind_of
from taskyard_skills import offering, skill_files

Catalog = Callable[[], Sequence[Manifest]]
Content = list[Agent] | str | Callable[[Catalog], str]
"""What a path holds: agents, a summary, or a check that gives one once the tools are known."""

_MOST_MISTAKES = 10
_ADVICE = "Add the agent's file to this command, or set NATS_URL to a mesh that has it"


class FileReader:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.warnings: list[str] = []
        self._path = Path(name)
        self._settings = settings

    def read(self, kind: str | None) -> Content:
        """What the path holds. It raises if that is not valid."""
        if self.name == "-":
            kind = kind or "task"
            if kind not in ("task", "template", "signal", "cases"):
                raise TaskyardError("invalid_input", f"--kind {kind} needs a file, and not standard input.")
        elif not os.path.exists(self.name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            raise TaskyardError("invalid_input", f"There is no file or folder {self.name[:300]}.")
        kind = kind or kind_of(self._path)
        if kind in ("mcp", None):
            summary = plugins.file_reader("mcp")(self._path, self.warnings.append, is_known=kind == "mcp")
            if summary is not None:
                return str(summary)
        match kind:
            case "template":
                return self._template()
            case "batch":
                return self._batch()
            case "signal":
                read_data(self.name)
                return "a signal's data. A wait checks it against its schema when it arrives"
            case "cases":
                return f"{counted(len(read_cases(self.name)), 'labelled task')} for `taskyard eval`"
            case "agent":
                return load_agents(self._path)
            case "skill":
                return self._skills()
            case "policy":
                return f"a policy with {counted(len(plugins.policy_function('load')(self._path).callers), 'caller')}"
            case "env":
                return self._variables()
        raw = read_task("-") if self.name == "-" else read_task_file(self._path)
        try:
            return self._task(raw)
        except TaskyardError as error:
            if kind or not isinstance(raw, dict):
                raise
            raise TaskyardError(error.code, f"{error.message} It was read as a task. --kind names another.") from None

    def _task(self, raw: RawTask) -> Content:
        task = check_task(raw, self._settings)

        def check(catalog: Catalog) -> str:
            self._settle(raw, catalog)
            summary = f"a task with {counted(len(task.steps), 'step')}" if task.steps else "a task in plain words"
            if not (unknown := check_against_tools(task, catalog)):
                return summary
            names = some_of(unknown, 10)
            return f"{summary}. What it reads of {names} is not checked, since no known tool offers that. {_ADVICE}"

        return check

    def _template(self) -> Content:
        document = read_template(self.name)

        def check(catalog: Catalog) -> str:
            unknown: set[str] = set()
            read = plugins.file_reader("template")(self._settle(document, catalog), catalog(), self._settings, unknown)
            parts = f"{counted(len(read.steps), 'step')} and {counted(len(read.parameters), 'parameter')}"
            unchecked = f". No known tool offers {some_of(sorted(unknown), 10)}. {_ADVICE}" if unknown else ""
            return f"the template {read.name}, with {parts}{unchecked}"

        return check

    def _settle(self, document: Any, catalog: Catalog) -> Any:
        document, places = settled(document, catalog() if has_numerals(document) else ())
        if places:
            self.warnings.append(f"{doubt(places)} A tool that is not known here may still get it as text.")
        return document

    def _batch(self) -> str:
        total, mistakes = 0, list[str]()
        try:
            with self._path.open("rb") as file:
                for job in jobs_of(rows_of(read_lines(file, self.name), self.name), "batch", {}):
                    total += 1
                    try:
                        if isinstance(job.task, Error):
                            raise TaskyardError(job.task.code, job.task.message)
                        check_task(job.task, self._settings)
                    except TaskyardError as error:
                        mistakes.append(f"{self.name}, line {job.line}: {error.message}")
                    if len(mistakes) == _MOST_MISTAKES:
                        break
        except OSError as error:
            raise TaskyardError("invalid_input", f"Cannot read {self.name}: {error.strerror}.") from None
        if mistakes or not total:
            raise TaskyardError("invalid_task", "\n".join(mistakes) or f"{self.name} holds no task.")
        return f"a batch of {counted(total, 'task')}"

    def _skills(self) -> str:
        if self._path.is_dir():
            found = offering.offer_folder(Agent("skills"), self._path, self.warnings.append, strict=True)
        else:
            found = [skill_files.read(self._path)]
            self.warnings += found[0].warnings
        if not found:
            raise TaskyardError("invalid_input", "\n".join([f"{self.name} holds no usable skill.", *self.warnings]))
        summary = f"{counted(len(found), 'skill')}: {', '.join(each.skill.id for each in found)}"
        return summary + (". Their tools' names are checked at start" if any(each.lines for each in found) else "")

    def _variables(self) -> str:
        variables = parse_dotenv(read_text(self._path), self._path)
        load_settings(variables)
        # Each service has settings of its own, so a name is in doubt only if it is close to one of the mesh's.
        known = {name.removeprefix("TASKYARD_"): name for name in Settings.variables()}
        for name in sorted(variables.keys() - known.values()):
            if name.startswith(("TASKYARD_", "NATS_")):
                near = difflib.get_close_matches(name.removeprefix("TASKYARD_"), known, 1, cutoff=0.85)
                self.warnings += [f"{name} is no setting of the mesh. Did you mean {known[each]}?" for each in near]
        return f"{counted(len(variables), 'variable')}. A service checks its own when it starts"
