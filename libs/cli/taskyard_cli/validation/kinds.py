"""Tells from a path's name and keys what kind of file it is."""

import contextlib
import re
from pathlib import Path
from typing import Any

from taskyard.agent.loading import MANIFEST_SUFFIXES, is_manifest
from taskyard.config.files import parse_document, read_text, unfenced
from taskyard.contract.errors import TaskyardError
from taskyard.contract.spelling import normalize_name
from taskyard_cli.client.task_source import DOCUMENTS
from taskyard_cli.evaluation.cases import cases_in
from taskyard_skills import skill_files

KINDS = ("task", "template", "batch", "signal", "cases", "agent", "skill", "policy", "mcp", "env")

_MOST_BYTES = 64 * 1024 * 1024
_POLICY_KEYS = {"callers", "operators", "approvalrisk", "blocklist"}
_TEMPLATE_KEYS = {"parameters", "description", "name", "shared"}


def kind_of(path: Path) -> str | None:
    """What a path's name and keys show it to be. None for a document that may be an MCP host's, or else is a task."""
    suffix = path.suffix.lower()
    if path.is_dir():
        suffixes = {each.suffix.lower() for each in path.glob("*")}
        has_skills = suffixes.isdisjoint(MANIFEST_SUFFIXES) and skill_files.files_in(path)
        return "skill" if has_skills or any(path.glob("SKILL.md")) else "agent"
    if suffix == ".py":
        return "agent"
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:  # A pipe can be read only once.
        return "batch" if suffix in (".jsonl", ".ndjson", ".csv", ".tsv") else "task"
    if suffix not in DOCUMENTS and re.search(r"(?i)(^|\.)env(\.|$)", path.name):
        return "env"
    if suffix in (".csv", ".tsv"):
        return "batch"
    text = unfenced(read_text(path))
    if suffix in (".md", ".markdown"):
        return "skill" if text.lstrip().startswith("---") or path.name.lower() == "skill.md" else "task"
    if _holds_cases(text):
        return "cases"
    if suffix in (".jsonl", ".ndjson"):
        return "batch"
    if suffix not in DOCUMENTS:
        return None if suffix in (".toml", ".json5", ".code-workspace") else "task"
    with contextlib.suppress(TaskyardError):
        if kind := _kind_of_document(parse_document(text, str(path))):
            return kind
    return "policy" if path.stem.lower() == "policy" else None


def _holds_cases(text: str) -> bool:
    """Whether it has labelled tasks: rows with both a text and what is expected of it, which no task may have."""
    for line in [text, *text.split("\n", 20)[:20]]:
        with contextlib.suppress(TaskyardError):
            # A lone object with both is likelier a task with a mistake.
            cases = cases_in(line, "")
            return cases[0].route is not None or cases[0].tool is not None or text.count('"text"') > 1
    return False


def _kind_of_document(document: Any) -> str | None:
    fields = {normalize_name(key): value for key, value in document.items()} if isinstance(document, dict) else {}
    if "templates" in fields or ("steps" in fields and fields.keys() & _TEMPLATE_KEYS):
        return "template"
    if fields.keys() & {"steps", "text"} and not is_manifest(document):
        return "task"
    if fields.keys() & _POLICY_KEYS or (
        fields.keys() <= {"tools", "version"} and isinstance(fields.get("tools"), dict)
    ):
        return "policy"
    return "agent" if is_manifest(document) else None
