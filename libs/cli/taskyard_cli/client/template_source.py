"""Reads a template from a file or standard input."""

from pathlib import Path
from typing import Any

from taskyard.config.files import parse_document
from taskyard.config.numerals import Numeral
from taskyard.contract.errors import TaskyardError
from taskyard.contract.spelling import normalize_name
from taskyard_cli.client.task_source import read_input


def read_template(source: str) -> dict[str, Any]:
    """The unchecked document. It may hold a `Numeral`."""
    document = parse_document(*read_input(source), respelled=Numeral)
    match document:
        case {"templates": [only]}:  # What `list NAME --json` prints.
            document = only
        case list():
            document = {"steps": document}
    if not isinstance(document, dict):
        raise TaskyardError(
            "invalid_input", f"{source} is not a template, which has `steps` and may have `parameters`."
        )
    if source != "-" and "name" not in map(normalize_name, document):
        document["name"] = Path(source).stem
    return document
